"""SQL++: text is parsed (`syntax`), its names resolved, then planned into operators that stream rows."""

"""JSON values: their text, their order, and paths into them."""

"""The columnar copy of large collections, and the DuckDB statements that read it.

A local follower splits documents into typed columns (shredding.py) and keeps those in Parquet files
(files.py). A table is those files plus the changes that they lack, so it equals one snapshot (tables.py).
Statements are built from relations (relations.py) and from values that behave as SQL++'s do (values.py,
arithmetic.py, aggregates.py). Whatever could give another answer than SQL++ raises `Unsupported`.

No text that a user wrote becomes SQL: columns are named by a hash of their path, and constants are bound.
"""

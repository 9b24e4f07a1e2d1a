"""The catalog of keyspaces, and the one path by which documents are read and written."""

"""Exact copies of a store: taking, checking and restoring backups, and moving to PostgreSQL."""

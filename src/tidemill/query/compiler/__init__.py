"""Turns resolved expressions into Python functions that each work through a whole batch of rows."""

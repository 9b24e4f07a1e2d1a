"""Exact copies of a store as of one instant: taking, checking and restoring them."""

"""Turns a resolved statement into operators."""

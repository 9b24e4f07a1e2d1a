"""Testing functions against a real, throwaway server whose clock can be moved."""

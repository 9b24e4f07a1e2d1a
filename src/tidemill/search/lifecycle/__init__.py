"""What happens to indices and data streams as they age: rollover, and deletion."""

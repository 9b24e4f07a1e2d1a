"""Protocols. Each translates requests to calls on the floors below, and errors back."""

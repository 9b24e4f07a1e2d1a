"""From SQL++ text to a tree, and back."""

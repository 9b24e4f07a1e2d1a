"""Python handlers: the user's own functions, run on batches from a subscription and committed with its cursor."""

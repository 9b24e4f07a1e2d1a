"""Python handlers: the user's functions, run on a subscription's batches and committed with its cursor."""

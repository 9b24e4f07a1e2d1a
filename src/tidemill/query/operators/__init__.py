"""The steps that a plan is made of. Each pulls batches from the one below it, on a worker thread."""

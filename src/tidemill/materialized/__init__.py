"""Materialized views: collections that Tidemill keeps equal to a query, or to a pipeline's output.

A *build* is one definition at work. It advances in *steps*. A step reads one snapshot, does a bounded amount
of work, and commits the rows that changed with its entries and checkpoints, so it takes effect exactly once.
What a step does is up to the view's form: `select` or `pipeline`.
"""

"""Elasticsearch's aggregations, as SQL++ statements.

The engine does the grouping: one statement for each bucket aggregation and index, by the keys of that
aggregation and of all around it. What is left here is to add up the rows of the indices, and to order, cut
and print the buckets. A document with several values is grouped by all of them together, and its group
then counts in each of their buckets.

Only `timelines` counts without a statement.
"""

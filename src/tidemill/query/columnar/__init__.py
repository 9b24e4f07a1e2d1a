"""The planner rule that hands the lower part of a plan to DuckDB. The operators remain the definition."""

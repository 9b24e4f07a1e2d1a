"""The processes that run pipelines and scripts, so that they use every core and cannot stall the server.

The server sends a worker one *job* at a time. While it runs, the worker may put *questions*, for a
definition or for reference data, and it remembers the answers until a job says that they are out of date.
"""

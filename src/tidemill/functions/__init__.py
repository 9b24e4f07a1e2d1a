"""JavaScript functions that run on changes and timers: their definitions, lifecycle and execution."""

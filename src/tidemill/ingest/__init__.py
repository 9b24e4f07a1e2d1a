"""Getting documents in: pipelines and their processors, Painless, enrichment and file import."""

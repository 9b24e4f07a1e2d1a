"""Writing documents as Elasticsearch does: through pipelines and mappings, under its version rules."""

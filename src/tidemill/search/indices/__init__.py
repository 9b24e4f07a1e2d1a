"""Collections as Elasticsearch indices: their names, settings, mappings and templates."""

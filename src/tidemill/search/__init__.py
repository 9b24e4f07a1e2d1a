"""The Elasticsearch model: indices and mappings, its writes, its query language, and enrich policies."""

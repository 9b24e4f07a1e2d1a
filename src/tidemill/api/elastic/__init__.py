"""The API of Elasticsearch: documents, indices, pipelines, enrichment and filtering queries."""

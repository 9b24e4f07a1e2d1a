"""Enrichment: reference documents, copied into an indexed table from which pipelines look them up."""

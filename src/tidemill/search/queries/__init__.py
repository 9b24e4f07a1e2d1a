"""Queries in Elasticsearch's language, which become SQL++ trees and run on its engine."""

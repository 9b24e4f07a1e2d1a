"""The HTTP APIs that are compatible with Couchbase's."""

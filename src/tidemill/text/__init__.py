"""The text index: a collection's documents and the terms of their fields, in a node's own files.

It knows nothing of mappings or query syntax. The floor above says which columns a path feeds, and asks in
the terms of `tree`. Tantivy loads when the first index is opened.
"""

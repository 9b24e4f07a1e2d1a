"""Name resolution: gives each name in a statement its one meaning, and refuses what has none.

Afterwards a tree holds no `Identifier`, `Self`, `*` or named window, every result has its name, every
variable is distinct, and every keyspace is `Stored` or in the `system` namespace.
"""

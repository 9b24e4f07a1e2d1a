"""Secondary indexes: documents in the order of keys that the caller computes from them.

An entry is a key and the *position* of the version it came from. A position is never reused and a replaced
version is no longer in the store, so an outdated entry finds nothing and needs no deleting. That lets an
index be a few sorted runs that are written once: its follower adds small ones, a merger folds them into
larger ones and leaves out the dead entries, and a read adds the changes that are not followed yet.
"""

from tidemill.indexes.index import SecondaryIndex
from tidemill.indexes.indexes import Indexes, IndexExists, IndexNotFound
from tidemill.indexes.reading import EntryKeys, IndexReader
from tidemill.indexes.runs import Range

__all__ = [
    "EntryKeys",
    "IndexExists",
    "IndexNotFound",
    "IndexReader",
    "Indexes",
    "Range",
    "SecondaryIndex",
]

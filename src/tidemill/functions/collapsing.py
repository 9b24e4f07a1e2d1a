"""Leaving out the writes that a batch itself replaces, as it does a shared counter's.

That is right only where nobody follows every change. A function assumes so until a commit finds otherwise.
"""

from collections.abc import Iterable, Mapping

from tidemill.documents.catalog import Collection
from tidemill.feed import Conflict
from tidemill.store import Reader, Writes

# In a smaller batch there is too little to gain for the risk of running it again.
FEWEST_EVENTS = 64


class Collapsing:
    def __init__(self) -> None:
        self.exempt: set[int] = set()  # the collections that get every write

    def allowed(self, collections: Iterable[int], events: int) -> list[int]:
        return [it for it in collections if it not in self.exempt] if events >= FEWEST_EVENTS else []

    def check(self, reader: Reader, written: Mapping[Collection, Writes]) -> None:
        for collection, writes in written.items():
            is_collapsed = min(writes.revisions, default=0) < 0
            if is_collapsed and any(feed.history_from is not None for feed in reader.feeds(collection.id)):
                self.exempt.add(collection.id)
                raise Conflict

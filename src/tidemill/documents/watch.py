"""What transactions have written since some moment, read from history.

The latest version cannot tell: a plain write may have replaced a transaction's.
"""

from collections.abc import Mapping, Set

from tidemill.documents import origins
from tidemill.feed import FeedId
from tidemill.store import HistoryGone, Reader
from tidemill.store.interface import PAGE_ROWS


class Watch:
    def __init__(self, positions: Mapping[FeedId, int]) -> None:
        self._positions = dict(positions)
        self._written: dict[int, set[str]] = {feed_id.collection: set() for feed_id in positions}

    def catch_up(self, reader: Reader) -> None:
        for collection in list(self._written):
            self.written_by_transactions(reader, collection)

    def written_by_transactions(self, reader: Reader, collection: int) -> Set[str] | None:
        """The keys, or None if the collection's history has not been kept for all that time."""
        if (written := self._written.get(collection)) is None:
            return None
        try:
            for partition, head in enumerate(reader.heads(collection)):
                feed_id = FeedId(collection, partition)
                while (after := self._positions[feed_id]) < head:
                    page, self._positions[feed_id], *_ = reader.every_change(*feed_id, after, PAGE_ROWS)
                    pairs = zip(page.keys, page.origins, strict=True)
                    written.update(key for key, origin in pairs if origin != origins.PLAIN)
        except HistoryGone:
            del self._written[collection]
            return None
        return written

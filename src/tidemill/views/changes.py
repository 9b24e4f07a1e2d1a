"""Reading a collection's changes up to one instant, without holding a snapshot while they are mapped."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from tidemill.feed import FeedId, checkpoints
from tidemill.store import Page, Parts, Reader, Store
from tidemill.store.interface import PAGE_ROWS
from tidemill.store.records import SEPARATOR
from tidemill.views.scripts import Needs
from tidemill.views.trimming import trimmer

# Asking for about as many rows as fill this spares the store from cutting a page down to size.
PAGE_BYTES = 3 << 20
SPOOL_BYTES = 8 << 20


class Backlog:
    """A document that is rewritten moves to the end of its feed, and a reader that stopped at a set point
    would miss it. So the last stretch is copied from a single snapshot: then the pages together are the
    collection just as it was in that snapshot, and `cursors` are its heads.
    """

    def __init__(
        self, store: Store, collection: int, cursors: dict[FeedId, int], goal: dict[FeedId, int]
    ) -> None:
        self.cursors = dict(cursors)
        self.pages_read = self._documents_read = 0
        self._store, self._collection, self._goal = store, collection, goal
        self._total = self._remaining()
        self._page_rows = PAGE_ROWS
        self.is_long = self._total > PAGE_ROWS

    @property
    def may_repeat(self) -> bool:
        """Once it is read: whether there were writes meanwhile, so that a document may have come twice."""
        return self.cursors != self._goal

    def fraction(self, documents: int) -> float:
        """About how much of the backlog so many of the documents read make up."""
        return (1 - self._remaining() / max(self._total, 1)) * documents / max(self._documents_read, 1)

    def _remaining(self) -> int:
        return sum(max(head - self.cursors[feed_id], 0) for feed_id, head in self._goal.items())

    def pages(self, needs: Needs) -> Iterator[tuple[int, Page]]:
        """Each with its partition."""
        self._parts, self._trim = Parts(metadata=needs.metadata), trimmer(needs.fields)
        if self.is_long:
            yield from _read_ahead(self._first_pages())
        yield from self._last_pages()

    def _first_pages(self) -> Iterator[tuple[int, Page]]:
        for feed_id, head in self._goal.items():
            while head - self.cursors[feed_id] > PAGE_ROWS // len(self._goal):
                with self._store.snapshot() as reader:
                    page = self._next(reader, feed_id, head)
                if not page:
                    break
                yield feed_id.partition, page

    def _last_pages(self) -> Iterator[tuple[int, Page]]:
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES, prefix="tidemill-view-") as spool:
            sizes: list[tuple[int, int]] = []
            with self._store.snapshot() as reader:
                for feed_id, head in checkpoints.heads(reader, [self._collection]).items():
                    while self.cursors[feed_id] < head and (page := self._next(reader, feed_id, head)):
                        packed = msgspec.msgpack.encode([page.count, *page.columns()])
                        sizes.append((feed_id.partition, spool.write(packed)))
                    self.cursors[feed_id] = head
            spool.seek(0)
            for partition, size in sizes:
                yield partition, Page(*msgspec.msgpack.decode(spool.read(size)))

    def _next(self, reader: Reader, feed_id: FeedId, head: int) -> Page:
        """Trimming leaves room for more, so several reads may make a page. In a snapshot no key repeats."""
        pages: list[Page] = []
        rows = size = 0
        while self.cursors[feed_id] < head and 2 * rows < PAGE_ROWS and 2 * size < PAGE_BYTES:
            if not (page := reader.changes(*feed_id, self.cursors[feed_id], self._page_rows, self._parts)):
                break
            self.cursors[feed_id] = page.last_seq
            self._page_rows = min(len(page) * PAGE_BYTES // (len(page.body_column) + 1) + 1, PAGE_ROWS)
            pages.append(page := self._trim(page))
            rows, size = rows + len(page), size + len(page.body_column) + len(page.xattrs_column)
        self.pages_read += bool(pages)
        self._documents_read += rows
        return _joined(pages)


def _joined(pages: list[Page]) -> Page:
    if len(pages) <= 1:
        return pages[0] if pages else Page()
    keys, *numbers, xattrs, bodies = zip(*[page.columns() for page in pages], strict=True)
    joined = [
        b"[%b]" % b",".join([column[1:-1] for column in keys]),
        *[b",".join(filter(None, columns)) for columns in numbers],  # those not asked for are empty
        SEPARATOR.join(xattrs),
        SEPARATOR.join(bodies),
    ]
    return Page(sum(map(len, pages)), *joined)


def _read_ahead(pages: Iterator[tuple[int, Page]]) -> Iterator[tuple[int, Page]]:
    """The store reads without the GIL, so the next page can come while this one is worked on."""
    with ThreadPoolExecutor(1, "tidemill-view-read") as thread:
        coming = thread.submit(next, pages, None)
        while found := coming.result():
            coming = thread.submit(next, pages, None)
            yield found

"""What every store offers. Nothing above this package knows SQL.

A *collection*, named by an integer, holds the latest version of each key. Each of its partitions is also
a feed: versions in the order of their commits. On request it keeps its *history* too, the versions that
were replaced. A *space*, named by a string, holds entries sorted by their key's bytes; it exists once
something is put in it. Readers and transactions block, so they run on threads.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from tidemill.store.history import FROM_NOTHING, ChangePage, FeedState, Span, Start, without_idle_tombstones
from tidemill.store.leases import Lease
from tidemill.store.placement import Placement
from tidemill.store.records import WHOLE, WITHOUT_BODIES, Document, Page, Parts, Writes

Entry = tuple[bytes, bytes]
Topic = int | str  # a collection or a space

FORMAT_VERSION = 2
PAGE_ROWS = 5000
PAGE_BYTES = 4 << 20  # a page is larger only when one row is
SEQ_BITS = 48  # the *position* of a version is `partition << SEQ_BITS | seq`
SEQ_MASK = (1 << SEQ_BITS) - 1
BULK_KEYS = 512
RANGE_CHECK_KEYS = 128  # before so many are looked up, it pays to ask which of them can be stored at all
DEFINITIONS_PREFIX = "registry/"  # of the spaces that nodes mirror
ONLY_SEQS = Parts(keys=False, metadata=False, bodies=False)


class StoreError(Exception):
    """The store cannot be opened or used, for the reason in the message."""


class StoreUnavailable(StoreError):
    """A passing failure, such as a full disk. The caller may try again."""


class OutcomeUnknown(StoreUnavailable):
    """The store was lost during a commit, which may have taken effect. Clients must not repeat it blindly."""


class LeaseLost(StoreError):
    """The lease that a transaction claimed has passed to another node."""


class CollectionGone(StoreError):
    """The collection was dropped or flushed while it was in use."""


class HistoryGone(StoreError):
    """The changes that were asked for are no longer all kept."""


@dataclass
class Claims:
    """What a transaction needs to itself. A store with many writers locks these before the work starts."""

    # The keys that it writes or depends on, by collection; None claims the whole collection.
    documents: Mapping[int, Collection[str] | None] = field(default_factory=dict)
    # Names that guard entries: transactions that share a name run one after the other.
    names: Collection[str] = ()
    # It runs with no other beside it and this node's mirrors current, and returns once all nodes' are.
    exclusive: bool = False
    # It commits only if this node still has the lease.
    lease: Lease | None = None

    @property
    def is_small(self) -> bool:
        """Whether it is an application's write that a large background commit would hold up unduly."""
        return not self.exclusive and sum(len(keys or ()) for keys in self.documents.values()) < BULK_KEYS

    @classmethod
    def joined(cls, claims: list[Self]) -> Self:
        """The documents and names of all."""
        if len(claims) == 1:
            return claims[0]
        keys: dict[int, list[str]] = {}
        whole = set()
        for each in claims:
            for collection, its_keys in each.documents.items():
                if its_keys is None:
                    whole.add(collection)
                else:
                    keys.setdefault(collection, []).extend(its_keys)
        return cls({**keys, **dict.fromkeys(whole)}, [name for each in claims for name in each.names])


def partition_of(key: str, partitions: int) -> int:
    return ((zlib.crc32(key.encode()) >> 16) & 0x7FFF) % partitions


class Reader(ABC):
    """One consistent state of the store. Documents come back as stored, tombstones and expired ones too."""

    @abstractmethod
    def heads(self, collection: int) -> list[int]:
        """The newest seq of each partition."""

    @abstractmethod
    def feeds(self, collection: int) -> list[FeedState]:
        """The state of each partition."""

    @abstractmethod
    def collections_with_history(self) -> list[int]:
        """Those that keep their history, or have some left to trim."""

    @abstractmethod
    def changes(self, collection: int, partition: int, after: int, limit: int, parts: Parts = WHOLE) -> Page:
        """The next versions in a feed, always with their seqs. Only an empty page is the end."""

    @abstractmethod
    def kept_versions(self, collection: int, partition: int, span: Span, limit: int) -> Page:
        """The first versions of a span, in the feed's order. Only an empty page is the end."""

    @abstractmethod
    def _superseded(self, collection: int, partition: int, span: Span) -> list[int]:
        """The seqs in the span that the history has."""

    @abstractmethod
    def _previous(
        self, collection: int, partition: int, seqs: Sequence[int], parts: Parts
    ) -> Iterator[Page]: ...

    @abstractmethod
    def _fetch(self, collection: int, keys: Sequence[str], parts: Parts) -> Iterator[Page]: ...

    @abstractmethod
    def versions(
        self, collection: int, now: float, positions: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        """The live documents at those feed positions, in the order asked. Replaced ones are left out."""

    @abstractmethod
    def scan(self, collection: int, now: float, parts: Parts = WHOLE) -> Iterator[Page]:
        """Every live document in no set order."""

    @abstractmethod
    def key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, parts: Parts = WHOLE
    ) -> Page:
        """The first live documents with start <= key < stop, in byte order. Only an empty page is the end."""

    @abstractmethod
    def count(self, collection: int, now: float) -> int:
        """The number of live documents."""

    @abstractmethod
    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        """The soonest expiry times, with their keys."""

    @abstractmethod
    def get_entries(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    @abstractmethod
    def entry_page(
        self, space: str, start: bytes, stop: bytes | None, limit: int, *, reverse: bool = False
    ) -> list[Entry]:
        """The first or last entries with start <= key < stop. Only an empty page is the end."""

    @abstractmethod
    def count_entries(self, space: str, start: bytes = b"", stop: bytes | None = None) -> int: ...

    @abstractmethod
    def spaces(self) -> list[str]: ...

    def fetch(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> Iterator[Page]:
        """The stored versions of those keys that have one, in no set order."""
        return self._fetch(collection, keys, parts)

    def every_change(
        self,
        collection: int,
        partition: int,
        after: int,
        limit: int,
        start: Start = FROM_NOTHING,
        *,
        finds_superseded: bool = False,
    ) -> ChangePage:
        """The next changes in a feed with none left out, or HistoryGone. Go on after its `end`."""
        as_of = max(after, start.seq)
        feed = self._with_history(collection, partition, as_of)
        is_backfill = after < start.seq
        # Live changes leave no seq out.
        until = start.seq if is_backfill else min(feed.head, after + limit)
        if (
            is_backfill
            and feed.old_versions
            and (ahead := self.changes(collection, partition, after, limit, parts=ONLY_SEQS))
        ):
            # Or each page would look through all that other followers hold.
            until = min(until, ahead.last_seq)
        span = Span(after, until, as_of if feed.old_versions else None, start.tombstones or not is_backfill)
        page = self.kept_versions(collection, partition, span, limit)
        end = page.last_seq if page else max(after, until)
        if not is_backfill and (tombstones := page.tombstone_seqs()):
            previous = self._previous(collection, partition, tombstones, WITHOUT_BODIES)
            page = without_idle_tombstones(page, previous)
        is_asked = finds_superseded and page and feed.old_versions
        superseded = self.superseded(collection, partition, page) if is_asked else []
        return ChangePage(page, end, superseded, is_backfill)

    def superseded(self, collection: int, partition: int, page: Page) -> list[int]:
        """The seqs in a page of `kept_versions` whose versions have been replaced."""
        replaced = self._superseded(collection, partition, Span(page.seqs[0] - 1, page.last_seq, None))
        return sorted(set(replaced).intersection(page.seqs))

    def previous(
        self, collection: int, partition: int, seqs: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        """The version that each of these ascending seqs replaced, or NO_VERSION, in the same order."""
        if seqs:
            self._with_history(collection, partition, seqs[0] - 1)
        return self._previous(collection, partition, seqs, parts)

    def _with_history(self, collection: int, partition: int, after: int) -> FeedState:
        feed = self.feeds(collection)[partition]
        if feed.history_from is None or after < feed.history_from:
            raise HistoryGone("The changes since that position are no longer kept")
        return feed

    def get(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> dict[str, Document]:
        found: dict[str, Document] = {}
        for page in self.fetch(collection, keys, parts):
            found.update(zip(page.keys, page.documents, strict=True))
        return found

    def get_entry(self, space: str, key: bytes) -> bytes | None:
        return self.get_entries(space, [key]).get(key)

    def entries(
        self, space: str, start: bytes = b"", stop: bytes | None = None, *, reverse: bool = False
    ) -> Iterator[Entry]:
        """Stream a range. Pages start small, so that a caller who wants a few pays for a few."""
        limit = 16
        while page := self.entry_page(space, start, stop, limit, reverse=reverse):
            yield from page
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)
            limit = min(limit * 8, PAGE_ROWS)


class Transaction(Reader):
    """A reader that also writes, and reads what it wrote."""

    touched: set[Topic]
    # The last fetch, without its bodies. Writing the same keys next needs no second look-up.
    _fetched: tuple[int, list[str], list[Page]] | None = None

    @abstractmethod
    def create_collection(self, collection: int) -> None: ...

    @abstractmethod
    def drop_collection(self, collection: int) -> None: ...

    def fetch(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> Iterator[Page]:
        found = []
        for page in self._stored(collection, keys, parts):
            found.append(page.without_bodies())
            yield page
        if parts.keys and parts.seqs and parts.metadata:
            self._fetched = collection, list(keys), found

    def note_stored(self, collection: int, keys: Sequence[str], page: Page) -> None:
        """In place of a fetch: the caller has checked that the page has the stored version of each key."""
        self._fetched = collection, list(keys), [page]

    def put_documents(self, collection: int, writes: Writes, seqs: Sequence[int] = ()) -> Sequence[int]:
        """Store the versions at the end of their feeds, and return their seqs. Each is a change of its own.

        Only a restore gives the seqs, which ascend and are within the heads that it has set.
        """
        keys = list(writes.keys)
        seqs, keeps_history = self._allot_seqs(collection, keys, seqs)
        fetched, self._fetched = self._fetched, None
        if fetched is not None and fetched[:2] == (collection, keys):
            stored = fetched[2]
        else:
            stored = list(self._stored(collection, keys, WITHOUT_BODIES))
        if keys:
            self._place(collection, Placement.of(writes, seqs, stored, keeps_history))
        return seqs

    def _stored(self, collection: int, keys: Sequence[str], parts: Parts) -> Iterator[Page]:
        if len(keys) < RANGE_CHECK_KEYS:
            return self._fetch(collection, keys, parts)
        # In order, each look-up finds the upper pages of the key index where the last one left them.
        return self._fetch(collection, sorted(dict.fromkeys(self._possibly_stored(collection, keys))), parts)

    @abstractmethod
    def _possibly_stored(self, collection: int, keys: Sequence[str]) -> Sequence[str]:
        """The keys, less any that are quickly known to have no version, as ascending ones are."""

    @abstractmethod
    def _allot_seqs(
        self, collection: int, keys: list[str], given: Sequence[int]
    ) -> tuple[Sequence[int], bool]:
        """Lock the keys' feeds. Returns the seq for each, and whether the collection keeps its history."""

    @abstractmethod
    def _place(self, collection: int, placement: Placement) -> None: ...

    @abstractmethod
    def keep_history(self, collection: int) -> None:
        """Keep replaced versions from now on, if it does not yet. This locks the whole collection."""

    @abstractmethod
    def release_history(self, collection: int, up_to: Sequence[int] | None) -> None:
        """Let go of what was replaced up to each partition's seq. With None, stop keeping history at all."""

    @abstractmethod
    def trim_history(self, collection: int, partition: int, limit: int) -> int:
        """Delete some versions that were released, and return how many."""

    @abstractmethod
    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        """For a restore: make a new collection's feeds go on from these seqs."""

    @abstractmethod
    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        """Forget tombstones with seq <= up_to and cas < below_cas, and return how many.

        The history before them is released, as it would have gaps.
        """

    @abstractmethod
    def put_entries(self, space: str, entries: Iterable[Entry], *, bulky: bool = False) -> None:
        """`bulky` says that the space will hold values of kilobytes, even if these are small."""

    @abstractmethod
    def delete_entries(self, space: str, keys: Sequence[bytes]) -> int:
        """Returns how many there were."""

    @abstractmethod
    def delete_range(self, space: str, start: bytes, stop: bytes | None) -> None: ...

    @abstractmethod
    def drop_space(self, space: str) -> None: ...

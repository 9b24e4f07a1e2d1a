"""What a transaction has read, and the check that it still stands.

A key is checked by its seq. A scan is checked against the collection's later changes: it is stale if one of
them replaces a document that it found, or meets its filter. So unrelated writes cause no conflict.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tidemill.documents import origins
from tidemill.documents.watch import Watch
from tidemill.feed import Conflict
from tidemill.store import DELETED, Document, Page, Parts, Reader
from tidemill.store.interface import PAGE_ROWS

# Past these, any change of the collection counts as a conflict, which bounds a transaction's memory.
MOST_FOUND_KEYS = 100_000
MOST_SCANS = 10_000
# Other writers wait while a commit tries filters on changes. It gives up as a conflict after this many.
MOST_TRIALS_IN_COMMIT = 200_000

Keys = dict[int, set[str]]  # by collection id


class TransactionConflict(Conflict):
    """The transaction stored nothing. It may succeed if it is run again from its first read."""

    def __init__(
        self,
        keys: Keys,
        scanned: Collection[int] = (),
        *,
        by_plain_writes: bool = False,
        retry_after: float = 0,
    ) -> None:
        super().__init__(retry_after)
        self.keys = keys  # the documents at fault
        self.scanned = scanned  # the collections among them in which a scan is stale
        self.by_plain_writes = by_plain_writes  # only to what it scanned


@dataclass(eq=False)
class Scan:
    """A read of the documents that meet a filter. With no filter, every change makes it stale."""

    collection: int
    heads: list[int]  # of the snapshot that it read
    matching: Callable[[Page], Iterable[str]] | None = None  # the keys of those that meet the filter
    found: set[str] = field(default_factory=set)

    def note_found(self, keys: Iterable[str]) -> None:
        if self.matching is not None:
            self.found.update(keys)
            if len(self.found) > MOST_FOUND_KEYS:
                self.matching, self.found = None, set()

    def upset_by(self, changed: Iterable[str], live: Page) -> set[str]:
        if self.matching is None:
            return set(changed)
        return self.found.intersection(changed).union(self.matching(live) if live else ())


class ReadSet:
    def __init__(self) -> None:
        self.keys: dict[int, dict[str, int]] = {}  # by collection: each key's seq, or 0 where it had none
        self.scans: list[Scan] = []
        self.watch = Watch({})  # begun before the first read, by one that may have to excuse plain writes
        self.has_excused = False
        self._heads: dict[int, list[int] | None] = {}  # from before a collection's first key was read

    def __bool__(self) -> bool:
        return bool(self.keys or self.scans)

    @property
    def scanned(self) -> set[int]:
        return {scan.collection for scan in self.scans}

    def note_keys(self, collection: int, seqs: Mapping[str, int], heads: list[int] | None = None) -> None:
        """With the snapshot's `heads`, a collection that has not changed is checked at no cost."""
        if heads is None or collection not in self._heads:
            self._heads[collection] = heads
        seen = self.keys.setdefault(collection, {})
        # Should a key be read twice, the commit must check the first reading.
        first = {key: seen[key] for key in seen.keys() & seqs.keys()}
        seen.update(seqs)
        seen.update(first)

    def note_scan(self, scan: Scan) -> None:
        self.scans.append(scan)
        if len(self.scans) > MOST_SCANS:
            self.scans = [
                Scan(collection, list(map(min, zip(*(scan.heads for scan in scans), strict=True))))
                for collection, scans in self._scans_by_collection().items()
            ]

    def merge(self, other: "ReadSet") -> None:
        """Take over what the other has noted so far, and leave it empty."""
        keys, other.keys, scans, other.scans = other.keys, {}, other.scans, []
        for collection, seqs in keys.items():
            self.note_keys(collection, seqs)
        for scan in scans:
            self.note_scan(scan)

    def check(self, reader: Reader, excused_unless: Mapping[int, Container[str]] | None = None) -> None:
        """Raise TransactionConflict unless every read would give the same again.

        With `excused_unless`, plain writes that upset only a scan are ordered after the transaction, except
        to the keys given. That takes a `watch` on all that was scanned, to show that they were plain.
        """
        for collection, seen in self.keys.items():
            if reader.heads(collection) != self._heads[collection]:
                _check_keys(reader, collection, seen)
        self.check_scans(reader, excused_unless, MOST_TRIALS_IN_COMMIT)
        if self.has_excused:
            self._check_none_is_later(reader)

    def check_scans(
        self, reader: Reader, excused_unless: Mapping[int, Container[str]] | None, most_trials: float
    ) -> None:
        """Scans that pass move up to the reader's state, so a later check has only later changes to try."""
        trials = 0
        for collection, scans in self._scans_by_collection().items():
            heads = reader.heads(collection)
            for partition, page in _changes_since(reader, collection, scans, heads):
                changes = self._unexcused(reader, collection, page.documents, excused_unless)
                if (trials := trials + len(changes) * len(scans)) > most_trials:
                    raise _stale_scan(collection, changes)
                if stale := _upsetting(changes, scans, partition):
                    raise _stale_scan(collection, stale)
            for scan in scans:
                scan.heads = heads

    def _check_none_is_later(self, reader: Reader) -> None:
        """What a transaction wrote meanwhile may follow from a plain write that is ordered after this one."""
        for collection in self.scanned:
            written = self.watch.written_by_transactions(reader, collection)
            if written is None:
                raise TransactionConflict({}, by_plain_writes=True)
            found = (scan.found for scan in self.scans if scan.collection == collection)
            if seen := set(written) & set[str]().union(*found):
                raise TransactionConflict({collection: seen})

    def _unexcused(
        self,
        reader: Reader,
        collection: int,
        changes: list[Document],
        excused_unless: Mapping[int, Container[str]] | None,
    ) -> list[Document]:
        if excused_unless is None:
            return changes
        theirs = self.watch.written_by_transactions(reader, collection)
        if theirs is None:
            return changes
        ours = excused_unless.get(collection, ())
        left = [change for change in changes if change.key in theirs or change.key in ours]
        self.has_excused |= len(left) < len(changes)
        return left

    def _scans_by_collection(self) -> dict[int, list[Scan]]:
        grouped: dict[int, list[Scan]] = {}
        for scan in self.scans:
            grouped.setdefault(scan.collection, []).append(scan)
        return grouped


def seqs_of(reader: Reader, collection: int, keys: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for page in reader.fetch(collection, keys, Parts(metadata=False, bodies=False)):
        found.update(zip(page.keys, page.seqs, strict=True))
    return found


def _check_keys(reader: Reader, collection: int, seen: dict[str, int]) -> None:
    current = seqs_of(reader, collection, list(seen))
    if changed := {key for key, seq in seen.items() if current.get(key, 0) != seq}:
        raise TransactionConflict({collection: changed})


def _changes_since(
    reader: Reader, collection: int, scans: list[Scan], heads: list[int]
) -> Iterator[tuple[int, Page]]:
    for partition, head in enumerate(heads):
        after = min(scan.heads[partition] for scan in scans)
        while after < head and (page := reader.changes(collection, partition, after, PAGE_ROWS)):
            yield partition, page
            after = page.last_seq


def _upsetting(changes: list[Document], scans: list[Scan], partition: int) -> list[Document]:
    """The changes that make the first stale scan so. Scans of one snapshot share the work of joining them."""
    since: dict[int, tuple[list[str], Page]] = {}
    for scan in scans:
        if (head := scan.heads[partition]) not in since:
            later = [change for change in changes if change.seq > head]
            since[head] = [it.key for it in later], Page.of([it for it in later if it.kind < DELETED])
        if keys := scan.upset_by(*since[head]):
            return [change for change in changes if change.key in keys]
    return []


def _stale_scan(collection: int, changes: list[Document]) -> TransactionConflict:
    return TransactionConflict(
        {collection: {change.key for change in changes}},
        [collection],
        by_plain_writes=all(change.origin == origins.PLAIN for change in changes),
    )

"""The documents that one statement sees: a state of the store, under the caller's uncommitted writes."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import TypeAlias

from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.documents.reads import ReadSet
from tidemill.documents.rules import check_body, check_key
from tidemill.store import WHOLE, Document, Page, Parts, Reader

Pending: TypeAlias = Mapping[int, Mapping[str, Document]]
"""Uncommitted versions by collection id and key. A deletion is a tombstone."""


class Snapshot:
    def __init__(self, reader: Reader, now: float, pending: Pending | None) -> None:
        self.reader = reader
        self.now = now
        self._pending = pending
        self.records_reads = pending is not None
        """Whether it is part of a transaction, so that whatever reads documents must note it in `reads`."""
        self.reads = ReadSet()
        self._last_fetch: tuple[int, Sequence[str], list[Page]] = 0, (), []

    def pending(self, collection: int) -> Mapping[str, Document]:
        return self._pending.get(collection, {}) if self._pending else {}

    def size_estimate(self, collection: int) -> int:
        """No less than the number of documents, and found at once."""
        return sum(self.reader.heads(collection))

    def scan(self, collection: int, parts: Parts) -> Iterator[Page]:
        pages = self.reader.scan(collection, self.now, WHOLE if self.pending(collection) else parts)
        return self.under_pending(collection, pages)

    def under_pending(self, collection: int, stored: Iterator[Page]) -> Iterator[Page]:
        """The stored documents that no pending write replaces, and then all the pending ones."""
        if not (pending := self.pending(collection)):
            return stored
        own = Page.of([document for document in pending.values() if document.is_live(self.now)])
        return chain((without_keys(page, pending.keys()) for page in stored), [own])

    def fetch(self, collection: int, keys: Sequence[str], *, named: bool) -> Iterator[Page]:
        """The live documents with these keys, in their order. `named` says that the statement chose them."""
        pending = self.pending(collection)
        pages = list(self.reader.fetch(collection, keys))
        if self.records_reads:
            self._last_fetch = collection, keys, pages
        if named and self.records_reads:
            seqs = {key: seq for page in pages for key, seq in zip(page.keys, page.seqs, strict=True)}
            self.reads.note_keys(collection, {key: seqs.get(key, 0) for key in keys if key not in pending})
        if (
            not pending
            and [key for page in pages for key in page.keys] == keys
            and all(map(_all_lasting, pages))
        ):
            yield from pages
            return
        stored = {document.key: document for page in pages for document in page.documents}
        versions = (pending.get(key) or stored.get(key) for key in keys)
        yield Page.of([version for version in versions if version and version.is_live(self.now)])

    def stored(self, collection: int, keys: list[str]) -> dict[str, Document]:
        """As `Reader.get`. A write is mostly to the documents just fetched, which are not read again."""
        fetched_from, fetched_keys, pages = self._last_fetch
        if fetched_from != collection or not set(keys).issubset(fetched_keys):
            return self.reader.get(collection, keys)
        fetched = {document.key: document for page in pages for document in page.documents}
        return {key: fetched[key] for key in keys if key in fetched}

    def hold_back(
        self, collection: Collection, mutations: Sequence[Mutation], writes: dict[str, Document]
    ) -> list[Outcome]:
        """Apply mutations to `writes` and not to the store. This snapshot does not see them."""
        pages = self.fetch(collection.id, list({mutation.key for mutation in mutations}), named=True)
        stored = {document.key: document for page in pages for document in page.documents}
        outcomes: list[Outcome] = []
        for mutation in mutations:
            latest = writes.get(mutation.key) or stored.get(mutation.key)
            try:
                check_key(mutation.key)
                version = mutation.apply(latest if latest and latest.is_live(self.now) else None, latest)
                assert version
                check_body(version.body, version.kind)
            except DocumentError as error:
                outcomes.append(detached(error))
            else:
                if version.is_live(self.now):
                    version.expiry = collection.limit_expiry(version.expiry, self.now)
                writes[mutation.key] = version
                outcomes.append(version)
        return outcomes


def without_keys(page: Page, keys: Set[str]) -> Page:
    if not keys or keys.isdisjoint(page.keys):
        return page
    return Page.of([document for document in page.documents if document.key not in keys])


def _all_lasting(page: Page) -> bool:
    return page.all_json and not page.expiry_column.translate(None, b"0,")

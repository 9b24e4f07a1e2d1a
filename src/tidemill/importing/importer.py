"""Writes a file's documents into a collection, accounting for every row."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec

from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError, Exists, KeyspaceNotFound, detached
from tidemill.documents.mutations import Put
from tidemill.documents.rules import (
    BINARY_FLAGS,
    JSON_FLAGS,
    MAX_ELASTIC_KEY_BYTES,
    MAX_KEY_BYTES,
    check_writes,
    json_writes,
)
from tidemill.importing.model import Batch, Record, Rejected, quoted
from tidemill.importing.source import Source
from tidemill.store import BINARY, JSON, Document
from tidemill.values.json import JsonError, dumps, fault_in, loads

COMMIT_ROWS = 2000
"""Other writers wait for at most this many rows."""

Existing: TypeAlias = Literal["replace", "keep", "reject"]
Pipeline: TypeAlias = Callable[
    [Sequence[str], Sequence[bytes]], Awaitable[Sequence[tuple[str, bytes] | DocumentError | None]]
]
"""For each key and body: the key and body to store, why it is refused, or None if it is dropped."""


class Stopped(DocumentError):
    def __init__(self) -> None:
        super().__init__("The import was stopped")


class Counts(msgspec.Struct):
    """What became of the rows so far. Each row is counted once."""

    created: int = 0
    replaced: int = 0
    kept: int = 0
    dropped: int = 0
    rejected: int = 0


class _Import(Put, kw_only=True):
    """A write that tells a key repeated in the file from one that was there before, by the CAS.

    So duplicates are found without remembering any key.
    """

    began: int
    may_replace: bool
    replaced: set[str]
    xattrs: bytes

    def apply(self, current: Document | None, stored: Document | None) -> Document:
        if current is not None:
            if current.cas > self.began:
                raise DocumentError(
                    f"duplicate key {quoted(self.key)}: an earlier row, or a write during the import, has it"
                )
            if not self.may_replace:
                raise Exists(self.key)
            self.replaced.add(self.key)
        document = Put.apply(self, current, stored)
        document.xattrs = self.xattrs or document.xattrs
        return document


class Importer:
    def __init__(
        self,
        database: Database,
        collection: Collection,
        existing: Existing,
        pipeline: Pipeline | None,
        stop: asyncio.Event,
    ) -> None:
        self._database, self._collection = database, collection
        self._existing, self._pipeline, self._stop = existing, pipeline, stop
        self._began = database.clock.reserve_cas()
        self._expects_new_keys = True
        self.counts = Counts()
        self.key_prefix = new_key_prefix(database.clock.now())

    async def run(self, source: Source) -> AsyncIterator[list[Rejected]]:
        """Yields the rejected rows, if any, after each step. The rows counted so far are on disk."""
        # An export may hold the longer keys that the Elasticsearch API allows.
        key_limit = MAX_KEY_BYTES if source.key else MAX_ELASTIC_KEY_BYTES
        batches = prepared(source, self.key_prefix)
        batch = await asyncio.to_thread(next, batches, None)
        while batch is not None:
            following, _ = await asyncio.gather(
                asyncio.to_thread(next, batches, None), self._store(batch, key_limit)
            )
            self.counts.rejected += len(batch.rejected)
            yield sorted(batch.rejected, key=lambda row: row.line)
            batch = following

    async def _store(self, batch: Batch, key_limit: int) -> None:
        if self._pipeline:
            self.counts.dropped += await run_pipeline(self._pipeline, batch)
        for start in range(0, len(batch.records), COMMIT_ROWS):
            if self._stop.is_set():
                raise Stopped
            records = batch.records[start : start + COMMIT_ROWS]
            if self._expects_new_keys and await self._insert(records, key_limit):
                self.counts.created += len(records)
            else:
                created = self.counts.created
                await self._mutate(records, key_limit, batch.rejected)
                self._expects_new_keys = self.counts.created == created + len(records)

    async def _insert(self, records: list[Record], key_limit: int) -> bool:
        """Store plain JSON rows in columns, if all are valid and their keys new. Says whether they were."""
        database, collection = self._database, self._collection
        if self._pipeline is None and database.pipelines and database.pipelines.apply_to(collection):
            return False
        if any(it.binary or it.expiry or it.xattrs or it.flags is not None for it in records):
            return False
        writes = json_writes([it.key or "" for it in records], [it.body for it in records], origins.PLAIN)
        try:
            check_writes(writes, key_limit)
        except DocumentError:
            return False
        return await database.upsert(collection, writes, key_limit, only_new=True) is not None

    async def _mutate(self, records: list[Record], key_limit: int, rejected: list[Rejected]) -> None:
        replaced: set[str] = set()
        outcomes = await self._database.mutate(
            self._collection,
            [self._mutation(record, replaced) for record in records],
            key_limit=key_limit,
            pipelines=self._pipeline is None,
        )
        for record, outcome in zip(records, outcomes, strict=True):
            if isinstance(outcome, Document):
                if outcome.key in replaced:
                    self.counts.replaced += 1
                else:
                    self.counts.created += 1
            elif outcome is None:
                self.counts.dropped += 1
            elif isinstance(outcome, Exists) and self._existing == "keep":
                self.counts.kept += 1
            elif isinstance(outcome, KeyspaceNotFound):
                raise outcome
            else:
                rejected.append(_reject(record, outcome))

    def _mutation(self, record: Record, replaced: set[str]) -> _Import:
        kind, flags = (BINARY, BINARY_FLAGS) if record.binary else (JSON, JSON_FLAGS)
        return _Import(
            record.key or "",
            record.body,
            kind,
            flags if record.flags is None else record.flags,
            record.expiry,
            began=self._began,
            may_replace=self._existing == "replace",
            replaced=replaced,
            xattrs=dumps(record.xattrs) if record.xattrs else b"",
        )


def new_key_prefix(now: float) -> str:
    """Generated keys ascend with the rows, and from one import to the next, which keeps the index compact."""
    return f"{int(now * 1000):011x}{secrets.token_hex(3)}-"


def prepared(source: Source, prefix: str) -> Iterator[Batch]:
    """The source's batches, in which every record has a key and a body that the database can parse."""
    number, digits = 0, len(str(source.rows))
    for batch in source.batches():
        records = []
        for record in batch.records:
            try:
                if not record.binary:
                    loads(record.body)
            except (JsonError, RecursionError) as error:
                batch.rejected.append(_reject(record, error))
                continue
            if record.key is None:
                number += 1
                record.key = prefix + str(number).zfill(digits)
            records.append(record)
        yield Batch(records, batch.rejected)


async def run_pipeline(pipeline: Pipeline, batch: Batch) -> int:
    """Replaces the batch's records by what the pipeline makes of them. Returns how many it dropped."""
    inputs = [record for record in batch.records if not record.binary]
    results = await pipeline([record.key or "" for record in inputs], [record.body for record in inputs])
    batch.records = [record for record in batch.records if record.binary]
    for record, result in zip(inputs, results, strict=True):
        if isinstance(result, tuple):
            record.key, record.body = result
            batch.records.append(record)
        elif result is not None:
            batch.rejected.append(_reject(record, result))
    return sum(result is None for result in results)


def _reject(record: Record, error: Exception) -> Rejected:
    return Rejected(record.line, fault_in(detached(error)), record.body.decode(errors="replace"))

"""The way of a batch of writes: prepared in the workers, then committed index by index."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import sub
from typing import TypeAlias, cast

import msgspec
from msgspec.structs import replace

from tidemill.auth.access import Forbidden, Principal
from tidemill.documents import origins
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.rules import MAX_ELASTIC_KEY_BYTES, json_writes
from tidemill.painless.errors import ElasticError
from tidemill.search import refusals
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.names import check_new_name
from tidemill.search.ingest.protocol import Mode, Stored
from tidemill.search.reading import first_documents
from tidemill.search.writes import versions
from tidemill.search.writes.batch import Batch, gather, runs, scatter
from tidemill.search.writes.choice import PipelineChoice
from tidemill.search.writes.ids import generate_ids
from tidemill.search.writes.model import (
    DROPPED_VERSION,
    NO_SHARD,
    ONE_SHARD,
    PRIMARY_TERM,
    Result,
    Write,
    Written,
)
from tidemill.search.writes.preparer import Preparer
from tidemill.search.writes.versions import VersionConflict, VersionedWrite
from tidemill.store import Document, OutcomeUnknown, StoreUnavailable

# Many writes are committed in parts, so that other writers get their turns.
COMMIT_DOCUMENTS = 5000
_WITH_SOURCE = ("index", "create")

Updated: TypeAlias = Callable[[int, bytes], None]
"""Is told the position and the resulting document of each update, as these are too large to keep."""


class Writer:
    def __init__(
        self, database: Database, directory: Directory, preparer: Preparer, choice: PipelineChoice
    ) -> None:
        self.database, self.directory, self.preparer, self.choice = database, directory, preparer, choice

    async def write(
        self,
        writes: Sequence[Write],
        principal: Principal,
        mode: Mode = "bulk",
        updated: Updated | None = None,
    ) -> list[Result]:
        """As `write_batch`. Each write is left with the index and id that it went to."""
        results = await self.write_batch(batch := Batch.of(writes), principal, mode, updated)
        for write, header, key in zip(writes, batch.headers, batch.ids, strict=True):
            write.index, write.id = header.index, key
        return results

    async def write_batch(
        self, batch: Batch, principal: Principal, mode: Mode, updated: Updated | None = None
    ) -> list[Result]:
        """Each write succeeds or fails alone, and those of one id apply in order.

        Returns once all are on disk, and leaves the batch as it was stored. Missing indices are created.
        """
        return await _Writing(self, batch, principal, mode, updated).run()


class _Writing:
    """Writes are known by their positions."""

    def __init__(
        self, writer: Writer, batch: Batch, principal: Principal, mode: Mode, updated: Updated | None
    ) -> None:
        self._updated = updated
        self._database, self._directory, self._preparer = writer.database, writer.directory, writer.preparer
        self._batch, self._principal, self._mode, self._choice = batch, principal, mode, writer.choice
        self._results: list[Result | None] = [None] * len(batch)
        self._outages: list[StoreUnavailable] = []

    async def run(self) -> list[Result]:
        batch = self._batch
        for name, positions in self._by_index(range(len(batch))).items():
            try:
                await self._admit(name, positions)
            except (ElasticError, DocumentError, Forbidden) as error:
                self._fail(positions, error)
        with_sources = self._open()
        if any(header.action not in _WITH_SOURCE for header in batch.headers_at(with_sources)):
            with_sources = [n for n in with_sources if batch.headers[n].action in _WITH_SOURCE]
        await self._prepare(with_sources)
        groups = self._by_index(self._open())
        if moved := [name for name in groups if self._directory.is_alias(name)]:  # by a pipeline
            for name in moved:
                try:
                    self._resolve(name, groups[name])
                except ElasticError as error:
                    self._fail(groups[name], error)
            groups = self._by_index(self._open())
        await asyncio.gather(*(self._try_to_write(name, positions) for name, positions in groups.items()))
        # Clients send a request again after a 503, so it fails as a whole only if none of it was stored.
        if self._outages and not any(isinstance(result, Written) for result in self._results):
            raise max(self._outages, key=lambda outage: isinstance(outage, OutcomeUnknown))
        return self._results  # type: ignore[return-value]

    def _open(self) -> Sequence[int]:
        if self._results.count(None) == len(self._results):
            return range(len(self._results))
        return [n for n, result in enumerate(self._results) if result is None]

    def _by_index(self, positions: Sequence[int]) -> dict[str, Sequence[int]]:
        if len(names := {header.index for header in self._batch.headers_at(positions)}) == 1:
            return {names.pop(): positions}
        groups, headers = defaultdict(list), self._batch.headers
        for n in positions:
            groups[headers[n].index].append(n)
        return dict(groups)

    async def _admit(self, name: str, positions: Sequence[int]) -> None:
        resolved = self._resolve(name, positions)
        self._directory.require(self._principal, "write", resolved)
        headers = self._batch.headers_at(positions)
        for pipeline in {header.pipeline for header in headers if header.pipeline}:
            self._choice.require(self._principal, pipeline, resolved)
        if self._directory.find(resolved) is None:
            check_new_name(resolved)
            if self._directory.templates.is_stock_stream(resolved) and all(
                header.action == "create" and header.requires != "alias" for header in headers
            ):
                await self._directory.create_stream(resolved, exist_ok=True)

    def _resolve(self, name: str, positions: Sequence[int]) -> str:
        """Point the writes at the index that date math or an alias stands for."""
        dated = resolve_index_name(name)
        if (resolved := self._directory.write_name(dated)) != name:
            headers: list[Write] = []
            for header, length in runs(gather(self._batch.headers, positions)):
                is_met = header.requires == "alias" and resolved != dated
                pointed = replace(header, index=resolved, requires=None if is_met else header.requires)
                headers += [pointed] * length
            scatter(self._batch.headers, positions, headers)
        return resolved

    def _fail(self, positions: Iterable[int], error: ElasticError | DocumentError | Forbidden) -> None:
        for n in positions:
            write = self._batch[n]
            if isinstance(error, VersionConflict):
                self._results[n] = refusals.conflict(write.id or "", str(error))
            else:
                self._results[n] = refusals.translated(error, write.index)

    async def _prepare(self, positions: Sequence[int], stored: list[Stored | None] | None = None) -> None:
        stopped = await self._preparer.prepare(self._batch, positions, self._mode, self._principal, stored)
        for n, error in stopped.items():
            write = self._batch[n]
            dropped = Written(
                write.index, write.id or "auto-generated", DROPPED_VERSION, "noop", 200, NO_SHARD
            )
            self._results[n] = error or dropped

    async def _try_to_write(self, name: str, positions: Sequence[int]) -> None:
        try:
            await self._write_to(name, positions)
        except StoreUnavailable as outage:
            self._outages.append(detached(outage))
            status = 500 if isinstance(outage, OutcomeUnknown) else 503
            error = ElasticError(str(outage), type="unavailable_shards_exception", status=status)
            self._fail([n for n in positions if self._results[n] is None], error)

    async def _write_to(self, name: str, positions: Sequence[int]) -> None:
        try:
            self._directory.require(self._principal, "write", name)  # a pipeline may have chosen it
            index = self._directory.find(name)
            if index is None and any(map(_creates_index, self._batch.headers_at(positions))):
                index = await self._directory.create(name, exist_ok=True)
            if index is None:
                raise refusals.no_index(name)
        except (ElasticError, DocumentError, Forbidden) as error:
            return self._fail(positions, error)
        for start in range(0, len(positions), COMMIT_DOCUMENTS):
            part = positions[start : start + COMMIT_DOCUMENTS]
            try:
                await self._write_part(index, part)
            except DocumentError as error:
                self._fail([n for n in part if self._results[n] is None], error)
        return None

    async def _write_part(self, index: Index, positions: Sequence[int]) -> None:
        batch = self._batch
        headers, keys = batch.headers_at(positions), gather(batch.ids, positions)
        if unnamed := 0 if all(keys) else keys.count(None):
            ids = generate_ids(self._database.clock, unnamed)
            scatter(batch.ids, positions, ids if unnamed == len(keys) else _filled(keys, iter(ids)))
        is_blind = unnamed == len(keys) or all(map(_is_unconditional, headers))
        if is_blind and await self._upsert(index, positions):
            return None
        if not any(header.action == "update" for header in headers):
            return await self._commit(index, positions)
        # An update must see what came before it, so each wave has at most one write for an id.
        waves: defaultdict[int, list[int]] = defaultdict(list)
        seen: dict[str | None, int] = {}
        for n in positions:
            seen[batch.ids[n]] = wave = seen.get(batch.ids[n], -1) + 1
            waves[wave].append(n)
        for pending in waves.values():
            while pending:
                pending = await self._commit_with_updates(index, pending)
        return None

    async def _upsert(self, index: Index, positions: Sequence[int]) -> bool:
        """Store writes that have no conditions, in columns. Says whether that could be done."""
        keys = cast(list[str], gather(self._batch.ids, positions))
        columns = json_writes(keys, gather(self._batch.bodies, positions), origins.PLAIN)
        stored = await self._database.upsert(index.collection, columns, MAX_ELASTIC_KEY_BYTES)
        if stored is None:
            return False
        outcomes = ["updated" if existed else "created" for existed in stored.existed]
        statuses = [200 if existed else 201 for existed in stored.existed]
        places = repeat(ONE_SHARD), map(sub, stored.seqs, repeat(1)), repeat(PRIMARY_TERM)
        written = map(Written, repeat(index.name), keys, stored.revisions, outcomes, statuses, *places)
        scatter(self._results, positions, list(written))
        return True

    async def _commit(self, index: Index, positions: Sequence[int]) -> None:
        now, writes = self._database.clock.now(), map(self._batch.__getitem__, positions)
        mutations = [VersionedWrite(write.id or "", write, now) for write in writes]
        outcomes = await self._database.mutate(
            index.collection, mutations, key_limit=MAX_ELASTIC_KEY_BYTES, pipelines=False
        )
        for n, mutation, outcome in zip(positions, mutations, outcomes, strict=True):
            if isinstance(outcome, Document):
                result, status = _RESULTS[mutation.write.action == "delete", mutation.existed]
                self._results[n] = _written(index, outcome, result, status, ONE_SHARD)
            elif outcome is not None:
                self._fail([n], outcome)

    async def _commit_with_updates(self, index: Index, positions: list[int]) -> list[int]:
        """Returns the updates that are left: overtaken by another writer, or too much to read at once."""
        batch, results = self._batch, self._results
        updates = [n for n in positions if batch.headers[n].action == "update"]
        count, found = await first_documents(
            self._database, index.collection, [batch.ids[n] or "" for n in updates]
        )
        later = updates[count:]
        positions = sorted(set(positions).difference(later))
        requests = {n: batch[n] for n in updates[:count]}
        current = {n: found.get(write.id or "") for n, write in requests.items()}
        for n, request in requests.items():
            try:
                if request.condition is not None and current[n]:
                    versions.check_seq_no(request.condition, current[n])
            except VersionConflict as error:
                self._fail([n], error)
                del current[n]
        stored = [Stored(d.body, versions.version_of(d)) if d else None for d in current.values()]
        await self._prepare(list(current), stored)
        for n, document in current.items():
            if results[n] is None:
                condition = versions.unchanged_since(document) if document else None
                batch.headers[n] = replace(batch.headers[n], condition=condition)
            elif document and isinstance(results[n], Written):
                batch.bodies[n] = document.body
                results[n] = _written(index, document, "noop", 200, NO_SHARD)
        if ready := [n for n in positions if results[n] is None]:
            await self._commit(index, ready)
        overtaken = [
            n for n in ready if n in requests and not requests[n].condition and _lost_race(results[n])
        ]
        for n in requests.keys() - overtaken:
            if self._updated and isinstance(results[n], Written) and batch.bodies[n]:
                self._updated(n, batch.bodies[n])
            batch.bodies[n] = b""
        for n in overtaken:
            batch[n], results[n] = requests[n], None
        return sorted(overtaken + later)


_RESULTS = {  # by whether the write deletes, and whether the document existed
    (False, False): ("created", 201),
    (False, True): ("updated", 200),
    (True, False): ("not_found", 404),
    (True, True): ("deleted", 200),
}


def _written(index: Index, document: Document, result: str, status: int, shards: msgspec.Raw) -> Written:
    version, seq_no = versions.version_of(document), versions.seq_no_of(document)
    return Written(index.name, document.key, version, result, status, shards, seq_no, PRIMARY_TERM)


def _filled(keys: list[str | None], ids: Iterator[str]) -> list[str]:
    return [next(ids) if key is None else key for key in keys]


def _is_unconditional(write: Write) -> bool:
    return write.action == "index" and write.condition is None and not write.amends


def _creates_index(write: Write) -> bool:
    if write.action == "update" and write.requires:
        return False
    return write.action != "delete" or bool(write.condition and write.condition.version is not None)


def _lost_race(result: Result | None) -> bool:
    return isinstance(result, ElasticError) and result.type == refusals.CONFLICT

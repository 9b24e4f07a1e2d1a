"""The way of a batch of writes: prepared in the workers, then committed index by index."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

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
        """Each write succeeds or fails alone, and those of one id apply in order.

        Returns once all are on disk, with the index and id that each went to. Missing indices are created.
        """
        return await _Batch(self, list(writes), principal, mode, updated).run()


class _Batch:
    """Writes are known by their positions."""

    def __init__(
        self, writer: Writer, writes: list[Write], principal: Principal, mode: Mode, updated: Updated | None
    ) -> None:
        self._updated = updated
        self._database, self._directory, self._preparer = writer.database, writer.directory, writer.preparer
        self._writes, self._principal, self._mode, self._choice = writes, principal, mode, writer.choice
        self._results: list[Result | None] = [None] * len(writes)
        self._outages: list[StoreUnavailable] = []

    async def run(self) -> list[Result]:
        writes = self._writes
        for name, positions in self._by_index(range(len(writes))).items():
            try:
                await self._admit(name, positions)
            except (ElasticError, DocumentError, Forbidden) as error:
                self._fail(positions, error)
        with_sources = self._open()
        if not set(self._column("action", with_sources)).issubset(_WITH_SOURCE):
            with_sources = [n for n in with_sources if writes[n].action in _WITH_SOURCE]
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

    def _at(self, positions: Sequence[int]) -> list[Write]:
        """Positions ascend, so as many as there are writes are all of them."""
        writes = self._writes
        return writes if len(positions) == len(writes) else [writes[n] for n in positions]

    def _column(self, field: str, positions: Sequence[int]) -> list[Any]:
        return list(map(attrgetter(field), self._at(positions)))

    def _by_index(self, positions: Sequence[int]) -> dict[str, Sequence[int]]:
        writes = self._writes
        if len(names := set(self._column("index", positions))) == 1:
            return {names.pop(): positions}
        groups = defaultdict(list)
        for n in positions:
            groups[writes[n].index].append(n)
        return dict(groups)

    async def _admit(self, name: str, positions: Sequence[int]) -> None:
        resolved = self._resolve(name, positions)
        self._directory.require(self._principal, "write", resolved)
        for pipeline in filter(None, set(self._column("pipeline", positions))):
            self._choice.require(self._principal, pipeline, resolved)
        if self._directory.find(resolved) is None:
            check_new_name(resolved)
            if self._directory.templates.is_stock_stream(resolved) and all(
                self._writes[n].action == "create" and self._writes[n].requires != "alias" for n in positions
            ):
                await self._directory.create_stream(resolved, exist_ok=True)

    def _resolve(self, name: str, positions: Sequence[int]) -> str:
        """Point the writes at the index that date math or an alias stands for."""
        dated = resolve_index_name(name)
        if (resolved := self._directory.write_name(dated)) != name:
            for write in [self._writes[n] for n in positions]:
                write.index = resolved
                if write.requires == "alias" and resolved != dated:
                    write.requires = None
        return resolved

    def _fail(self, positions: Iterable[int], error: ElasticError | DocumentError | Forbidden) -> None:
        for n in positions:
            write = self._writes[n]
            if isinstance(error, VersionConflict):
                self._results[n] = refusals.conflict(write.id or "", str(error))
            else:
                self._results[n] = refusals.translated(error, write.index)

    async def _prepare(self, positions: Sequence[int], stored: list[Stored | None] | None = None) -> None:
        writes = self._at(positions)
        stopped = await self._preparer.prepare(writes, self._mode, self._principal, stored)
        for place, error in stopped.items():
            write = writes[place]
            dropped = Written(
                write.index, write.id or "auto-generated", DROPPED_VERSION, "noop", 200, NO_SHARD
            )
            self._results[positions[place]] = error or dropped

    async def _try_to_write(self, name: str, positions: Sequence[int]) -> None:
        try:
            await self._write_to(name, positions)
        except StoreUnavailable as outage:
            self._outages.append(detached(outage))
            status = 500 if isinstance(outage, OutcomeUnknown) else 503
            error = ElasticError(str(outage), type="unavailable_shards_exception", status=status)
            self._fail([n for n in positions if self._results[n] is None], error)

    async def _write_to(self, name: str, positions: Sequence[int]) -> None:
        writes = self._writes
        try:
            self._directory.require(self._principal, "write", name)  # a pipeline may have chosen it
            index = self._directory.find(name)
            if index is None and any(_creates_index(writes[n]) for n in positions):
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
        writes = self._writes
        keys = self._column("id", positions)
        if unnamed := keys.count(None):
            ids = generate_ids(self._database.clock, unnamed)
            keys = ids if unnamed == len(keys) else _filled(keys, iter(ids))
        is_blind = unnamed == len(keys) or self._are_unconditional(positions)
        if is_blind and await self._upsert(index, positions, keys):
            return None
        for n, key in zip(positions, keys, strict=True):
            writes[n].id = key
        if "update" not in self._column("action", positions):
            return await self._commit(index, positions)
        # An update must see what came before it, so each wave has at most one write for an id.
        waves: defaultdict[int, list[int]] = defaultdict(list)
        seen: dict[str | None, int] = {}
        for n in positions:
            seen[writes[n].id] = wave = seen.get(writes[n].id, -1) + 1
            waves[wave].append(n)
        for pending in waves.values():
            while pending:
                pending = await self._commit_with_updates(index, pending)
        return None

    def _are_unconditional(self, positions: Sequence[int]) -> bool:
        return (
            set(self._column("action", positions)) == {"index"}
            and not any(self._column("condition", positions))
            and not any(self._column("amends", positions))
        )

    async def _upsert(self, index: Index, positions: Sequence[int], keys: list[str]) -> bool:
        """Store writes that have no conditions, in columns. Says whether that could be done."""
        columns = json_writes(keys, self._column("body", positions), origins.PLAIN)
        stored = await self._database.upsert(index.collection, columns, MAX_ELASTIC_KEY_BYTES)
        if stored is None:
            return False
        outcomes = ["updated" if existed else "created" for existed in stored.existed]
        statuses = [200 if existed else 201 for existed in stored.existed]
        places = repeat(ONE_SHARD), [seq - 1 for seq in stored.seqs], repeat(PRIMARY_TERM)
        written = map(Written, repeat(index.name), keys, stored.revisions, outcomes, statuses, *places)
        results = self._results
        for n, result in zip(positions, written, strict=True):
            results[n] = result
        return True

    async def _commit(self, index: Index, positions: Sequence[int]) -> None:
        writes, now = self._writes, self._database.clock.now()
        mutations = [VersionedWrite(writes[n].id or "", writes[n], now) for n in positions]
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
        writes, results = self._writes, self._results
        updates = [n for n in positions if writes[n].action == "update"]
        count, found = await first_documents(
            self._database, index.collection, [writes[n].id or "" for n in updates]
        )
        later = updates[count:]
        positions = sorted(set(positions).difference(later))
        requests = {n: msgspec.structs.replace(writes[n]) for n in positions if writes[n].action == "update"}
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
                writes[n].condition = versions.unchanged_since(document) if document else None
            elif document and isinstance(results[n], Written):
                writes[n].body = document.body
                results[n] = _written(index, document, "noop", 200, NO_SHARD)
        if ready := [n for n in positions if results[n] is None]:
            await self._commit(index, ready)
        overtaken = [
            n for n in ready if n in requests and not requests[n].condition and _lost_race(results[n])
        ]
        for n in requests.keys() - overtaken:
            if self._updated and isinstance(results[n], Written) and writes[n].body:
                self._updated(n, writes[n].body)
            writes[n].body = b""
        for n in overtaken:
            writes[n].assume(requests[n])
            results[n] = None
        return overtaken + later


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


def _creates_index(write: Write) -> bool:
    if write.action == "update" and write.requires:
        return False
    return write.action != "delete" or bool(write.condition and write.condition.version is not None)


def _lost_race(result: Result | None) -> bool:
    return isinstance(result, ElasticError) and result.type == refusals.CONFLICT

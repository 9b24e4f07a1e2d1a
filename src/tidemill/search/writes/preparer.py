"""Hands batches to the workers, in pieces so that every core helps, and takes in what they found."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from tidemill.auth.access import Forbidden, Principal
from tidemill.documents.errors import DocumentError, detached
from tidemill.painless.errors import ElasticError
from tidemill.search.indices.directory import Directory
from tidemill.search.ingest.pickling import SHARED_BYTES
from tidemill.search.ingest.pool import CORES, Pool, WorkerLost
from tidemill.search.ingest.protocol import Mode, Prepare, Prepared, Stored
from tidemill.search.refusals import translated
from tidemill.search.writes.batch import Batch, gather, scatter
from tidemill.search.writes.grouping import Grouping, Stopped
from tidemill.search.writes.model import Write
from tidemill.search.writes.tally import Tally
from tidemill.workers import Suspects

SMALLEST_PIECE = 500
LARGEST_PIECE = 2000
PIECE_BYTES = SHARED_BYTES // 2  # a pipeline may make them larger
GROUPED_BYTES = 256 << 10
MAPPING_ATTEMPTS = 5

_decode_changed = msgspec.msgpack.Decoder(dict[int, Write]).decode


class _Work(NamedTuple):
    batch: Batch
    positions: Sequence[int]
    mode: Mode
    principal: Principal | None
    stored: list[Stored | None] | None
    stopped: Stopped


class Preparer:
    def __init__(self, pool: Pool, directory: Directory, tally: Tally) -> None:
        self._pool, self._directory, self._tally = pool, directory, tally
        self._grouping = Grouping()

    async def prepare(
        self,
        batch: Batch,
        positions: Sequence[int],
        mode: Mode,
        principal: Principal | None = None,
        stored: list[Stored | None] | None = None,
    ) -> Stopped:
        """Change these writes to what is to be stored. With `stored`, they are updates of those."""

        def work(batch: Batch, positions: Sequence[int]) -> Awaitable[Stopped]:
            return self._prepare(_Work(batch, positions, mode, principal, stored, {}))

        if stored is None and len(positions) < SMALLEST_PIECE:
            routes = {(header.index, header.pipeline) for header in batch.headers_at(positions)}
            if len(routes) == 1 and sum(map(len, gather(batch.bodies, positions))) <= GROUPED_BYTES:
                return await self._grouping.run((*routes, mode, principal), batch, positions, work)
        return await work(batch, positions)

    async def _prepare(self, work: _Work) -> Stopped:
        pieces = list(_pieces(gather(work.batch.bodies, work.positions)))
        for start in range(0, len(pieces), CORES):
            group = pieces[start : start + CORES]
            results = await asyncio.gather(*(self._run(work, piece) for piece in group))
            # In order, so that the first document with a field is the one that decides its type.
            for piece, prepared in zip(group, results, strict=True):
                await self._accept(work, piece, prepared)
        return work.stopped

    async def _run(self, work: _Work, piece: slice) -> Prepared:
        positions = work.positions[piece]
        job = Prepare(work.batch.only(positions), work.mode, work.stored and work.stored[piece])
        try:
            return await self._pool.run(job)
        except WorkerLost as error:
            return Prepared.failure(len(positions), detached(error))

    async def _find_lethal_document(self, work: _Work, piece: slice) -> None:
        suspects, start = Suspects(), piece.start
        suspects.failed(piece.stop - start)
        while size := suspects.batch_size:
            part = slice(start, start + size)
            prepared = await self._run(work, part)
            if prepared.lost and size > 1:
                suspects.failed(size)
            else:
                await self._accept(work, part, prepared)
                suspects.passed(size)
                start += size

    async def _accept(self, work: _Work, piece: slice, prepared: Prepared) -> None:
        for attempt in range(1, MAPPING_ATTEMPTS + 1):
            if prepared.lost and piece.stop - piece.start > 1:
                await self._find_lethal_document(work, piece)
                return
            refused = await self._extend_mappings(prepared, work.principal)
            if not refused or prepared.version == self._directory.version or attempt == MAPPING_ATTEMPTS:
                break
            prepared = await self._run(work, piece)
        batch, positions = work.batch, work.positions[piece]
        for n, changed in _decode_changed(prepared.changed).items():
            batch[positions[n]] = changed
        if prepared.bodies:
            scatter(batch.bodies, positions, prepared.bodies)
        for position in positions if refused else ():
            if error := refused.get(batch.headers[position].index):
                work.stopped[position] = error
        work.stopped.update({positions[n]: error for n, error in prepared.stopped.items()})
        self._tally.add(prepared.total, prepared.stats)

    async def _extend_mappings(
        self, prepared: Prepared, principal: Principal | None
    ) -> dict[str, ElasticError]:
        """Store the new fields. An index refuses them if another batch has just mapped one differently."""
        refused = {}
        for name, mapping in prepared.mappings.items():
            try:
                target = self._directory.write_name(name)
                if principal:
                    self._directory.require(principal, "write", target)
                index = await self._directory.create(target, exist_ok=True)
                await self._directory.extend_mapping(index, mapping, inferred=True)
            except ElasticError as error:
                refused[name] = detached(error)
                await self._directory.refresh()
            except (DocumentError, Forbidden) as error:
                refused[name] = translated(error, name)
        return refused


def _pieces(bodies: list[bytes]) -> Iterator[slice]:
    size = min(max(SMALLEST_PIECE, -(-len(bodies) // CORES)), LARGEST_PIECE)
    start = 0
    while start < len(bodies):
        stop = min(start + size, len(bodies))
        while stop - start > 1 and sum(map(len, bodies[start:stop])) > PIECE_BYTES:
            stop = (start + stop) // 2
        yield slice(start, stop)
        start = stop

"""Turning pages of documents into rows, with the workers busy while Python is."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from operator import add

import msgspec

from tidemill.store import Page
from tidemill.store.bridge import Bridge
from tidemill.values.json import dumps
from tidemill.views import keys, rows
from tidemill.views.scripts import Script
from tidemill.workers import Message, Suspects, WorkerDied

PAGES_AHEAD = 3


@dataclass
class Mapped:
    """What some documents came to, in the formats of rows.py."""

    documents: int
    emitted: list[bytes]
    back_references: list[bytes]
    failures: list[bytes]
    stopped: bool  # the last of them ran out of time or memory
    log: list[str] = field(default_factory=list)


class _Reply(msgspec.Struct):
    done: int
    stopped: bool
    log: list[str]


@dataclass
class _Batch:
    page: Page
    partition: int
    version: str

    def part(self, start: int, stop: int | None = None) -> "_Batch":
        page = self.page
        if not page.cas_column:  # It was read without metadata.
            zeros, nothing = [0] * len(page), [b""] * len(page)
            page = Page.of_columns(
                page.keys, page.seqs, *[zeros] * 4, page.kinds, zeros, nothing, page.bodies
            )
        return replace(self, page=Page.of(page.documents[start:stop]))


def map_pages(
    bridge: Bridge, script: Script, pages: Iterable[tuple[int, Page]], first_batch: int
) -> Iterator[Mapped]:
    """Each page comes with its partition, and is the next batch. Results come in no set order."""
    under_way: deque[tuple[_Batch, Future[Message]]] = deque()

    def begin(batch: _Batch) -> Future[Message]:
        request: dict[str, object] = {"partition": batch.partition, "version": batch.version}
        return bridge.start(script.call(request, batch.page.columns()))

    def finish(batch: _Batch, reply: Future[Message]) -> Iterator[Mapped]:
        try:
            mapped = _parse(reply.result())
        except WorkerDied:
            yield from _around_lethal_documents(batch, begin)
            return
        if mapped.documents < len(batch.page):
            rest = batch.part(mapped.documents)
            under_way.append((rest, begin(rest)))
        yield mapped

    for number, (partition, page) in enumerate(pages, first_batch):
        batch = _Batch(page, partition, rows.version(number))
        under_way.append((batch, begin(batch)))
        while len(under_way) > PAGES_AHEAD:
            yield from finish(*under_way.popleft())
    while under_way:
        yield from finish(*under_way.popleft())


def _around_lethal_documents(batch: _Batch, begin: Callable[[_Batch], Future[Message]]) -> Iterator[Mapped]:
    """Map a batch that killed its worker. A document fails once it has done so twice by itself."""
    batch, suspects, start, killer = batch.part(0), Suspects(), 0, None
    suspects.failed(len(batch.page))
    while size := suspects.batch_size:
        try:
            mapped = _parse(begin(batch.part(start, start + size)).result())
        except WorkerDied as death:
            if size > 1 or killer != start:
                suspects.failed(size)
                killer = start if size == 1 else None
                continue
            mapped = _killed(batch.page.keys[start], batch.version, str(death))
        yield mapped
        suspects.passed(mapped.documents)
        start += mapped.documents


def _parse(message: Message) -> Mapped:
    reply = msgspec.convert(message.header, _Reply)
    emitted_keys, *texts = message.parts
    tails, back_references, failures = (text.split(b"\n")[:-1] for text in texts)
    emitted = list(map(add, keys.sort_keys(keys.parse(emitted_keys)), tails))
    return Mapped(reply.done, emitted, back_references, failures, reply.stopped, reply.log)


def _killed(identifier: str, version: str, cause: str) -> Mapped:
    start = b"%b\0%b\0" % (rows.escape_id(identifier), version.encode())
    return Mapped(1, [], [start + rows.FAILED], [start + dumps(cause)], stopped=True)

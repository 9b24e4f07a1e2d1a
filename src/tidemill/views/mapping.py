"""Turning pages of documents into rows, with the workers busy while Python is."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import add

import msgspec

from tidemill.store import Page
from tidemill.store.bridge import Bridge
from tidemill.values.json import dumps
from tidemill.views import keys, rows
from tidemill.views.scripts import Script
from tidemill.workers import Message, WorkerDied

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
class _Task:
    page: Page
    partition: int
    version: str
    reply: Future[Message]
    last_try: bool


def map_pages(
    bridge: Bridge, script: Script, pages: Iterable[tuple[int, Page]], first_batch: int
) -> Iterator[Mapped]:
    """Each page comes with its partition, and is the next batch. Results come in no set order."""
    tasks: deque[_Task] = deque()

    def begin(page: Page, partition: int, version: str, last_try: bool = False) -> None:
        reply = bridge.start(script.call({"partition": partition, "version": version}, page.columns()))
        tasks.append(_Task(page, partition, version, reply, last_try))

    def finish(task: _Task) -> Iterator[Mapped]:
        page = task.page
        try:
            mapped = _parse(task.reply.result())
        except WorkerDied as death:
            # Halve the page until the culprit is alone. It gets one more try, in case it was not to blame.
            if task.last_try:
                yield _killed(page.keys[0], task.version, str(death))
                return
            for half in (page.documents[: len(page) // 2], page.documents[len(page) // 2 :]):
                if half:
                    begin(Page.of(half), task.partition, task.version, last_try=len(page) == 1)
            return
        if mapped.documents < len(page):
            begin(Page.of(page.documents[mapped.documents :]), task.partition, task.version)
        yield mapped

    for batch, (partition, page) in enumerate(pages, first_batch):
        begin(page, partition, rows.version(batch))
        while len(tasks) > PAGES_AHEAD:
            yield from finish(tasks.popleft())
    while tasks:
        yield from finish(tasks.popleft())


def _parse(message: Message) -> Mapped:
    reply = msgspec.convert(message.header, _Reply)
    emitted_keys, *texts = message.parts
    tails, back_references, failures = (text.split(b"\n")[:-1] for text in texts)
    emitted = list(map(add, keys.sort_keys(keys.parse(emitted_keys)), tails))
    return Mapped(reply.done, emitted, back_references, failures, reply.stopped, reply.log)


def _killed(identifier: str, version: str, cause: str) -> Mapped:
    start = b"%b\0%b\0" % (rows.escape_id(identifier), version.encode())
    return Mapped(1, [], [start + rows.FAILED], [start + dumps(cause)], stopped=True)

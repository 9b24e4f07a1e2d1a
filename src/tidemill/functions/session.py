"""The server's side of one batch: answering what its invocations ask while they run."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

import msgspec

from tidemill.documents import subdoc
from tidemill.documents.catalog import Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError
from tidemill.documents.paths import PathError, PathExists, PathNotFound
from tidemill.documents.rules import JSON_FLAGS, check_body
from tidemill.feed import Batch, Changes, Conflict
from tidemill.functions.agenda import Agenda
from tidemill.functions.changes import ChangeEvents
from tidemill.functions.contention import SLOW_SECONDS, Contention
from tidemill.functions.definition import Wiring, covers
from tidemill.functions.effects import Effects
from tidemill.functions.events import Events
from tidemill.functions.ledger import STORED_REPLY_BYTES, Ledger
from tidemill.functions.letters import TIMERS
from tidemill.functions.lifecycle import Function
from tidemill.functions.piping import EarlyPipelines
from tidemill.store import JSON, CollectionGone, Document, Page, Reader
from tidemill.workers import Message

# Keys that a rehearsal asked for are fetched up to this size. The rest are read when they are needed.
PREFETCH_BYTES = 16 << 20
LONGEST_WAIT_SECONDS = 0.5


class Forged(ValueError):
    """A worker asked for what its runtime never would."""


class Caller(Protocol):
    async def call(self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes) -> Message:
        """Answer a `curl()`. The invocation has made the same request `repeat` times before."""


class Position(msgspec.Struct, kw_only=True):
    """Which invocation is asking, and how long it may still take."""

    invocation: int
    seconds: float
    episode: str = ""


class _Spec(msgspec.Struct):
    operation: str
    path: str
    xattr: bool
    create: bool
    value: str = ""


class _SubDocumentRequest(msgspec.Struct):
    key: str
    kind: int
    flags: int
    xattrs: str
    specs: list[_Spec]


def bound(wiring: Wiring, keyspace: Keyspace, *, writing: bool = False) -> bool:
    return any(covers(b.keyspace, keyspace) and (b.writable or not writing) for b in wiring.buckets)


class BatchSession:
    def __init__(
        self,
        database: Database,
        function: Function,
        timers: Agenda,
        caller: Caller,
        events: Events,
        batch: Batch | None,
        contention: Contention | None,
    ) -> None:
        self.effects = Effects()
        if contention is not None:
            contention.watch(self.effects.reads)
        self.abandoned = False
        self._database, self._wiring, self._timers = database, function.definition.wiring, timers
        self._caller, self._events, self._batch = caller, events, batch
        self._contention, self._function = contention, function
        self._earlier_pages = [it.page for it in self.earlier if isinstance(it, Changes)]
        self._calls = Counter[tuple[int, bytes]]()
        self.pipelines = EarlyPipelines(database.pipelines) if database.pipelines else None

    async def answer(self, name: str, message: Message) -> Message:
        match name:
            case "read":
                return await self._read(message)
            case "previous" if isinstance(self._events, ChangeEvents):
                return await _previous(self._events, msgspec.convert(message.header, int))
            case "resolve":
                return self._resolve(message)
            case "pipe":
                return await self._pipe(message)
            case "look_up":
                return _look_up(message)
            case "mutate":
                return _mutate(message)
            case "curl":
                return await self._curl(message)
        raise Forged(f"unknown question {name!r}")

    @property
    def earlier(self) -> list[Batch]:
        """The batches before this one that may not have committed yet."""
        return self._batch.earlier if self._batch else []

    def announce(self, tables: list[int]) -> None:
        """Have later batches wait for this one before they read the tables."""
        if self._batch:
            self._batch.writes = tables

    async def wait_for(self, batches: list[Batch]) -> None:
        """The wait counts toward the invocation's time, so rather than wait long, it is run again later."""
        try:
            async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                for batch in batches:
                    await batch.settled.wait()
        except TimeoutError:
            raise Conflict from None

    async def _read(self, message: Message) -> Message:
        table, keys = (
            msgspec.convert(message.header, int),
            msgspec.json.decode(message.parts[0], type=list[str]),
        )
        if table != TIMERS:
            collection = self._database.catalog.by_id.get(table)
            if collection is None:
                raise CollectionGone("A collection was dropped or flushed while the function read it")
            if not bound(self._wiring, collection.keyspace):
                raise Forged(f"{collection.keyspace} is not bound")
            await self._database.catch_up(collection)
        await self.wait_for([batch for batch in self.earlier if table in batch.writes])

        def read(reader: Reader) -> Message:
            pages, size = [], 0
            if table == TIMERS:
                pending = self._timers.versions(reader, keys).items()
                pages = [Page.of([Document(key, seq, 0, 0, 0, 0, JSON, 0, b"", b"") for key, seq in pending])]
            else:
                for page in reader.fetch(table, keys):
                    pages.append(page)
                    if (size := size + len(page.body_column)) > PREFETCH_BYTES:
                        break
            found = dict.fromkeys(keys, 0) if size <= PREFETCH_BYTES else {}
            for page in pages:
                found.update(zip(page.keys, page.seqs, strict=True))
            if table == TIMERS:
                for key, version in found.items():
                    self.effects.timer_reads.setdefault(key, version)
            else:
                self.effects.reads.note_keys(table, found, reader.heads(table))
            return Message(size <= PREFETCH_BYTES, [column for page in pages for column in page.columns()])

        return await self._database.store.read(read, on_loop=len(keys) == 1)

    async def _pipe(self, message: Message) -> Message:
        table, key = msgspec.convert(message.header, tuple[int, str])
        collection, [body] = self._database.catalog.by_id.get(table), message.parts
        if (
            collection is None
            or self.pipelines is None
            or not bound(self._wiring, collection.keyspace, writing=True)
        ):
            return Message(False)
        check_body(body, JSON)
        result = await self.pipelines.run_early(collection, key, body)
        return Message(False) if result is None else Message(True, [result])

    def _resolve(self, message: Message) -> Message:
        collection = self._database.catalog.collections.get(msgspec.convert(message.header, Keyspace))
        if collection is None or not bound(self._wiring, collection.keyspace):
            return Message({"id": None})
        is_piped = bool(self.piped([collection.id]))
        return Message({"id": collection.id, "piped": is_piped, "max_ttl": collection.max_ttl})

    def max_ttls(self, tables: Iterable[int]) -> list[tuple[int, int]]:
        """For those of the collections that have one."""
        by_id = self._database.catalog.by_id
        return [(it, by_id[it].max_ttl) for it in tables if it in by_id and by_id[it].max_ttl]

    def piped(self, tables: Iterable[int]) -> list[int]:
        """Those of the collections that have pipelines."""
        pipelines, by_id = self._database.pipelines, self._database.catalog.by_id
        return [
            it for it in tables if pipelines is not None and it in by_id and pipelines.apply_to(by_id[it])
        ]

    async def _curl(self, message: Message) -> Message:
        position, (question, body) = msgspec.convert(message.header, Position), message.parts
        call = position.invocation, hashlib.sha256(question + body).digest()
        repeat = self._calls[call]
        self._calls[call] += 1
        if isinstance(self._batch, Changes):
            # With several workers, the requests for two versions of one key could otherwise swap places.
            key = self._events.keys[position.invocation]
            if key in self._earlier_keys:
                await self.wait_for(self.earlier)
                await self._check_record(key)
        if self.abandoned:
            return Message({"error": "The invocation is being run again"})
        event_id = self._events.event_id(position.invocation, position.episode)
        self.effects.requests.add((position.invocation, event_id))
        digest = hashlib.sha256(b"%b %d %b" % (call[1], repeat, event_id.encode())).digest()
        record = self._events.records.get(self._events.keys[position.invocation])
        if record is not None and digest in record.replies:
            return record.replies[digest]
        calling = asyncio.ensure_future(self._caller.call(event_id, repeat, position.seconds, question, body))
        if self._contention is not None and self._contention.held:
            done, _ = await asyncio.wait([calling], timeout=SLOW_SECONDS)
            if not done:
                await self._contention.let_go()
        reply = await calling
        if "error" not in reply.header and sum(map(len, reply.parts)) <= STORED_REPLY_BYTES:
            self.effects.replies.setdefault(position.invocation, {})[digest] = reply
        return reply

    @cached_property
    def _earlier_keys(self) -> set[str]:
        return {key for page in self._earlier_pages for key in page.keys}

    async def _check_record(self, key: str) -> None:
        """A request cannot be taken back, so this cannot wait for the commit: the earlier change may have
        failed, or been dropped after making the same request."""
        events = self._events
        ledger = Ledger(self._database.store, self._function)
        records = await self._database.store.read(lambda it: ledger.records(it, events.table, [key]))
        if records.get(key) != events.records.get(key):
            raise Conflict


async def _previous(events: ChangeEvents, index: int) -> Message:
    if not 0 <= index < len(events):
        raise Forged("no such event was sent")
    events.predecessors.were_asked_for = True
    first, page = await events.predecessors.page_with(index)
    return Message(first, page.columns())


def _look_up(message: Message) -> Message:
    document, specs = _sub_document(message)
    try:
        lookups = [msgspec.convert(msgspec.structs.asdict(spec), subdoc.Lookup) for spec in specs]
        found = subdoc.look_up(document, lookups)
    except (DocumentError, msgspec.ValidationError) as error:
        return Message({"error": str(error)})
    return Message({"found": [None if isinstance(text, PathError) else text.decode() for text in found]})


def _mutate(message: Message) -> Message:
    document, specs = _sub_document(message)
    try:
        operations = msgspec.convert([spec.operation for spec in specs], list[subdoc.ChangeOperation])
        changes = [
            subdoc.Change(operation, spec.path, spec.value.encode(), spec.xattr, spec.create)
            for operation, spec in zip(operations, specs, strict=True)
        ]
        changed = subdoc.mutate(document.key, document, changes).document
    except PathExists:
        return Message({"refused": "field_already_exists"})
    except PathNotFound:
        return Message({"refused": "field_not_found"})
    except (DocumentError, msgspec.ValidationError) as error:
        return Message({"error": str(error)})
    return Message({}, Page.of([changed]).columns())


def _sub_document(message: Message) -> tuple[Document, list[_Spec]]:
    request = msgspec.convert(message.header, _SubDocumentRequest)
    body = message.parts[0] if request.kind == JSON else bytes.fromhex(message.parts[0].decode())
    flags = JSON_FLAGS if request.flags < 0 else request.flags
    return Document(
        request.key, 0, 0, 0, 0, flags, request.kind, 0, request.xattrs.encode(), body
    ), request.specs

"""The server's side of one batch: answering what its invocations ask while they run."""

import asyncio
from typing import Protocol

import msgspec

from tidemill.documents import subdoc
from tidemill.documents.catalog import Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError
from tidemill.documents.paths import PathError, PathExists, PathNotFound
from tidemill.documents.rules import JSON_FLAGS
from tidemill.feed import Batch, Changes, Conflict
from tidemill.functions.agenda import Agenda
from tidemill.functions.definition import Wiring, covers
from tidemill.functions.effects import TIMERS, Effects
from tidemill.functions.events import Events
from tidemill.store import JSON, CollectionGone, Document, Page, Reader
from tidemill.workers import Message

# Keys that a rehearsal asked for are fetched up to this size. The rest are read when they are needed.
PREFETCH_BYTES = 16 << 20
LONGEST_WAIT_SECONDS = 0.5


class Forged(ValueError):
    """A worker asked for what its runtime never would."""


class Caller(Protocol):
    async def call(
        self, event_id: str, ordinal: int, seconds: float, question: bytes, body: bytes
    ) -> Message:
        """Answer a `curl()`: the invocation's first has ordinal 0."""


class Place(msgspec.Struct):
    invocation: int
    seconds: float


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
    xattrs: str | None
    specs: list[_Spec]


def bound(wiring: Wiring, keyspace: Keyspace, *, writing: bool = False) -> bool:
    return any(covers(b.keyspace, keyspace) and (b.writable or not writing) for b in wiring.buckets)


class BatchSession:
    def __init__(
        self,
        database: Database,
        wiring: Wiring,
        timers: Agenda,
        caller: Caller,
        events: Events,
        batch: Batch | None,
    ) -> None:
        self.effects = Effects(handled=1)
        self.abandoned = False
        self._database, self._wiring, self._timers = database, wiring, timers
        self._caller, self._events, self._batch = caller, events, batch
        self._calls: dict[int, int] = {}

    async def answer(self, name: str, message: Message) -> Message:
        match name:
            case "read":
                return await self._read(message)
            case "resolve":
                return self._resolve(message)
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
        await self.wait_for([batch for batch in self.earlier if table in batch.writes])
        seen = self.effects.reads.setdefault(table, {})

        def read(reader: Reader) -> Message:
            pages, size = [], 0
            if table == TIMERS:
                pending = self._timers.versions(reader, keys).items()
                pages = [Page.of([Document(key, seq, 0, 0, 0, 0, JSON, 0, b"", b"") for key, seq in pending])]
            else:
                self.effects.heads.setdefault(table, reader.heads(table))
                for page in reader.fetch(table, keys):
                    pages.append(page)
                    if (size := size + len(page.body_column)) > PREFETCH_BYTES:
                        break
            found = dict.fromkeys(keys, 0) if size <= PREFETCH_BYTES else {}
            for page in pages:
                found.update(zip(page.keys, page.seqs, strict=True))
            # Should a key be read twice, the commit must check the first reading.
            seen.update(found | {key: seen[key] for key in found.keys() & seen.keys()})
            return Message(size <= PREFETCH_BYTES, [column for page in pages for column in page.columns()])

        return await self._database.store.read(read, on_loop=len(keys) == 1)

    def _resolve(self, message: Message) -> Message:
        collection = self._database.catalog.collections.get(msgspec.convert(message.header, Keyspace))
        return Message(collection.id if collection and bound(self._wiring, collection.keyspace) else None)

    async def _curl(self, message: Message) -> Message:
        if self.abandoned:
            return Message({"error": "The invocation is being run again"})
        place = msgspec.convert(message.header, Place)
        ordinal = self._calls[place.invocation] = self._calls.get(place.invocation, -1) + 1
        if isinstance(self._batch, Changes):
            # With several workers, the requests for two versions of one key could otherwise swap places.
            key = self._batch.page.keys[place.invocation]
            await self.wait_for([b for b in self.earlier if isinstance(b, Changes) and key in b.page.keys])
        question, body = message.parts
        return await self._caller.call(
            self._events.event_id(place.invocation), ordinal, place.seconds, question, body
        )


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
        request.key, 0, 0, 0, 0, flags, request.kind, 0, (request.xattrs or "").encode(), body
    ), request.specs

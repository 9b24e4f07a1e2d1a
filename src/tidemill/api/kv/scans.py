"""Range scans and sampling scans.

A scan is a place in the order of keys, not a snapshot. It meets each document that stays put exactly once,
and holds nothing in the store while its client thinks.
"""

import random
import secrets
import struct
import sys
from bisect import bisect_left
from collections import deque
from typing import Annotated

import msgspec

from tidemill.api.kv.codes import Refusal, Status
from tidemill.api.kv.packets import JSON_DATATYPE, Request, leb128, response
from tidemill.api.kv.session import KvSession
from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import Invalid
from tidemill.documents.metadata import HISTORY_UUID
from tidemill.store import JSON, Document, Parts, Reader, after_prefix
from tidemill.values.json import fault_in

MAX_OPEN_SCANS = 128  # on one connection
IDLE_SECONDS = 180  # after which a scan may have to make room for another
MAX_BOUND_BYTES = 512
MAX_CREATE_BYTES = 1 << 14
RESPONSE_BYTES = 1 << 20
PAGE_DOCUMENTS = 1000

_CONTINUE = struct.Struct(">16sIII")  # scan id; limits on items, time and bytes
_ITEM = struct.Struct(">IIQQB")
_SURROGATES = range(0xD800, 0xE000)
_Bound = Annotated[bytes, msgspec.Meta(max_length=MAX_BOUND_BYTES)]


class _Range(msgspec.Struct):
    start: _Bound = b""
    excl_start: _Bound | None = None
    end: _Bound = b"\xff"
    excl_end: _Bound | None = None


class _Sampling(msgspec.Struct):
    samples: Annotated[int, msgspec.Meta(gt=0)]
    seed: int = 0


class _Requirements(msgspec.Struct):
    """Also names a seqno to wait for, but a scan sees every acknowledged write anyway."""

    vb_uuid: str


class _Create(msgspec.Struct):
    collection: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{1,8}$")] = "0"
    key_only: bool = False
    range: _Range = msgspec.field(default_factory=_Range)
    sampling: _Sampling | None = None
    snapshot_requirements: _Requirements | None = None


def first_key_from(bound: bytes) -> str | None:
    """The least text without U+0000 whose UTF-8 is not below the bound, or None if there is none."""
    try:
        text = bound.decode()
    except UnicodeDecodeError as error:
        text = bound[: error.start].decode()
    text = text.partition("\0")[0]
    if not (rest := bound[len(text.encode()) :]):
        return text
    code = bisect_left(
        range(sys.maxunicode + 1), rest, lo=1, key=lambda n: chr(n).encode(errors="surrogatepass")
    )
    if code <= sys.maxunicode:
        return text + chr(_SURROGATES.stop if code in _SURROGATES else code)
    return first_key_from(after_prefix(text.encode())) if text else None


class _Scan:
    def __init__(self, database: Database, collection: Collection, create: _Create) -> None:
        self._database, self._collection = database, collection
        self.number, self.key_only = int(create.collection, 16), create.key_only
        self.used = database.clock.now()
        self.waiting: deque[Document] = deque()
        bounds = create.range
        self._start = first_key_from(bounds.start if bounds.excl_start is None else bounds.excl_start + b"\0")
        self._stop = first_key_from(bounds.end + b"\0" if bounds.excl_end is None else bounds.excl_end)

    async def has_more(self) -> bool:
        if not self.waiting:
            self.waiting.extend(await self._next())
        return bool(self.waiting)

    async def _next(self) -> list[Document]:
        return await self._page(bodies=not self.key_only)

    async def _page(self, *, bodies: bool) -> list[Document]:
        if (start := self._start) is None:
            return []
        now = self._database.clock.now()
        page = await self._database.store.read(
            lambda reader: reader.key_range(
                self._collection.id, now, start, self._stop, PAGE_DOCUMENTS, Parts(bodies=bodies)
            )
        )
        self._start = page.keys[-1] + "\x01" if page else None
        return page.documents if page else []


class _Sample(_Scan):
    """Selection sampling: each key in turn is taken with the chance of those wanted among those left."""

    def __init__(self, database: Database, collection: Collection, create: _Create, size: int) -> None:
        super().__init__(database, collection, create)
        assert create.sampling is not None
        self._wanted, self._left = create.sampling.samples, size
        self._random = random.Random(create.sampling.seed)
        self._chosen: list[str] = []

    async def _next(self) -> list[Document]:
        while True:
            while not self._chosen and self._wanted and (page := await self._page(bodies=False)):
                for document in page:
                    if self._random.random() * max(self._left, 1) < self._wanted:
                        self._chosen.append(document.key)
                        self._wanted -= 1
                    self._left -= 1
            if not self._chosen:
                return []
            found = await self._database.store.read(self._some_chosen)
            keys, now = {document.key for document in found}, self._database.clock.now()
            self._chosen = [key for key in self._chosen if key not in keys] if found else []
            if live := [document for document in found if document.is_live(now)]:
                return live

    def _some_chosen(self, reader: Reader) -> list[Document]:
        """One page of them, which bounds the bytes that an open scan holds."""
        page = next(filter(None, reader.fetch(self._collection.id, self._chosen)), None)
        return page.documents if page else []


class Scans:
    """The scans that one connection has open."""

    def __init__(self, session: KvSession) -> None:
        self._session = session
        self._open: dict[bytes, _Scan] = {}

    async def create(self, request: Request) -> bytes:
        create = _parse(request.value)
        database = self._session.database
        collection = self._session.collection(int(create.collection, 16), "read")
        if create.snapshot_requirements and create.snapshot_requirements.vb_uuid != str(HISTORY_UUID):
            raise Refusal(Status.OTHER_HISTORY, "The mutation token is not from this server")
        await database.catch_up(collection)
        now = database.clock.now()
        self._make_room(now)
        if create.sampling is None:
            scan = _Scan(database, collection, create)
        else:
            size = await database.store.read(lambda reader: reader.count(collection.id, now))
            scan = _Sample(database, collection, create, size)
        if not await scan.has_more():
            raise Refusal(Status.NOT_FOUND, "The range has no documents")
        scan_id = secrets.token_bytes(16)
        self._open[scan_id] = scan
        return response(request, scan_id)

    async def resume(self, request: Request) -> bytes:
        scan_id, item_limit, _, byte_limit = request.fields(_CONTINUE)
        scan = self._take(scan_id)
        self._session.collection(scan.number, "read")
        items: list[bytes] = []
        room = min(byte_limit or RESPONSE_BYTES, RESPONSE_BYTES)
        while scan.waiting and room > 0 and not 0 < item_limit <= len(items):
            items.append(_item(scan.waiting.popleft(), scan.key_only))
            room -= len(items[-1])
        if more := await scan.has_more():
            self._open[scan_id], scan.used = scan, self._session.database.clock.now()
        status = Status.SCAN_MORE if more else Status.SCAN_COMPLETE
        return response(request, b"".join(items), (not scan.key_only).to_bytes(4), status=status)

    async def cancel(self, request: Request) -> bytes:
        self._take(request.extras)
        return response(request)

    def close(self) -> None:
        self._open.clear()

    def _take(self, scan_id: bytes) -> _Scan:
        if scan_id not in self._open:
            raise Refusal(Status.NOT_FOUND, "This connection has no such scan")
        return self._open.pop(scan_id)

    def _make_room(self, now: float) -> None:
        if len(self._open) >= MAX_OPEN_SCANS:
            self._open = {key: scan for key, scan in self._open.items() if scan.used > now - IDLE_SECONDS}
        if len(self._open) >= MAX_OPEN_SCANS:
            raise Refusal(Status.BUSY, f"A connection may have {MAX_OPEN_SCANS} scans open")


def _parse(text: bytes) -> _Create:
    if len(text) > MAX_CREATE_BYTES:
        raise Invalid(f"A scan's description may have {MAX_CREATE_BYTES:,} bytes")
    try:
        return msgspec.json.decode(text, type=_Create)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"The scan's description is not valid: {fault_in(error)}") from None


def _item(document: Document, key_only: bool) -> bytes:
    key = document.key.encode()
    if key_only:
        return leb128(len(key)) + key
    datatype = JSON_DATATYPE if document.kind == JSON else 0
    metadata = _ITEM.pack(document.flags, document.expiry, document.seq, document.cas, datatype)
    return b"".join([metadata, leb128(len(key)), key, leb128(len(document.body)), document.body])

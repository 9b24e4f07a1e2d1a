"""A handler's reads and writes of documents by key, as requests carry them."""

from collections.abc import AsyncIterator, Container
from dataclasses import replace
from functools import partial

import msgspec
from msgspec import Raw

from tidemill.auth.access import Principal
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.rules import BINARY_FLAGS, absolute_expiry, json_writes
from tidemill.documents.transaction import DocumentTransaction
from tidemill.store import BINARY, DELETED, JSON, Document, Parts, Reader, Writes

MAX_READ_BYTES = 64 << 20


class WriteSet(msgspec.Struct, forbid_unknown_fields=True):
    keyspace: str
    put: dict[str, Raw] = {}
    put_base64: dict[str, bytes] = {}
    delete: list[str] = []
    expiry: dict[str, int] = {}
    write_backs: set[str] = set()


class ReadSet(msgspec.Struct, forbid_unknown_fields=True):
    keyspace: str
    ids: list[str]


async def writes_of(
    database: Database, caller: Principal, documents: DocumentTransaction, sets: list[WriteSet]
) -> AsyncIterator[tuple[Collection, Writes]]:
    now = database.clock.now()
    for each in sets:
        keyspace = Keyspace.parse(each.keyspace)
        caller.require("write", *keyspace)
        collection = database.catalog.collection(keyspace)
        texts = json_writes(list(each.put), list(map(bytes, each.put.values())))
        binaries = _of_kind(list(each.put_base64), list(each.put_base64.values()), BINARY, BINARY_FLAGS)
        for writes in filter(None, (texts, binaries)):
            if each.expiry:
                writes.expiries = [absolute_expiry(each.expiry.get(key, 0), now) for key in writes.keys]
            if keys := [key for key in writes.keys if key in each.write_backs]:
                stored = await database.store.read(partial(_metadata, collection, keys))
                current = stored | documents.pending.get(collection.id, {})
                _inherit(writes, {key: current[key] for key in keys if key in current}, each.expiry, now)
            yield collection, writes
        if each.delete:
            deletions = _of_kind(each.delete, [b""] * len(each.delete), DELETED, 0)
            yield collection, replace(deletions, xattrs=[b""] * len(deletions))


def _metadata(collection: Collection, keys: list[str], reader: Reader) -> dict[str, Document]:
    """Not a read of the transaction's, as the commit checks a write-back against its change."""
    pages = reader.fetch(collection.id, keys, Parts(bodies=False))
    return {document.key: document for page in pages for document in page.documents}


def _inherit(writes: Writes, current: dict[str, Document], named_expiry: Container[str], now: float) -> None:
    """Give write-backs the expiry, flags and xattrs that they do not name."""
    expiries, flags, xattrs = list(writes.expiries), list(writes.flags), list(writes.xattrs)
    for index, key in enumerate(writes.keys):
        if (old := current.get(key)) and old.is_live(now):
            xattrs[index] = old.xattrs
            if key not in named_expiry:
                expiries[index] = old.expiry
            if old.kind == writes.kinds[index]:
                flags[index] = old.flags
    writes.expiries, writes.flags, writes.xattrs = expiries, flags, xattrs


def _of_kind(keys: list[str], bodies: list[bytes], kind: int, flags: int) -> Writes:
    return replace(json_writes(keys, bodies), kinds=[kind] * len(keys), flags=[flags] * len(keys))


async def read_documents(
    database: Database, caller: Principal, documents: DocumentTransaction, wanted: ReadSet
) -> dict[str, object]:
    keyspace = Keyspace.parse(wanted.keyspace)
    caller.require("read", *keyspace)
    collection, keys = database.catalog.collection(keyspace), list(dict.fromkeys(wanted.ids))
    found = (await documents.get(collection, keys, max_bytes=MAX_READ_BYTES)).values()
    return {
        "documents": {it.key: Raw(it.body) for it in found if it.kind == JSON},
        "documents_base64": {it.key: it.body for it in found if it.kind == BINARY},
    }

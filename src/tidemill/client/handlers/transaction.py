"""The `tx` that a handler is given. One serves all the invocations that commit together.

Writes wait here and leave with the commit, so a handler that only writes makes no request of its own. The
first read begins a transaction on the server. A query must see the writes, so they are sent ahead of it, and
a savepoint then stands in for undoing them here.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Raw

from tidemill.client.changes import Change, is_passing
from tidemill.client.encoding import encode
from tidemill.client.errors import ClientError
from tidemill.client.transactions import statement_request
from tidemill.documents.errors import Invalid
from tidemill.documents.keyspace import Keyspace
from tidemill.values.digits import DigitReader, Spellings, as_read

if TYPE_CHECKING:
    from tidemill.client.http import Client

READ_KEYS_AT_ONCE = 10_000
# The query service's codes for a transaction that is gone or finds no room, and for one too slow or large.
_LOST_CODES, _SPENT_CODES = {17004, 17013}, {17010, 17016}


Body = Raw | bytes | None  # JSON, binary, or no document


class _Found(msgspec.Struct):
    documents: dict[str, Raw]
    documents_base64: dict[str, bytes]


class _Version(NamedTuple):
    body: Body
    expiry: int | None = None
    is_write_back: bool = False


Versions = dict[tuple[str, str], _Version]  # by keyspace and key


@lru_cache(1024)
def full_name(keyspace: str) -> str:
    try:
        return str(Keyspace.parse(keyspace))
    except Invalid as error:
        raise ClientError(str(error)) from None


class HandlerTransaction:
    """Its writes take effect together with the handling of the change, exactly once, or not at all."""

    def __init__(self, client: "Client", seconds: float) -> None:
        self._client, self._seconds = client, seconds
        self._txid: str | None = None
        self._lost: ClientError | None = None
        self._known: Versions = {}  # as the server's transaction has them
        self._earlier: Versions = {}  # unsent writes of the invocations that have succeeded
        self._own: Versions = {}  # and of this one
        self._written_earlier: set[tuple[str, str]] = set()
        self._sent: set[tuple[str, str]] = set()
        self._read: set[tuple[str, str]] = set()
        self._has_savepoint = False
        self._changed: set[tuple[str, str]] = set()  # the documents that this invocation is about
        self._spellings: Spellings = {}
        self._value_reader = DigitReader(marks_zeros=True)
        self._change_reader = DigitReader(Change, marks_zeros=True)

    def put(self, keyspace: str, key: str, value: Any, *, expiry: int | None = None) -> None:
        """Store bytes as they are, and any other value as JSON.

        `expiry` is in seconds from now up to 30 days, and Unix time above that. A write to the document
        that changed keeps its flags and xattrs, and its expiry unless one is given.
        """
        name = full_name(keyspace), _text(key)
        if isinstance(value, bytes):
            body: Body = value
        else:
            body = Raw(encode(as_read(value, self._spellings) if self._spellings else value))
        is_write_back = name in self._changed
        if is_write_back and (unsent := self._own.get(name) or self._earlier.get(name)):
            is_write_back = unsent.is_write_back
            expiry = unsent.expiry if expiry is None else expiry
        self._own[name] = _Version(body, expiry, is_write_back)

    def delete(self, keyspace: str, key: str) -> None:
        """Does nothing if there is no such document."""
        self._own[full_name(keyspace), _text(key)] = _Version(None)

    def get(self, keyspace: str, key: str) -> Any:
        """The document's value (bytes if it is not JSON), or None if there is no such document."""
        return self.get_many(keyspace, [key]).get(key)

    def get_many(self, keyspace: str, keys: Iterable[str]) -> dict[str, Any]:
        """Those that exist, by key. It takes one request where `get` would take one for each."""
        name, layers = full_name(keyspace), (self._own, self._earlier, self._known)
        wanted = [(name, key) for key in dict.fromkeys(map(_text, keys))]
        unknown = [key for _, key in wanted if not any((name, key) in layer for layer in layers)]
        for start in range(0, len(unknown), READ_KEYS_AT_ONCE):
            self._fetch(name, unknown[start : start + READ_KEYS_AT_ONCE])
        self._read.update(it for it in wanted if it not in self._own)
        bodies = {it[1]: next(layer[it] for layer in layers if it in layer).body for it in wanted}
        return {
            key: self._value_reader.loads(bytes(it), self._spellings) if isinstance(it, Raw) else it
            for key, it in bodies.items()
            if it is not None
        }

    def query(self, statement: str, /, *positional: Any, **named: Any) -> list[Any]:
        """The rows of a SQL++ statement. The arguments are its `$1`, `$2`… and its `$name`s."""
        if not self._has_savepoint:
            self._send_earlier()
            self._statement({"statement": "SAVEPOINT invocation"})
            self._has_savepoint = True
        self._send(self._own)
        self._sent.update(self._own)
        self._own, self._known = {}, {}
        return self._statement(statement_request(statement, positional, named))

    def _fetch(self, keyspace: str, keys: list[str]) -> None:
        found = msgspec.json.decode(self._step({"read": {"keyspace": keyspace, "ids": keys}}), type=_Found)
        bodies: dict[str, Body] = dict.fromkeys(keys) | found.documents | found.documents_base64
        self._known.update({(keyspace, key): _Version(body) for key, body in bodies.items()})

    def _send_earlier(self) -> None:
        try:
            self._send(self._earlier)
        except ClientError as error:
            self._lost = error  # It is not this invocation's fault.
            raise
        self._earlier, self._known = {}, {}

    def _send(self, versions: Versions) -> None:
        if versions:
            self._step({"writes": _write_sets(versions)})

    def _step(self, request: dict[str, Any]) -> bytes:
        path = f"/tidemill/transactions/{self._begun()}/documents"
        with self._watching(), self._client.stream("POST", path, content=encode(request)) as reply:
            return reply.read()

    def _statement(self, request: dict[str, Any]) -> list[Any]:
        txid = self._begun()
        with self._watching():
            return self._client.rows(request | {"txid": txid})

    def _begun(self) -> str:
        if self._txid is None:
            with self._watching():
                [begun] = self._client.rows({"statement": "BEGIN WORK", "txtimeout": f"{self._seconds:.3f}s"})
            self._txid = str(begun["txid"])
        return self._txid

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Notes a failure that ends the whole transaction, since the handler might catch it and go on."""
        try:
            yield
        except ClientError as error:
            errors = error.body.get("errors") if isinstance(error.body, dict) else None
            if isinstance(errors, list):  # from the query service
                codes = {it.get("code") for it in errors}
                is_lost, is_spent = (
                    error.status == 503 or bool(codes & _LOST_CODES),
                    bool(codes & _SPENT_CODES),
                )
            else:
                is_lost, is_spent = is_passing(error) or error.status in (401, 409), error.status == 413
            if (is_lost or is_spent) and self._lost is None:
                self._lost = ClientError(str(error), 409 if is_lost else 400)
            raise


class BatchTransaction(HandlerTransaction):
    """The same, with what only the one who calls the handler does."""

    def decode(self, change: Raw) -> Change:
        """Notes the digits of its numbers, for those that the handler writes unchanged."""
        decoded: Change = self._change_reader.loads(bytes(change), self._spellings)
        return decoded

    def begin_invocation(self, keyspace: str, changes: Iterable[Change]) -> None:
        self._changed = {(keyspace, change.id) for change in changes}

    def would_overwrite(self, keyspace: str, changes: Iterable[Change]) -> bool:
        """Whether this invocation wrote, without reading it, a document that is newer than its change."""
        for change in changes:
            name = keyspace, change.id
            is_blind = (name in self._own or name in self._sent) and name not in self._read
            if is_blind and (change.superseded or name in self._written_earlier):
                return True
        return False

    def keep(self) -> None:
        """End an invocation that succeeded."""
        if self._lost:
            raise self._lost
        self._earlier.update(self._own)
        self._written_earlier.update(self._own, self._sent)
        self._next_invocation()

    def undo(self) -> None:
        if self._lost:
            raise self._lost
        if self._has_savepoint:
            self._statement({"statement": "ROLLBACK TO SAVEPOINT invocation"})
            self._known = {}
        self._next_invocation()

    def commit_fields(self) -> dict[str, Any]:
        return {"writes": _write_sets(self._earlier), "txid": self._txid}

    def abandon(self) -> None:
        if self._txid is not None:
            with suppress(ClientError):  # Should the server not hear of it, the transaction times out.
                self._statement({"statement": "ROLLBACK"})

    def _next_invocation(self) -> None:
        self._own, self._sent, self._read, self._has_savepoint = {}, set(), set(), False


def _text(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A key must be a str, and {key!r} is not")
    return key


def _write_sets(versions: Versions) -> list[dict[str, Any]]:
    sets: dict[str, dict[str, Any]] = {}
    for (keyspace, key), (body, expiry, is_write_back) in versions.items():
        if keyspace not in sets:
            sets[keyspace] = {"keyspace": keyspace, "put": {}, "put_base64": {}, "delete": [], "expiry": {}}
        writes = sets[keyspace]
        if body is None:
            writes["delete"].append(key)
        else:
            writes["put" if isinstance(body, Raw) else "put_base64"][key] = body
        if expiry is not None:
            writes["expiry"][key] = expiry
        if is_write_back:
            writes.setdefault("write_backs", []).append(key)
    return list(sets.values())

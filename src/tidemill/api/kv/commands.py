"""The requests that run one at a time: the handshake, questions about the cluster, locks and scans."""

import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from tidemill.api import topology
from tidemill.api.kv import scram
from tidemill.api.kv.codes import Feature, Op, Refusal, Status
from tidemill.api.kv.packets import Request, refusal, response
from tidemill.api.kv.scans import Scans
from tidemill.api.kv.session import KvSession
from tidemill.auth.access import Unauthenticated
from tidemill.documents.catalog import DEFAULT, Keyspace
from tidemill.documents.errors import CasMismatch, Invalid, KeyspaceNotFound
from tidemill.documents.metadata import HISTORY_UUID

_PLAIN = b"PLAIN"
_FEATURES = frozenset(Feature)
_SECONDS = struct.Struct(">I")
_COLLECTION_ID = struct.Struct(">QI")
_OBSERVED = struct.Struct(">BHQQQ")  # format, vbucket, history, seqno on disk, latest seqno


class _Agent(msgspec.Struct):
    i: str  # CLIENT/CONNECTION


class Commands:
    def __init__(self, session: KvSession) -> None:
        self._session, self._database, self._catalog = session, session.database, session.database.catalog
        self._exchange: scram.Exchange | None = None
        self._scans = scans = Scans(session)
        self._handlers: dict[int, Callable[[Request], Awaitable[bytes]]] = {
            Op.HELLO: self._hello,
            Op.NOOP: self._noop,
            Op.GET_ERROR_MAP: self._error_map,
            Op.LIST_MECHANISMS: self._list_mechanisms,
            Op.AUTHENTICATE: self._authenticate,
            Op.AUTHENTICATE_STEP: self._authenticate,
            Op.SELECT_BUCKET: self._select_bucket,
            Op.GET_CONFIG: self._config,
            Op.GET_MANIFEST: self._manifest,
            Op.GET_COLLECTION_ID: self._collection_id,
            Op.OBSERVE_SEQNO: self._observe,
            Op.GET_AND_LOCK: self._lock,
            Op.UNLOCK: self._unlock,
            Op.SCAN_CREATE: scans.create,
            Op.SCAN_CONTINUE: scans.resume,
            Op.SCAN_CANCEL: scans.cancel,
        }

    def close(self) -> None:
        """Its handlers hold it in a cycle, which should not keep the documents of unfinished scans."""
        self._scans.close()

    async def run(self, request: Request) -> bytes:
        try:
            if request.opcode not in self._handlers:
                raise Refusal(Status.UNKNOWN_COMMAND, f"Opcode 0x{request.opcode:02x} is not supported")
            return await self._handlers[request.opcode](request)
        except Exception as error:
            return refusal(request, error, self._session.json_datatype)

    async def _hello(self, request: Request) -> bytes:
        if len(request.value) % 2:
            raise Invalid("HELLO takes a list of two-byte features")
        asked = dict.fromkeys(code for (code,) in struct.iter_unpack(">H", request.value))
        granted = [code for code in asked if code in _FEATURES]
        self._session.agree(granted)
        with suppress(msgspec.DecodeError):  # The key may also be just a name.
            client, _, _connection = msgspec.json.decode(request.key, type=_Agent).i.partition("/")
            self._session.client_id = client
        return response(request, b"".join(code.to_bytes(2) for code in granted))

    async def _noop(self, request: Request) -> bytes:
        return response(request)

    async def _error_map(self, request: Request) -> bytes:
        # The map explains statuses that a client does not know, and SDKs know all of ours.
        version = 1 if request.value == b"\x00\x01" else 2
        return self._session.json_response(request, {"version": version, "revision": 1, "errors": {}})

    async def _list_mechanisms(self, request: Request) -> bytes:
        return response(request, b" ".join([*scram.MECHANISMS, _PLAIN]))

    async def _authenticate(self, request: Request) -> bytes:
        session = self._session
        exchange, self._exchange, session.user = self._exchange, None, None
        try:
            if request.opcode == Op.AUTHENTICATE_STEP and exchange is not None:
                signature = await exchange.finish(request.value, session.client_address)
                session.admit(exchange.name)
                return response(request, signature)
            if request.opcode == Op.AUTHENTICATE and request.key in scram.MECHANISMS:
                self._exchange = scram.Exchange(session.users, scram.MECHANISMS[request.key], request.value)
                return response(request, self._exchange.challenge, status=Status.AUTH_CONTINUE)
            if request.key == _PLAIN and request.value.count(0) == 2:
                _, name, password = request.value.decode().split("\0")
                await session.users.log_in(name, password, session.client_address)
                session.admit(name)
                return response(request)
            raise Unauthenticated("The login is malformed, or its mechanism is not supported")
        except (Unauthenticated, UnicodeError) as error:
            raise Refusal(Status.AUTH_FAILED, str(error)) from None

    async def _select_bucket(self, request: Request) -> bytes:
        name = request.key.decode()
        if not self._session.principal().sees(name) or name not in self._catalog.buckets:
            raise Refusal(Status.NO_ACCESS, "There is no such bucket, or the user may not read it")
        session = self._session
        session.attempts = await session.clients.attempts_of(session.principal().identity, session.client_id)
        session.attempts.note_connection(name)
        session.bucket_name = name
        return response(request)

    async def _config(self, request: Request) -> bytes:
        session = self._session
        session.principal()
        if session.bucket_name is None:
            config = topology.cluster_config(self._catalog, session.services)
        else:
            config = topology.bucket_config(self._catalog, session.services, session.bucket())
        return session.json_response(request, config)

    async def _manifest(self, request: Request) -> bytes:
        return self._session.json_response(request, topology.manifest(self._session.bucket()))

    async def _collection_id(self, request: Request) -> bytes:
        bucket = self._session.bucket()
        scope, dot, name = (request.value or request.key).decode().partition(".")
        if not dot:
            raise Invalid("A collection is named as SCOPE.COLLECTION")
        try:
            keyspace = Keyspace(bucket.name, scope or DEFAULT, name or DEFAULT)
            self._session.principal().require_sight(*keyspace)
            collection = self._catalog.collection(keyspace)
        except KeyspaceNotFound as missing:
            status = Status.UNKNOWN_SCOPE if missing.level == "Scope" else Status.UNKNOWN_COLLECTION
            raise Refusal(status, str(missing)) from None
        number = topology.collection_number(collection.keyspace.collection, collection.uid)
        return response(request, extras=_COLLECTION_ID.pack(bucket.manifest_uid, number))

    async def _observe(self, request: Request) -> bytes:
        """Whatever has a seqno is on disk."""
        scopes = self._session.bucket().scopes.values()
        ids = [record.id for scope in scopes for record in scope.collections.values()]
        seqno = await self._database.store.read(
            lambda reader: max((max(reader.heads(collection)) for collection in ids), default=0)
        )
        return response(request, _OBSERVED.pack(0, 0, HISTORY_UUID, seqno, seqno))

    async def _lock(self, request: Request) -> bytes:
        number, key = self._session.address(request)
        collection = self._session.collection(number, "write")
        [seconds] = request.fields(_SECONDS)
        return self._session.document_response(request, await self._database.lock(collection, key, seconds))

    async def _unlock(self, request: Request) -> bytes:
        number, key = self._session.address(request)
        try:
            await self._database.unlock(self._session.collection(number, "write"), key, request.cas)
        except CasMismatch as mismatch:
            raise Refusal(Status.LOCKED, str(mismatch)) from None
        return response(request)

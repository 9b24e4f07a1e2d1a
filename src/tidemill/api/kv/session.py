"""What a connection has settled so far: its features, its user and its bucket."""

import secrets
import struct
from collections.abc import Mapping

from tidemill.api.kv.attempts import Attempts, Clients
from tidemill.api.kv.codes import Feature, Refusal, Status
from tidemill.api.kv.packets import JSON_DATATYPE, Request, response, split_leb128
from tidemill.api.topology import visible_part
from tidemill.auth.access import Action, Principal, Unauthenticated
from tidemill.auth.users import Users
from tidemill.documents.catalog import Bucket, Collection, Keyspace
from tidemill.documents.metadata import HISTORY_UUID
from tidemill.documents.rules import check_key
from tidemill.store import JSON, Document
from tidemill.values.json import Json, dumps

_token = struct.Struct(">QQ").pack


class KvSession:
    def __init__(self, users: Users, clients: Clients, services: Mapping[str, int]) -> None:
        self.users, self.clients, self.services = users, clients, services
        self.database = clients.transactions.database
        self.client_address = ""
        self.user: str | None = None
        self._user_uid: str | None = None
        self.bucket_name: str | None = None
        self.client_id = secrets.token_hex(8)  # until HELLO gives the one that a client's connections share
        self.attempts: Attempts | None = None  # once a bucket is selected
        self.agree([])

    def agree(self, features: list[int]) -> None:
        self.json_datatype = JSON_DATATYPE if Feature.JSON in features else 0
        self._prefixed_keys = Feature.COLLECTIONS in features
        self._tokens = Feature.MUTATION_TOKENS in features

    def admit(self, name: str) -> None:
        user = self.users.registry.get(name)
        self.user, self._user_uid = name, user.uid if user else None
        self.attempts = None

    def principal(self) -> Principal:
        """The user's rights as they are now, not as they were at login."""
        if self.user is None:
            raise Unauthenticated("This request needs a login")
        return self.users.principal(self.user, self._user_uid)

    def bucket(self) -> Bucket:
        """The part of the selected bucket that the user has a role on."""
        return visible_part(self._selected(self.principal()), self.principal())

    def _selected(self, principal: Principal) -> Bucket:
        bucket = self.database.catalog.buckets.get(self.bucket_name or "")
        if bucket is None:
            raise Refusal(Status.NO_BUCKET, "No bucket is selected, or it has been dropped")
        principal.require_sight(bucket.name)
        return bucket

    def collection(self, number: int, action: Action) -> Collection:
        principal = self.principal()
        catalog, bucket = self.database.catalog, self._selected(principal)
        found = catalog.by_uid.get(number) if number else catalog.collections.get(Keyspace(bucket.name))
        if found is None or found.keyspace.bucket != bucket.name:
            raise Refusal(Status.UNKNOWN_COLLECTION, f"The bucket has no collection number {number}")
        principal.require(action, *found.keyspace)
        return found

    def address(self, request: Request) -> tuple[int, str]:
        """The collection's number and the document's key."""
        number, name = split_leb128(request.key) if self._prefixed_keys else (0, request.key)
        key = name.decode()
        check_key(key)
        return number, key

    def json_response(self, request: Request, value: Json) -> bytes:
        return response(request, dumps(value), datatype=self.json_datatype)

    def document_response(self, request: Request, document: Document) -> bytes:
        datatype = self.json_datatype if document.kind == JSON else 0
        return response(request, document.body, document.flags.to_bytes(4), document.cas, datatype)

    def mutation_response(self, request: Request, document: Document | None, value: bytes = b"") -> bytes:
        """There is no document if the collection's pipeline dropped it."""
        seq, cas = (0, 0) if document is None else (document.seq, document.cas)
        return response(request, value, _token(HISTORY_UUID, seq) if self._tokens else b"", cas)

    def cas_response(self, request: Request, cas: int) -> bytes:
        """For a mutation that stored nothing. Reads are always current, so any token will do."""
        return response(request, b"", _token(HISTORY_UUID, 0) if self._tokens else b"", cas)

"""What is asked of one document, and what came of it."""

from typing import Final, Literal, TypeAlias

import msgspec

from tidemill.documents.rules import MAX_ELASTIC_KEY_BYTES
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.refusals import invalid_request

Action: TypeAlias = Literal["index", "create", "update", "delete"]
Requirement: TypeAlias = Literal["alias", "data_stream"]  # what the index's name must be

PRIMARY_TERM: Final = 1
ONE_SHARD: Final = msgspec.Raw(b'{"total":1,"successful":1,"failed":0}')
NO_SHARD: Final = msgspec.Raw(b'{"total":0,"successful":0,"failed":0}')
DROPPED_VERSION: Final = -3
MAX_VERSION: Final = 9_200_000_000_000_000_000  # leaves room to count on in 64 bits


class Condition(msgspec.Struct, frozen=True, array_like=True):
    """What must be true of the stored document."""

    if_seq_no: int | None = None
    if_primary_term: int | None = None
    version: int | None = None
    version_type: str | None = None


class Write(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`body` is the document as JSON text, or for an update the request. An id of None is generated."""

    action: Action
    index: str
    id: str | None
    body: bytes = b""
    pipeline: str | None = None
    routing: str | None = None
    condition: Condition | None = None
    amends: bool = False  # it changes the stored document, whose expiry, flags and extended attributes stay
    requires: Requirement | None = None
    dynamic_templates: dict[str, str] | None = None  # by field

    def validate(self) -> None:
        if self.id is None:
            if self.action in ("update", "delete"):
                raise invalid_request("id is missing")
        elif len(self.id) > MAX_ELASTIC_KEY_BYTES // 4 and len(self.id.encode()) > MAX_ELASTIC_KEY_BYTES:
            raise invalid_request(
                f"id [{self.id[:50]}...] must be no longer than {MAX_ELASTIC_KEY_BYTES} bytes"
            )
        if self.condition is not None and (fault := self._fault_in(self.condition)):
            raise invalid_request(fault)

    def _fault_in(self, condition: Condition) -> str | None:
        external = condition.version_type not in (None, "internal")
        if external and condition.version_type not in ("external", "external_gt", "external_gte"):
            raise IllegalArgumentError(f"No version type match [{condition.version_type}]")
        if (condition.if_seq_no is None) != (condition.if_primary_term is None):
            return "if_seq_no and if_primary_term must be given together"
        if condition.version is not None and not external:
            return "internal versioning cannot control concurrency: use if_seq_no and if_primary_term instead"
        if external and condition.version is None:
            return f"version type [{condition.version_type}] needs a version"
        if not all(0 <= (n or 0) <= MAX_VERSION for n in msgspec.structs.astuple(condition)[:3]):
            return f"version, if_seq_no and if_primary_term must be from 0 to {MAX_VERSION}"
        if external and condition.if_seq_no is not None:
            return "if_seq_no cannot be used with versioning"
        if external and self.action in ("create", "update"):
            return f"{self.action} operations only support internal versioning"
        if external or condition.if_seq_no is not None:
            if self.id is None:
                return "an id must be provided with a version or if_seq_no"
            if self.action == "create":
                return "create operations do not support if_seq_no: use index instead"
        return None


class Written(
    msgspec.Struct,
    gc=False,
    omit_defaults=True,
    rename={name: f"_{name}" for name in ("index", "id", "version", "shards", "seq_no", "primary_term")},
):
    """Encodes as an item of a bulk reply."""

    index: str
    id: str
    version: int
    result: str  # created, updated, deleted, not_found or noop
    status: int
    shards: msgspec.Raw
    seq_no: int | None = None
    primary_term: int | None = None
    forced_refresh: bool = False
    get: dict[str, object] | None = None


Result: TypeAlias = Written | ElasticError

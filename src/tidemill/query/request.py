"""What a caller asks of the engine."""

from collections.abc import Mapping
from typing import Protocol

import msgspec

from tidemill.auth.access import Action, refusal
from tidemill.documents.open_transactions import OpenTransaction
from tidemill.query.errors import Code, QueryError
from tidemill.query.run import MEMORY_QUOTA_BYTES
from tidemill.query.snapshot import Pending
from tidemill.query.syntax.tree import Statement
from tidemill.values.json import Json

QueryContext = tuple[str, str]
"""The bucket and scope in which a bare name is a collection."""


class May(Protocol):
    def __call__(self, action: Action, /, *path: str) -> bool:
        """Whether the caller may do this to a bucket, scope or collection. Called on worker threads."""


class Request(msgspec.Struct, frozen=True):
    statement: str | Statement
    may: May
    parameters: Mapping[str, Json] = {}
    """By name without the dollar sign; positional ones are "1", "2" and so on."""
    user: str = ""
    context: QueryContext | None = None
    timeout_seconds: float | None = None
    read_only: bool = False
    preserve_expiry: bool = False
    auto_execute: bool = False
    memory_quota: int = MEMORY_QUOTA_BYTES
    pending: Pending | None = None
    """The caller's uncommitted writes. When given, even empty, changes are handed back and not committed."""
    transaction: OpenTransaction | None = None
    """An application's, whose writes are `pending`. Changes go straight into it."""
    owner: str = ""
    """The caller's identity, to which what outlasts the request belongs."""
    allows_stale: bool = False
    """Whether materialized views are read as they stand, with no wait for their sources' changes."""

    def require(self, action: Action, *path: str) -> None:
        if not self.may(action, *path):
            raise QueryError(Code.ACCESS_DENIED, f"User {refusal(action, path)}.")


def named_parameters(values: Json) -> dict[str, Json]:
    """Parameters as a request holds them, from an array of positional ones or an object of named ones."""
    if type(values) is list:
        return {str(number): value for number, value in enumerate(values, 1)}
    if type(values) is dict:
        return {name.lstrip("$@"): value for name, value in values.items()}
    raise QueryError(Code.INVALID_VALUE, "Parameters must be given as an array or an object.")

"""Roles, and the one check that every API makes against them.

A right is about a path: nothing for the whole server, or a bucket, then perhaps its scope and collection.
It covers all that is below that path.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import msgspec
from propcache.api import cached_property

Action = Literal[
    "list",  # the names of keyspaces, and their indexes
    "read",  # documents, through every API but SQL++
    "write",
    "select",  # documents, through SQL++
    "insert",
    "update",
    "delete",
    "execute",  # a scope's SQL++ functions
    "define",
    "define_global",
    "index",
    "watch",  # the status and log of the functions that listen there
    "monitor",
    "manage",  # every other definition and setting
]

ADMIN, READER, WRITER, MONITOR = "admin", "data_reader", "data_writer", "external_stats_reader"
EVENTING_MONITOR = "eventing_monitor"
EVERY = "*"
LEVELS = ("bucket", "scope", "collection")
_SERVER, _SCOPE, _COLLECTION = 0, 2, 3


class RoleKind(NamedTuple):
    title: str
    description: str
    depth: int  # how many of LEVELS it may name
    allows: frozenset[Action]


def _kind(title: str, description: str, depth: int, *allows: Action) -> RoleKind:
    return RoleKind(title, description, depth, frozenset(allows))


_READING: tuple[Action, ...] = ("list", "read", "select", "execute")
_WRITING: tuple[Action, ...] = (*_READING, "write", "insert", "update", "delete")

ROLE_KINDS = {
    READER: _kind("Data Reader", "Can read and query documents through every API.", _COLLECTION, *_READING),
    WRITER: _kind(
        "Data Writer", "Can read, write and delete documents through every API.", _COLLECTION, *_WRITING
    ),
    "query_select": _kind("Query Select", "Can run SELECT and INFER.", _COLLECTION, "list", "select"),
    "query_insert": _kind("Query Insert", "Can run INSERT.", _COLLECTION, "list", "insert"),
    "query_update": _kind("Query Update", "Can run UPDATE.", _COLLECTION, "list", "update"),
    "query_delete": _kind("Query Delete", "Can run DELETE.", _COLLECTION, "list", "delete"),
    "query_manage_index": _kind(
        "Query Manage Index", "Can create, build and drop indexes.", _COLLECTION, "list", "index"
    ),
    "query_list_index": _kind("Query List Index", "Can list indexes.", _COLLECTION, "list"),
    "query_system_catalog": _kind(
        "Query System Catalog", "Can list every keyspace, index and SQL++ function.", _SERVER, "list"
    ),
    "query_execute_functions": _kind(
        "Execute Scope Functions", "Can call a scope's SQL++ functions.", _SCOPE, "list", "execute"
    ),
    "query_manage_functions": _kind(
        "Manage Scope Functions", "Can create and drop a scope's SQL++ functions.", _SCOPE, "list", "define"
    ),
    "query_manage_global_functions": _kind(
        "Manage Global Functions", "Can create and drop global SQL++ functions.", _SERVER, "define_global"
    ),
    "query_execute_global_functions": _kind(
        "Execute Global Functions", "Adds nothing: every user can call global SQL++ functions.", _SERVER
    ),
    "query_use_sequential_scans": _kind(
        "Query Use Sequential Scans", "Adds nothing: a query needs no index.", _COLLECTION
    ),
    EVENTING_MONITOR: _kind(
        "Eventing Monitor",
        "Can see the status, statistics and log of the functions that listen to a keyspace.",
        _COLLECTION,
        "watch",
    ),
    MONITOR: _kind("External Stats Reader", "Can read /metrics, and no data.", _SERVER, "monitor"),
    ADMIN: _kind(
        "Full Admin",
        "Can use all cluster features, in the web console too, and read and write all data.",
        _SERVER,
        *get_args(Action),
    ),
}

_WORDING: dict[Action, str] = {
    "select": "read",
    "insert": "insert into",
    "delete": "delete from",
    "execute": "call the SQL++ functions of",
    "define": "define SQL++ functions in",
    "define_global": "define global SQL++ functions on",
    "watch": "watch the functions of",
}
_ROLE = re.compile(r"(\w+)(?:\[([^\[\]:]+(?::[^\[\]:]+)*)\])?")


class Unauthenticated(Exception):
    """No login, or a wrong one."""


class TooManyAttempts(Unauthenticated):
    """The login was not looked at, as too many others from its address have failed."""


class Forbidden(Exception):
    """The user lacks the role."""


class InvalidAccount(Exception):
    """A change to users, groups or keys breaks a rule."""


class UnknownAccount(Exception):
    """There is no such user or group."""


class Role(msgspec.Struct, frozen=True):
    name: str
    bucket: str = EVERY
    scope: str = EVERY
    collection: str = EVERY

    @classmethod
    def parse(cls, text: str) -> "Role":
        """Such as `admin` or `data_reader[shop:sales]`. An unknown role is never mapped onto a known one."""
        match = _ROLE.fullmatch(text.strip())
        if match is None or match[1] not in ROLE_KINDS:
            raise InvalidAccount(f"The role {text!r} is not supported. The roles are {', '.join(ROLE_KINDS)}")
        name, depth = match[1], ROLE_KINDS[match[1]].depth
        parts = match[2].split(":") if match[2] else []
        if not depth and parts:
            raise InvalidAccount(f"The role {text!r} is not supported: {name} is about the whole server")
        if depth and not (1 <= len(parts) <= depth and EVERY not in _without_wildcards(parts)):
            raise InvalidAccount(
                f"The role {text!r} is not supported. Write {name}[{':'.join(LEVELS[:depth]).upper()}], "
                "where the later parts may be left out, and all from some part on may be *"
            )
        return cls(name, *parts)

    @property
    def path(self) -> tuple[str, ...]:
        return _without_wildcards((self.bucket, self.scope, self.collection))

    def __str__(self) -> str:
        return f"{self.name}[{':'.join(self.path) or EVERY}]" if ROLE_KINDS[self.name].depth else self.name


def _without_wildcards(parts: Iterable[str]) -> tuple[str, ...]:
    path = tuple(parts)
    while path and path[-1] == EVERY:
        path = path[:-1]
    return path


def shared_rights(some: Iterable[Role], others: tuple[Role, ...]) -> Iterator[Role]:
    """Roles that allow no more than both sets allow."""
    for a in some:
        for b in others:
            wide, narrow = sorted((a.path, b.path), key=len)
            weak, strong = sorted((a.name, b.name), key=lambda name: len(ROLE_KINDS[name].allows))
            if narrow[: len(wide)] == wide and ROLE_KINDS[weak].allows <= ROLE_KINDS[strong].allows:
                yield Role(weak, *narrow)


def refusal(action: Action, path: tuple[str, ...]) -> str:
    """The end of a sentence that starts with the user."""
    path = _without_wildcards(path)
    if path[1:] == ("_default", "_default"):
        path = path[:1]
    where = f"{LEVELS[len(path) - 1]} {'.'.join(path)}" if path else "this server"
    return f"does not have credentials to {_WORDING.get(action, action)} {where}"


@dataclass(frozen=True)
class Principal:
    name: str
    roles: tuple[Role, ...]
    uid: str = ""  # tells this user from an earlier one of the same name
    api_key: str | None = None  # the id of the key that stands in for the user's password
    by_session: bool = False  # a console session stands in for it

    @cached_property
    def identity(self) -> str:
        """Whom a scroll, transaction, task or prepared statement belongs to. It is the same on every node.

        An API key has its own, and so has a user who is created again. It says nothing of rights, which
        must be checked at each use.
        """
        return f"{self.name}:{self.uid}:{self.api_key or ''}"

    def may(self, action: Action, *path: str) -> bool:
        """Whether the caller may do this to all that is under the path, as in `may("read", *keyspace)`."""
        granted = self._rights.get(action, ())
        return () in granted or path[:1] in granted or path[:2] in granted or path in granted

    def may_anywhere(self, action: Action) -> bool:
        return action in self._rights

    def sees(self, *path: str) -> bool:
        """Whether the caller may know of a bucket, scope or collection, by a role on it or within it."""
        if self.may("list", *path):
            return True
        return any(granted[: len(path)] == path for granted in self._rights.get("list", ()))

    def require(self, action: Action, *path: str) -> None:
        if not self.may(action, *path):
            raise Forbidden(f"User {self.name} {refusal(action, path)}")

    def require_sight(self, *path: str) -> None:
        if not self.sees(*path):
            raise Forbidden(f"User {self.name} {refusal('read', path)}")

    @cached_property
    def _rights(self) -> dict[Action, set[tuple[str, ...]]]:
        rights: dict[Action, set[tuple[str, ...]]] = {}
        for role in self.roles:
            for action in ROLE_KINDS[role.name].allows:
                rights.setdefault(action, set()).add(role.path)
        return rights

"""Roles, and the one check that every API makes against them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
from propcache.api import cached_property

Action = Literal["read", "write", "monitor", "manage"]

ADMIN, READER, WRITER, MONITOR = "admin", "data_reader", "data_writer", "external_stats_reader"
PER_BUCKET = (READER, WRITER)
EVERY_BUCKET = "*"


class RoleKind(NamedTuple):
    title: str
    description: str
    allows: frozenset[Action]


ROLE_KINDS = {
    READER: RoleKind(
        "Data Reader", "Can read and query a bucket's documents through every API.", frozenset({"read"})
    ),
    WRITER: RoleKind(
        "Data Writer",
        "Can read, write and delete a bucket's documents through every API.",
        frozenset({"read", "write"}),
    ),
    MONITOR: RoleKind("External Stats Reader", "Can read /metrics, and no data.", frozenset({"monitor"})),
    ADMIN: RoleKind(
        "Full Admin",
        "Can use all cluster features, in the web console too, and read and write all data.",
        frozenset({"read", "write", "monitor", "manage"}),
    ),
}

_ROLE = re.compile(r"(\w+)(?:\[([^\[\]:]+)(:[^\[\]]*)?\])?")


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
    bucket: str = EVERY_BUCKET

    @classmethod
    def parse(cls, text: str) -> "Role":
        """Such as `admin` or `data_reader[shop]`. An unknown role is never mapped onto a known one."""
        match = _ROLE.fullmatch(text.strip())
        if match is None or match[1] not in ROLE_KINDS or (match[1] in PER_BUCKET) != bool(match[2]):
            raise InvalidAccount(
                f"The role {text!r} is not supported. "
                f"The roles are {ADMIN}, {MONITOR}, {READER}[BUCKET] and {WRITER}[BUCKET]; BUCKET may be *"
            )
        if match[3] not in (None, ":*", ":*:*"):
            raise InvalidAccount(
                f"The role {text!r} is not supported: a role covers a whole bucket, not a scope or collection"
            )
        return cls(match[1], match[2] or EVERY_BUCKET)


def shared_rights(some: Iterable[Role], others: Iterable[Role]) -> tuple[Role, ...]:
    """The roles that allow just what both sets allow."""
    return tuple(
        Role(name, b.bucket if a.bucket == EVERY_BUCKET else a.bucket)
        for a in some
        for b in others
        if a.bucket == b.bucket or EVERY_BUCKET in (a.bucket, b.bucket)
        for name, kind in ROLE_KINDS.items()
        if kind.allows == ROLE_KINDS[a.name].allows & ROLE_KINDS[b.name].allows
    )


@dataclass(frozen=True)
class Principal:
    name: str
    roles: tuple[Role, ...]
    api_key: str | None = None  # the id of the key that stands in for the user's password

    def may(self, action: Action, bucket: str = EVERY_BUCKET) -> bool:
        """`read` and `write` are about a bucket's documents; `manage` is about definitions and settings."""
        return (action, EVERY_BUCKET) in self._rights or (action, bucket) in self._rights

    @cached_property
    def _rights(self) -> set[tuple[Action, str]]:
        return {(action, role.bucket) for role in self.roles for action in ROLE_KINDS[role.name].allows}

    def require(self, action: Action, bucket: str = EVERY_BUCKET) -> None:
        if not self.may(action, bucket):
            where = "this server" if bucket == EVERY_BUCKET else f"bucket {bucket}"
            raise Forbidden(f"User {self.name} does not have credentials to {action} {where}")

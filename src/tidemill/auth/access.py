"""Roles, and the one check that every API makes against them."""

from dataclasses import dataclass
from typing import Literal

import msgspec

Action = Literal["read", "write", "manage"]

ADMIN = "admin"
_ALLOWS: dict[str, set[Action]] = {"data_reader": {"read"}, "data_writer": {"read", "write"}}


class Unauthenticated(Exception):
    """No login, or a wrong one."""


class Forbidden(Exception):
    """The user lacks the role."""


class Role(msgspec.Struct, frozen=True):
    name: str
    bucket: str = "*"


@dataclass(frozen=True)
class Principal:
    name: str
    roles: tuple[Role, ...]

    def may(self, action: Action, bucket: str = "*") -> bool:
        """`read` and `write` are about a bucket's documents; `manage` is about definitions and settings."""
        return any(
            role.name == ADMIN or (action in _ALLOWS.get(role.name, ()) and role.bucket in ("*", bucket))
            for role in self.roles
        )

    def require(self, action: Action, bucket: str = "*") -> None:
        if not self.may(action, bucket):
            where = "this server" if bucket == "*" else f"bucket {bucket}"
            raise Forbidden(f"User {self.name} does not have credentials to {action} {where}")

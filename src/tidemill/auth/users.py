"""The users of a store, and logging in."""

import asyncio
import hmac
import secrets
from typing import Self

import msgspec

from tidemill.auth import passwords
from tidemill.auth.access import ADMIN, Principal, Role, Unauthenticated
from tidemill.store import Registry, Store

FIRST_USER = "Administrator"
# Logs in with a token that lasts as long as the process, for the command line on the same machine.
LOCAL_USER = "@local"


class User(msgspec.Struct):
    roles: tuple[Role, ...]
    keys: dict[str, passwords.SaltedKeys]


class Users:
    def __init__(self, registry: Registry[User]) -> None:
        self.registry = registry
        self.local_token = secrets.token_urlsafe(24)
        self._verified: dict[str, bytes] = {}  # stretching a password for every request would be slow
        registry.on_change(self._verified.clear)

    @classmethod
    async def open(cls, store: Store) -> Self:
        return cls(await Registry.open(store, "users", User))

    async def create_first(self, password: str) -> bool:
        """Create the first administrator, unless the store has users. Says whether it did."""
        if self.registry:
            return False
        first = User((Role(ADMIN),), passwords.protect(password))
        return await self.registry.update(
            lambda users, _: not users and users.setdefault(FIRST_USER, first) is first
        )

    def principal(self, name: str) -> Principal:
        """The current rights of someone who has logged in."""
        if name == LOCAL_USER:
            return Principal(name, (Role(ADMIN),))
        if name not in self.registry:
            raise Unauthenticated("The user no longer exists")
        return Principal(name, self.registry[name].roles)

    async def log_in(self, name: str, password: str) -> Principal:
        if name == LOCAL_USER and hmac.compare_digest(password.encode(), self.local_token.encode()):
            return self.principal(name)
        digest = hmac.digest(self.local_token.encode(), password.encode(), "sha256")
        if not hmac.compare_digest(self._verified.get(name, b""), digest):
            user = self.registry.get(name)
            right = user is not None and await asyncio.to_thread(passwords.matches, password, user.keys)
            if not right or user != self.registry.get(name):
                raise Unauthenticated("The user name or password is wrong")
            self._verified[name] = digest
        return self.principal(name)

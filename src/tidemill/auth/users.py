"""The users and groups of a store, and logging in.

The registries `users` and `groups` hold a `User` or `Group` under each name. The registry `secrets` holds the
random `decoy`, from which names that are no user's get their salts.
"""

import asyncio
import hmac
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import msgspec

from tidemill.auth import passwords
from tidemill.auth.access import ADMIN, InvalidAccount, Principal, Role, Unauthenticated, UnknownAccount
from tidemill.auth.passwords import SaltedKeys
from tidemill.auth.throttle import Throttle
from tidemill.store import Registry, Store

FIRST_USER = "Administrator"
# Logs in with a token that lasts as long as the process, for the command line on the same machine.
LOCAL_USER = "@local"
MIN_PASSWORD_LENGTH = 6
MAX_TEXT_LENGTH = 1024  # of a password, a full name or a description

_NAME = re.compile(r"(?![@\s]|\.\.?$)[^\x00-\x1f\x7f-\x9f()<>,;:\\\"/\[\]?={}]{1,128}(?<!\s)")


class ApiKey(msgspec.Struct, omit_defaults=True):
    name: str
    digest: bytes  # the SHA-256 of its secret
    created: float
    expires: float | None = None
    limits: tuple[Role, ...] | None = None  # it never has more rights than these, nor than its user
    metadata: dict[str, Any] = {}


class User(msgspec.Struct, omit_defaults=True):
    roles: tuple[Role, ...]
    keys: dict[str, SaltedKeys]
    uid: str = ""  # tells this user from an earlier one of the same name
    full_name: str = ""
    groups: tuple[str, ...] = ()
    api_keys: dict[str, ApiKey] = {}


class Group(msgspec.Struct, omit_defaults=True):
    roles: tuple[Role, ...]
    description: str = ""


class Users:
    def __init__(self, store: Store, registry: Registry[User], groups: Registry[Group], decoy: bytes) -> None:
        self.registry, self.groups, self.clock = registry, groups, store.clock
        self.local_token = secrets.token_urlsafe(24)
        self.throttle = Throttle()
        self._decoy = decoy
        self._verified: dict[str, bytes] = {}  # stretching a password for every request would be slow
        self._changing = asyncio.Lock()  # a change to either registry is checked against the other's mirror

    @classmethod
    async def open(cls, store: Store) -> Self:
        kept = await Registry.open(store, "secrets", bytes)
        decoy = kept.get("decoy") or await kept.update(
            lambda items, _: items.setdefault("decoy", secrets.token_bytes())
        )
        users, groups = await Registry.open(store, "users", User), await Registry.open(store, "groups", Group)
        return cls(store, users, groups, decoy)

    @property
    def version(self) -> int:
        """Rises with every change to a user or group."""
        return self.registry.version + self.groups.version

    def principal(self, name: str, uid: str | None = None) -> Principal:
        """The current rights of someone who has logged in."""
        if name == LOCAL_USER:
            return Principal(name, (Role(ADMIN),))
        user = self.registry.get(name)
        if user is None or uid not in (None, user.uid):
            raise Unauthenticated("The user no longer exists")
        return Principal(name, _roles(user, self.groups), user.uid)

    def identities(self) -> set[str]:
        """The `Principal.identity` of every user and API key."""
        return {self.principal(LOCAL_USER).identity} | {
            Principal(name, (), user.uid, key).identity
            for name, user in self.registry.items()
            for key in (None, *user.api_keys)
        }

    def salted_keys(self, name: str, algorithm: str) -> SaltedKeys:
        """An unknown user gets a steady salt like any other, and keys that nothing matches."""
        salt = hmac.digest(self._decoy, name.encode(), algorithm)[: passwords.SALT_BYTES]
        user = self.registry.get(name)
        return user.keys[algorithm] if user else SaltedKeys(salt, passwords.ROUNDS, b"", b"")

    async def log_in(self, name: str, password: str, address: str = "") -> Principal:
        """`address` is the caller's IP address, by which failures are counted."""
        if name != LOCAL_USER or not hmac.compare_digest(password.encode(), self.local_token.encode()):
            await self.throttle.attempt(address, name, lambda: self._is_password(name, password))
        return self.principal(name)

    async def _is_password(self, name: str, password: str) -> bool:
        keys = self.salted_keys(name, "sha512")
        digest = hmac.digest(self.local_token.encode() + keys.stored_key, password.encode(), "sha256")
        if hmac.compare_digest(self._verified.get(name, b""), digest):
            return True
        right = await asyncio.to_thread(passwords.matches, password, keys)
        if right := right and keys == self.salted_keys(name, "sha512"):
            self._verified[name] = digest
        return right

    async def create_first(self, password: str) -> bool:
        """Create the first administrator, unless the store has users. Says whether it did."""
        if self.registry:
            return False
        first = User((Role(ADMIN),), passwords.protect(password), secrets.token_hex(8))
        return await self.registry.update(
            lambda users, _: not users and users.setdefault(FIRST_USER, first) is first
        )

    async def save(
        self,
        name: str,
        password: str | None,
        roles: Iterable[Role],
        groups: Iterable[str],
        full_name: str = "",
    ) -> None:
        """Create or replace a user. Without a password, the user keeps the present one."""
        _check_name(name, full_name)
        keys = None if password is None else await _protect(password)

        def change(users: dict[str, User]) -> None:
            if name not in users:
                if keys is None:
                    raise InvalidAccount("A new user needs a password")
                users[name] = User((), keys, secrets.token_hex(8))
            user = users[name]
            user.roles, user.groups = tuple(dict.fromkeys(roles)), tuple(dict.fromkeys(groups))
            user.keys, user.full_name = keys or user.keys, full_name
            if unknown := [group for group in user.groups if group not in self.groups]:
                raise InvalidAccount(f"There is no group {unknown[0]!r}")

        await self.change(change)

    async def set_password(self, name: str, password: str) -> None:
        keys = await _protect(password)

        def change(users: dict[str, User]) -> None:
            find_user(users, name).keys = keys

        await self.change(change)

    async def remove(self, name: str) -> None:
        def change(users: dict[str, User]) -> None:
            find_user(users, name)
            del users[name]

        await self.change(change)
        self._verified.pop(name, None)

    async def change(self, edit: Callable[[dict[str, User]], None]) -> None:
        def checked(users: dict[str, User], _: object) -> None:
            edit(users)
            _keep_an_administrator(users, self.groups)

        async with self._changing:
            await self.registry.update(checked)

    async def save_group(self, name: str, group: Group) -> None:
        _check_name(name, group.description)

        def change(groups: dict[str, Group], _: object) -> None:
            groups[name] = group
            _keep_an_administrator(self.registry, groups)

        async with self._changing:
            await self.groups.update(change)

    async def remove_group(self, name: str) -> None:
        """Its members leave first, so that a later group of the same name gives them nothing."""

        def leave(users: dict[str, User]) -> None:
            find_group(self.groups, name)
            for user in users.values():
                user.groups = tuple(group for group in user.groups if group != name)

        def drop(groups: dict[str, Group], _: object) -> None:
            if any(name in user.groups for user in self.registry.values()):
                raise InvalidAccount(f"The group {name} gained a member while it was being removed")
            groups.pop(name, None)

        await self.change(leave)
        async with self._changing:
            await self.groups.update(drop)


def find_user(users: Mapping[str, User], name: str) -> User:
    if name not in users:
        raise UnknownAccount(f"Unknown user. Nobody is named {name!r}")
    return users[name]


def find_group(groups: Mapping[str, Group], name: str) -> Group:
    if name not in groups:
        raise UnknownAccount(f"Unknown group. None is named {name!r}")
    return groups[name]


def _roles(user: User, groups: Mapping[str, Group]) -> tuple[Role, ...]:
    return sum((groups[name].roles for name in user.groups), user.roles)


def _keep_an_administrator(users: Mapping[str, User], groups: Mapping[str, Group]) -> None:
    if not any(Role(ADMIN) in _roles(user, groups) for user in users.values()):
        raise InvalidAccount(
            "This would remove the last administrator. Give another user the admin role first"
        )


def _check_name(name: str, description: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidAccount(
            'A name has 1 to 128 characters, none of ( ) < > , ; : \\ " / [ ] ? = { }, '
            "and does not start with @"
        )
    if len(description) > MAX_TEXT_LENGTH:
        raise InvalidAccount(f"A full name or description has at most {MAX_TEXT_LENGTH} characters")


async def _protect(password: str) -> dict[str, SaltedKeys]:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_TEXT_LENGTH or "\0" in password:
        raise InvalidAccount(
            f"A password has {MIN_PASSWORD_LENGTH} to {MAX_TEXT_LENGTH} characters, and no zero byte"
        )
    return await asyncio.to_thread(passwords.protect, password)

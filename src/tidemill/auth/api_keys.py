"""API keys: random secrets that stand in for a user's password, and can be narrower and revoked singly."""

import hashlib
import hmac
import secrets
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from tidemill.auth.access import Forbidden, InvalidAccount, Principal, Role, Unauthenticated, shared_rights
from tidemill.auth.users import ApiKey, User, Users

MAX_KEYS_PER_USER = 1000
MAX_KEY_BYTES = 8 << 10  # of its name, limits and metadata together


class Owned(NamedTuple):
    id: str
    user: str
    key: ApiKey


class ApiKeys:
    def __init__(self, users: Users) -> None:
        self._users = users

    def log_in(self, key_id: str, secret: str) -> Principal:
        """Secrets are too long to guess, so failures are not slowed."""
        for name, user in self._users.registry.items():
            key = user.api_keys.get(key_id)
            if key and self._is_live(key) and hmac.compare_digest(key.digest, _digest(secret)):
                roles = self._users.principal(name).roles
                if key.limits is not None:
                    roles = tuple(shared_rights(roles, key.limits))
                return Principal(name, roles, user.uid, key_id)
        raise Unauthenticated("The API key is wrong, expired or invalidated")

    async def create(
        self,
        owner: Principal,
        name: str,
        lifetime_seconds: float | None,
        limits: tuple[Role, ...] | None,
        metadata: dict[str, Any],
    ) -> tuple[Owned, str]:
        """The key, and its secret, which is not kept."""
        key_id, secret, now = secrets.token_hex(10), secrets.token_urlsafe(16), self._users.clock.now()
        expires = None if lifetime_seconds is None else now + lifetime_seconds
        key = ApiKey(name, _digest(secret), now, expires, limits, metadata)
        if len(msgspec.json.encode(key)) > MAX_KEY_BYTES:
            raise InvalidAccount(f"An API key's name, roles and metadata take at most {MAX_KEY_BYTES} bytes")

        def add(users: dict[str, User]) -> None:
            if owner.api_key or owner.name not in users:
                raise Forbidden("An API key can only be made by a user who logs in with a password")
            user = users[owner.name]
            user.api_keys = {known: it for known, it in user.api_keys.items() if self._is_live(it)}
            if len(user.api_keys) >= MAX_KEYS_PER_USER:
                raise InvalidAccount(f"A user has at most {MAX_KEYS_PER_USER} API keys. Invalidate some")
            user.api_keys[key_id] = key

        await self._users.change(add)
        return Owned(key_id, owner.name, key), secret

    def visible_to(self, caller: Principal) -> list[Owned]:
        """Administrators see every live key, other users their own, and a key itself."""
        sees_all = caller.may("manage")
        return [
            Owned(key_id, name, key)
            for name, user in self._users.registry.items()
            for key_id, key in user.api_keys.items()
            if self._is_live(key) and (sees_all or (name == caller.name and caller.api_key in (None, key_id)))
        ]

    async def invalidate(self, ids: Collection[str]) -> None:
        def drop(users: dict[str, User]) -> None:
            for user in users.values():
                user.api_keys = {known: key for known, key in user.api_keys.items() if known not in ids}

        await self._users.change(drop)

    def _is_live(self, key: ApiKey) -> bool:
        return key.expires is None or self._users.clock.now() < key.expires


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()

"""Sign-in sessions, kept in the store so that every node honours them.

A session is proved by two secrets together. The cookie is out of reach of scripts. The token is out of reach
of other sites, and of other servers on the same host, to which a browser would send the cookie.

The space `console/sessions` has an entry for each session. Its key is the Unix time of its end as 12 hex
digits, then the SHA-256 of both secrets; its value is `_Holder` as JSON. The store never holds a secret.
"""

import hashlib
import secrets
from dataclasses import replace
from typing import NamedTuple

import msgspec

from tidemill.auth.access import Principal
from tidemill.auth.users import Users
from tidemill.store import Claims, Store, Transaction

LIFETIME_SECONDS = 12 * 3600

_SPACE = "console/sessions"
_TIME_DIGITS = 12


class Proof(NamedTuple):
    cookie: str
    token: str  # starts with the time at which the session ends

    @property
    def key(self) -> bytes:
        text = f"{self.token} {self.cookie}".encode(errors="replace")
        return text[:_TIME_DIGITS] + hashlib.sha256(text).digest()


class _Holder(msgspec.Struct):
    user: str
    password_mark: str  # changes with the password, and when a user is deleted and made again


class Sessions:
    def __init__(self, users: Users, store: Store) -> None:
        self._users, self._store = users, store

    async def begin(self, user: str) -> Proof:
        proof = Proof(secrets.token_urlsafe(), self._time(LIFETIME_SECONDS) + secrets.token_urlsafe())
        holder, now = msgspec.json.encode(_Holder(user, self._password_mark(user))), self._time().encode()

        def write(transaction: Transaction) -> None:
            transaction.delete_entries(_SPACE, [key for key, _ in transaction.entries(_SPACE, stop=now)])
            transaction.put_entries(_SPACE, [(proof.key, holder)])

        await self._store.transact(Claims(names=[_SPACE]), write)
        return proof

    async def principal(self, proof: Proof) -> Principal | None:
        """The current rights of the session's user, or None if there is no such session any more."""
        if proof.token < self._time():
            return None
        entry = await self._store.read(lambda reader: reader.get_entry(_SPACE, proof.key))
        if entry is None:
            return None
        holder = msgspec.json.decode(entry, type=_Holder)
        if holder.user not in self._users.registry or holder.password_mark != self._password_mark(
            holder.user
        ):
            return None
        return replace(self._users.principal(holder.user), by_session=True)

    async def end(self, proof: Proof) -> None:
        await self._store.transact(
            Claims(names=[_SPACE]), lambda transaction: transaction.delete_entries(_SPACE, [proof.key])
        )

    def _password_mark(self, user: str) -> str:
        return hashlib.sha256(msgspec.json.encode(self._users.registry[user].keys)).hexdigest()

    def _time(self, seconds_ahead: int = 0) -> str:
        return f"{int(self._store.clock.now()) + seconds_ahead:0{_TIME_DIGITS}x}"

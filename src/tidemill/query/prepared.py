"""Prepared statements: names for statement texts. Each user and API key has names of their own.

Those that a caller named are stored in the registry `query_prepared`, under [owner, name] as a JSON array.
The rest are named after their text and kept only in memory: an SDK prepares again when a name is unknown.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import msgspec
from cachetools import FIFOCache
from msgspec.structs import replace

from tidemill.query.errors import Code, QueryError
from tidemill.query.request import QueryContext
from tidemill.store import Registry, Transaction
from tidemill.values.json import dumps

MAX_NAMED = 500
"""For a user and their API keys together. The oldest of whichever has the most makes room for a new one."""
MAX_UNNAMED = 10_000
MAX_PREPARED_CHARACTERS = 100_000
FUNCTION_OWNER = "@function "
"""Starts the owner of what a function's handler prepares. No user's name starts so."""


class Prepared(msgspec.Struct, frozen=True):
    user: str
    name: str
    text: str
    context: QueryContext | None
    created: float = 0
    owner: str = ""  # the identity of the user or API key; format 1 has none


def _key(owner: str, name: str) -> str:
    return dumps([owner, name]).decode()


def _check_size(statement: Prepared) -> None:
    if len(statement.text) + len(statement.name) > MAX_PREPARED_CHARACTERS:
        raise QueryError(Code.PLAN, f"A prepared statement may have {MAX_PREPARED_CHARACTERS:,} characters.")


class PreparedStatements:
    def __init__(self, named: Registry[Prepared]) -> None:
        self._named = named
        self._unnamed: FIFOCache[str, Prepared] = FIFOCache(MAX_UNNAMED)
        self._lock = threading.Lock()

    def of(self, owner: str) -> Iterator[Prepared]:
        with self._lock:
            everyone = [*self._named.values(), *self._unnamed.values()]
        return (statement for statement in everyone if statement.owner == owner)

    def find(self, owner: str, name: str) -> Prepared:
        key = _key(owner, name)
        with self._lock:
            statement = self._unnamed.get(key) or self._named.get(key)
        if statement is None:
            raise QueryError(Code.NO_SUCH_PREPARED, f"No such prepared statement: {name}")
        return statement

    def remember(self, user: str, owner: str, text: str, context: QueryContext | None) -> Prepared:
        name = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((context, text))))
        statement = Prepared(user, name, text, context, owner=owner)
        _check_size(statement)
        with self._lock:
            self._unnamed[_key(owner, statement.name)] = statement
        return statement

    async def store(self, statement: Prepared, force: bool) -> None:
        _check_size(statement)
        key = _key(statement.owner, statement.name)

        def change(named: dict[str, Prepared], _: Transaction) -> None:
            if key in named and (named[key].text, named[key].context) == (statement.text, statement.context):
                return
            if key in named and not force:
                problem = f"Unable to add name: duplicate name {statement.name}. PREPARE FORCE replaces it."
                raise QueryError(Code.PREPARED_NAME_TAKEN, problem)
            named[key] = statement
            counts = Counter(other.owner for other in named.values() if other.user == statement.user)
            if counts.total() > MAX_NAMED:
                theirs = (other for other in named if named[other].owner in counts)
                del named[min(theirs, key=lambda other: (-counts[named[other].owner], named[other].created))]

        await self._named.update(change)

    async def settle_owners(self, users: Mapping[str, str], live: Collection[str]) -> None:
        """Drop the statements of callers who are gone. `users` has the identity of each user by name.

        One without an owner goes to the user of its name, or else to the function.
        """

        def settled(named: Mapping[str, Prepared]) -> dict[str, Prepared]:
            kept = {}
            for statement in named.values():
                owner = statement.owner or users.get(statement.user, FUNCTION_OWNER + statement.user)
                if owner in live or owner.startswith(FUNCTION_OWNER):
                    kept[_key(owner, statement.name)] = replace(statement, owner=owner)
            return kept

        def change(named: dict[str, Prepared], _: Transaction) -> None:
            kept = settled(named)
            named.clear()
            named.update(kept)

        if settled(self._named).keys() != self._named.keys():
            await self._named.update(change)

"""Prepared statements: names for statement texts. Each user has names of their own.

Those that a user named are stored in the registry `query_prepared`, under [user, name] as a JSON array. The
rest are named after their text and kept only in memory: an SDK prepares again when a name is unknown.
"""

import threading
import uuid
from collections.abc import Iterator

import msgspec
from cachetools import FIFOCache

from tidemill.query.errors import Code, QueryError
from tidemill.query.request import QueryContext
from tidemill.store import Registry, Transaction
from tidemill.values.json import dumps

MAX_NAMED = 500
"""For each user. The oldest makes room for a new one."""
MAX_UNNAMED = 10_000
MAX_PREPARED_CHARACTERS = 100_000


class Prepared(msgspec.Struct, frozen=True):
    user: str
    name: str
    text: str
    context: QueryContext | None
    created: float = 0


def _key(user: str, name: str) -> str:
    return dumps([user, name]).decode()


def _check_size(statement: Prepared) -> None:
    if len(statement.text) + len(statement.name) > MAX_PREPARED_CHARACTERS:
        raise QueryError(Code.PLAN, f"A prepared statement may have {MAX_PREPARED_CHARACTERS:,} characters.")


class PreparedStatements:
    def __init__(self, named: Registry[Prepared]) -> None:
        self._named = named
        self._unnamed: FIFOCache[str, Prepared] = FIFOCache(MAX_UNNAMED)
        self._lock = threading.Lock()

    def of(self, user: str) -> Iterator[Prepared]:
        with self._lock:
            everyone = [*self._named.values(), *self._unnamed.values()]
        return (statement for statement in everyone if statement.user == user)

    def find(self, user: str, name: str) -> Prepared:
        key = _key(user, name)
        with self._lock:
            statement = self._unnamed.get(key) or self._named.get(key)
        if statement is None:
            raise QueryError(Code.NO_SUCH_PREPARED, f"No such prepared statement: {name}")
        return statement

    def remember(self, user: str, text: str, context: QueryContext | None) -> Prepared:
        statement = Prepared(user, str(uuid.uuid5(uuid.NAMESPACE_OID, repr((context, text)))), text, context)
        _check_size(statement)
        with self._lock:
            self._unnamed[_key(user, statement.name)] = statement
        return statement

    async def store(self, statement: Prepared, force: bool) -> None:
        _check_size(statement)
        key = _key(statement.user, statement.name)

        def change(named: dict[str, Prepared], _: Transaction) -> None:
            if key in named and (named[key].text, named[key].context) == (statement.text, statement.context):
                return
            if key in named and not force:
                problem = f"Unable to add name: duplicate name {statement.name}. PREPARE FORCE replaces it."
                raise QueryError(Code.PREPARED_NAME_TAKEN, problem)
            named[key] = statement
            own = [other for other in named if named[other].user == statement.user]
            if len(own) > MAX_NAMED:
                del named[min(own, key=lambda other: named[other].created)]

        await self._named.update(change)

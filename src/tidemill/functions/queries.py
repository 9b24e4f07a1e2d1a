"""SQL++ inside invocations. A statement sees the batch's writes, and its own changes join them."""

import re
from functools import lru_cache
from itertools import count
from typing import Self

import msgspec

from tidemill.auth.access import ROLE_KINDS, WRITER, Action
from tidemill.functions.effects import Authorship, WrittenTable, writes_of
from tidemill.functions.lifecycle import Function
from tidemill.functions.script import preamble
from tidemill.functions.session import BatchSession, Position
from tidemill.query.engine import Cursor, Engine
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.encoding import encode
from tidemill.query.prepared import FUNCTION_OWNER
from tidemill.query.request import Request
from tidemill.store import Document, Page
from tidemill.values.json import JsonError, dumps, fault_in, loads
from tidemill.workers import Message


class _Query(Position):
    withdrawn: list[tuple[int, str]]
    tables: list[int]


class _More(Position):
    cursor: int


class QuerySession:
    """Adds the questions about queries to a session, and closes the cursors that are left."""

    def __init__(self, engine: Engine, function: Function, session: BatchSession, first_cas: int) -> None:
        self.written: set[int] = set()  # collections that statements changed
        self._engine, self._function, self._session, self._first_cas = engine, function, session, first_cas
        self._pending: dict[int, dict[str, Document]] = {}
        self._cursors: dict[int, Cursor] = {}
        self._numbers = count()
        self._invocation = -1

    async def answer(self, name: str, message: Message) -> Message:
        match name:
            case "query":
                return await self._query(message)
            case "rows":
                return await self._pull(msgspec.convert(message.header, _More).cursor)
            case "close":
                self._cursors.pop(msgspec.convert(message.header, int)).close()
                return Message({})
        return await self._session.answer(name, message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._cursors:
            self._cursors.popitem()[1].close()

    async def _query(self, message: Message) -> Message:
        query = msgspec.convert(message.header, _Query)
        statement, parameters, *parts = message.parts
        if query.invocation != self._invocation:
            self._invocation = query.invocation
            self.__exit__()
        self._take_in(query, parts)
        # What the statement will read is not known yet, and any earlier batch may be about to change it.
        await self._session.wait_for(self._session.earlier)
        try:
            if len(self._cursors) >= self._function.definition.settings.lcb_inst_capacity:
                raise QueryError(Code.INTERNAL, "Connection pool maximum capacity reached")
            request = Request(
                statement.decode(),
                self._may,
                _parameters(parameters),
                user=str(self._function.definition.identity),
                timeout_seconds=max(query.seconds, 0.001),
                pending=self._pending,
                owner=f"{FUNCTION_OWNER}{self._function.definition.identity}",
            )
        except QueryError as error:
            return _refusal(error)
        number = next(self._numbers)
        cursor = self._cursors[number] = self._engine.start(request)
        answer = await self._pull(number, len(statement) + len(parameters))
        if "error" in answer.header:
            return answer
        writes = {
            table: list(versions.values()) for table, versions in cursor.outcome.writes.items() if versions
        }
        self.written.update(writes)
        columns = [column for versions in writes.values() for column in Page.of(versions).columns()]
        kept = [list(cursor.outcome.kept_bodies.get(table, ())) for table in writes]
        return Message(
            answer.header
            | {"written": list(writes), "kept_bodies": kept, "piped": self._session.piped(writes)},
            [*answer.parts, *columns],
        )

    async def _pull(self, number: int, request_bytes: int | None = None) -> Message:
        cursor = self._cursors[number]
        try:
            first = None if request_bytes is None else cursor.first_on_loop(encode, request_bytes)
            rows = first or await cursor.next_as(encode)
        except QueryError as error:
            cursor.close()
            return _refusal(error)
        finally:
            self._session.effects.reads.merge(cursor.outcome.reads)
            if cursor.done:
                del self._cursors[number]
        return Message({"cursor": None if cursor.done else number}, [rows])

    def _take_in(self, query: _Query, parts: list[bytes]) -> None:
        if self._cursors and (query.withdrawn or query.tables):
            # An open cursor goes on seeing what it saw at its start.
            self._pending = {table: versions.copy() for table, versions in self._pending.items()}
        for table_id, key in query.withdrawn:
            self._pending.get(table_id, {}).pop(key, None)
        for table in WrittenTable.each(query.tables, parts):
            writes = writes_of(table, Authorship(self._first_cas))
            self._pending.setdefault(table.id, {}).update(zip(writes.keys, writes.documents(), strict=True))

    def _may(self, action: Action, bucket: str = "*", *_: str) -> bool:
        """Statements need no binding, but reach only the buckets that the function's definition names."""
        definition = self._function.definition
        wiring = definition.wiring
        bound = (wiring.source_bucket, *(binding.bucket_name for binding in wiring.buckets))
        return action in ROLE_KINDS[WRITER].allows and (
            bucket in bound or _names(definition.code, preamble(definition), bucket)
        )


@lru_cache
def _names(code: str, constants: str, bucket: str) -> bool:
    return (
        bucket != "*"
        and re.search(rf"(?<![\w-]){re.escape(bucket)}(?![\w-])", f"{code} {constants}") is not None
    )


def _parameters(text: bytes) -> dict[str, object]:
    try:
        given = loads(text)
    except (JsonError, RecursionError) as error:
        raise QueryError(Code.BAD_VALUE, f"The parameters are not valid: {fault_in(error)}") from None
    if isinstance(given, dict):
        return {name.removeprefix("$"): value for name, value in given.items()}
    if isinstance(given, list):
        return {str(number): value for number, value in enumerate(given, 1)}
    raise QueryError(Code.BAD_VALUE, "The parameters must be an array or an object")


def _refusal(error: QueryError) -> Message:
    return Message({"error": dumps({"errors": [error.describe()], "status": "fatal"}).decode()})

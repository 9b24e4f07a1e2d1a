"""What exists outside a statement, and how a statement's names find it."""

import glob
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Protocol

import msgspec

from tidemill.auth.access import Action
from tidemill.columns.tables import Columns
from tidemill.documents import catalog
from tidemill.documents.database import Database
from tidemill.documents.errors import KeyspaceNotFound
from tidemill.indexes.index import SecondaryIndex
from tidemill.indexes.indexes import Indexes
from tidemill.query.errors import Code, QueryError
from tidemill.query.prepared import PreparedStatements
from tidemill.query.request import May, QueryContext, Request
from tidemill.query.run import Run, parameter_value
from tidemill.query.syntax.tree import (
    Call,
    Evaluate,
    Identifier,
    Keyspace,
    Parameter,
    Statement,
    Stored,
    UserCall,
    walk,
)
from tidemill.store import Reader, Registry
from tidemill.values.json import Json, dumps

if TYPE_CHECKING:
    from tidemill.query.syntax.statements import CreateView
    from tidemill.query.text_search import Searcher


class UserFunction(msgspec.Struct, frozen=True):
    """Stored in the registry `query_functions`, under its path as a JSON array."""

    path: tuple[str, ...]  # the name, after its bucket and scope if it is not global
    parameters: tuple[str, ...] | None  # None takes any number, as `args`
    body: str
    owner: str  # identifies its scope, so that it does not outlive that

    @property
    def context(self) -> QueryContext | None:
        return (self.path[0], self.path[1]) if len(self.path) > 1 else None


def function_key(path: tuple[str, ...]) -> str:
    return dumps(path).decode()


class MaterializedViews(Protocol):
    async def create(
        self, keyspace: catalog.Keyspace, statement: "CreateView", names: "StatementNames"
    ) -> None: ...

    async def wait_until_built(self, keyspace: catalog.Keyspace) -> None: ...

    def rows(self, may: May, reader: Reader) -> list[Json]: ...


@dataclass
class Environment:
    database: Database
    indexes: Indexes
    functions: Registry[UserFunction]
    prepared: PreparedStatements
    columns: Columns
    runs: set[Run] = field(default_factory=set)
    """The statements under way."""
    searcher: "Searcher | None" = None
    views: "MaterializedViews | None" = None

    def collection(self, keyspace: catalog.Keyspace) -> catalog.Collection:
        try:
            return self.database.catalog.collection(keyspace)
        except KeyspaceNotFound as error:
            raise not_found(error, str(keyspace)) from None

    def collection_of(self, stored: Stored) -> catalog.Collection:
        if (collection := self.database.catalog.by_id.get(stored.collection_id)) is None:
            raise QueryError(
                Code.NO_SUCH_KEYSPACE, f"Keyspace not found: {stored.collection} was dropped or flushed."
            )
        return collection

    def indexes_of(self, stored: Stored) -> list[SecondaryIndex]:
        return [] if stored.lens.name else self.indexes.of(self.collection_of(stored).uid)

    def views_read_by(self, statement: Statement) -> list[catalog.Collection]:
        """What a user function or EVALUATE reads is planned after the snapshot is taken, so is guessed."""
        by_id = self.database.catalog.by_id
        views = list(filter(None, map(by_id.get, self.database.catalog.view_ids)))
        nodes = list(walk(statement, subqueries=True)) if views else []
        named = {node.collection_id for node in nodes if isinstance(node, Stored)}
        has_calls = any(isinstance(node, UserCall) for node in nodes)
        bodies = " ".join(function.body for function in self.functions.values()) if has_calls else ""
        if "evaluate" in bodies.lower() or any(isinstance(node, Evaluate) for node in nodes):
            return views
        return [view for view in views if view.id in named or view.keyspace.collection in bodies]

    def owner_of(self, path: tuple[str, ...]) -> str | None:
        """What a function with this path belongs to, or None if its scope does not exist."""
        if len(path) == 1:
            return ""
        bucket = self.database.catalog.buckets.get(path[0])
        scope = bucket.scopes.get(path[1]) if bucket else None
        return f"{bucket.uuid}/{scope.uid}" if bucket and scope else None

    def function(self, path: tuple[str, ...]) -> UserFunction | None:
        found = self.functions.get(function_key(path))
        return found if found and found.owner == self.owner_of(path) else None


def not_found(error: KeyspaceNotFound, name: str) -> QueryError:
    if error.level == "Scope":
        return QueryError(Code.NO_SUCH_SCOPE, f"Scope not found: default:{name}. {error}.")
    return QueryError(Code.NO_SUCH_KEYSPACE, f"Keyspace not found: default:{name}. {error}.")


def locate(keyspace: Keyspace, context: QueryContext | None) -> catalog.Keyspace:
    """The full name of a keyspace as a statement wrote it."""
    path = keyspace.path
    if context and keyspace.namespace is None:
        path = (*context[: max(3 - len(path), 0)], *path)
    if keyspace.namespace not in (None, "default") or len(path) not in (1, 3):
        written = ":".join(filter(None, [keyspace.namespace, ".".join(keyspace.path)]))
        raise QueryError(
            Code.NO_SUCH_KEYSPACE, f"Keyspace not found: {written}. Write BUCKET or BUCKET.SCOPE.COLLECTION."
        )
    return catalog.Keyspace(*path)


@dataclass
class StatementNames:
    """Answers name resolution for one statement, and notes what its plan then depends on."""

    environment: Environment
    request: Request
    context: QueryContext | None
    defining: UserFunction | None = None
    """The function being created, which may call itself."""
    needs: set[tuple[Action, tuple[str, ...]]] = field(default_factory=set)
    depends_on_parameters: bool = False
    depends_on_caller: bool = False
    arguments: dict[str, str | None] = field(default_factory=dict)
    """A user function's parameters, with the words of those that are known to shape this call's plan."""
    sorts_by: set[str] = field(default_factory=set)
    """Those among them that give a direction, or the place of nulls."""

    def need(self, action: Action, *path: str) -> None:
        self.request.require(action, *path)
        self.needs.add((action, path))

    def keyspace(self, keyspace: Keyspace, actions: tuple[Action, ...] = ("select",)) -> Stored:
        name = locate(keyspace, self.context)
        for action in actions:
            self.need(action, *name)
        return Stored(self.environment.collection(name).id, *name, keyspace.lens)

    def matching(self, pattern: Keyspace) -> list[Keyspace]:
        self.depends_on_caller = True
        wanted, existing = locate(pattern, self.context), list(self.environment.database.catalog.collections)
        parts = [glob.escape(part).replace("[*]", "*") for part in wanted]
        return [
            Keyspace(tuple(name), "default")
            for name in sorted(existing)
            if all(map(fnmatchcase, name, parts)) and self.request.may("select", *name)
        ]

    def function(self, path: tuple[str, ...]) -> UserFunction | None:
        if (found := self._function_from(self.context, path)) and found.context:
            self.need("execute", *found.context)
        return found

    def _function_from(self, context: QueryContext | None, path: tuple[str, ...]) -> UserFunction | None:
        scoped = [(*context, *path)] if context and len(path) == 1 else []
        for candidate in (*scoped, tuple(filter(None, path))):
            if self.defining and candidate == self.defining.path:
                return self.defining
            if found := self.environment.function(candidate):
                return found
        return None

    def called(self, path: tuple[str, ...]) -> tuple[tuple[str, ...], bool] | None:
        function = self.function(path)
        return (function.path, self._is_volatile(function)) if function else None

    def _is_volatile(self, function: UserFunction) -> bool:
        """Whether it, or any function that it leads to, calls the likes of RANDOM()."""
        from tidemill.query.resolver.expressions import is_volatile_builtin  # These load on first use.
        from tidemill.query.syntax.parser import parse_expression

        reached = [function]
        for each in reached:
            for node in walk(parse_expression(each.body), subqueries=True):
                if isinstance(node, Call) and is_volatile_builtin(node.name):
                    return True
                if isinstance(node, Call | UserCall):
                    path = (node.name,) if isinstance(node, Call) else node.path
                    if (inner := self._function_from(each.context, path)) and inner not in reached:
                        reached.append(inner)
        return False

    def sort_word(self, parameter: Parameter | Identifier, default: str) -> str:
        """The default stands in while a function is planned without a call."""
        if (name := parameter.name) in self.arguments:
            self.sorts_by.add(name)
            word = self.arguments[name]
            return default if word is None else word
        if isinstance(parameter, Identifier):
            problem = f"Expected ASC, DESC, NULLS FIRST, NULLS LAST or a parameter, but found {name}."
            raise QueryError(Code.SYNTAX, problem)
        return default if self.defining else str(self.parameter(name)).lower()

    def parameter(self, name: str) -> Json:
        self.depends_on_parameters = True
        return parameter_value(self.request.parameters, name)

"""The statements that create and drop indexes, scopes, collections, materialized views and functions."""

from collections.abc import Callable
from dataclasses import replace

from tidemill.documents import errors
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.indexes.indexes import IndexExists, IndexNotFound
from tidemill.query.environment import StatementNames, UserFunction, function_key, locate, not_found
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.functions import lookup
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.index_keys import check_indexable, index_keys
from tidemill.query.operators.rows import elements_of
from tidemill.query.plans import plan_function
from tidemill.query.resolver.expressions import LANGUAGE_FUNCTIONS, WINDOW_FUNCTIONS
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.printer import show
from tidemill.store import Transaction
from tidemill.store.bridge import Bridge
from tidemill.values.json import Json

MAX_NAME_CHARACTERS = 250

# These place an index among Couchbase's index nodes, and mean nothing here.
_PLACEMENT_OPTIONS = {
    "nodes",
    "num_replica",
    "num_partition",
    "secKeySize",
    "docKeySize",
    "arrSize",
    "numDoc",
    "residentRatio",
}

# The failures that IF EXISTS or IF NOT EXISTS allows for.
_EXCUSED: dict[type[s.Definition], tuple[Code, ...]] = {
    s.CreateIndex: (Code.INDEX_EXISTS,),
    s.DropIndex: (Code.NO_SUCH_INDEX, Code.NO_PRIMARY_INDEX),
    s.CreateScope: (Code.SCOPE_EXISTS,),
    s.DropScope: (Code.NO_SUCH_SCOPE,),
    s.CreateCollection: (Code.COLLECTION_EXISTS,),
    s.DropCollection: (Code.NO_SUCH_KEYSPACE,),
    s.CreateView: (Code.COLLECTION_EXISTS,),
    s.DropView: (Code.NO_SUCH_KEYSPACE, Code.NO_SUCH_SCOPE),
    s.CreateFunction: (Code.FUNCTION_EXISTS,),
    s.DropFunction: (Code.NO_SUCH_FUNCTION,),
}


class Definitions:
    def __init__(
        self,
        names: StatementNames,
        bridge: Bridge,
        check: Callable[[], None],
        evaluate: Callable[[t.Expr | None], Json],
    ) -> None:
        self._names, self._wait, self._check, self._evaluate = names, bridge.wait, check, evaluate
        self._environment = names.environment
        self._catalog = names.environment.database.catalog

    def apply(self, statement: s.Definition) -> None:
        try:
            self._apply(statement)
        except (QueryError, errors.DocumentError, IndexExists, IndexNotFound) as error:
            coded = _coded(error, statement)
            if not (statement.optional and coded.code in _EXCUSED.get(type(statement), ())):
                raise coded from None

    def _apply(self, statement: s.Definition) -> None:
        match statement:
            case s.CreateIndex():
                self._create_index(statement)
            case s.AlterIndex():
                self._alter_index(statement)
            case s.DropIndex(keyspace, name=name):
                self._wait(self._environment.indexes.drop(self._collection(keyspace).uid, name))
            case s.BuildIndexes():
                self._build(statement)
            case s.CreateScope(keyspace):
                self._wait(self._catalog.create_scope(*self._scope(keyspace)))
            case s.DropScope(keyspace):
                self._wait(self._catalog.drop_scope(*self._scope(keyspace)))
            case s.CreateCollection(keyspace, options=options):
                created = self._collection_name(keyspace)
                self._wait(self._catalog.create_collection(created, max_ttl=self._max_ttl(options) or 0))
            case s.AlterCollection(keyspace, options=options):
                altered = self._collection_name(keyspace)
                self._wait(self._catalog.update_collection(altered, max_ttl=self._max_ttl(options)))
            case s.DropCollection(keyspace):
                self._wait(self._catalog.drop_collection(self._collection_name(keyspace)))
            case s.CreateView():
                self._create_view(statement)
            case s.DropView(keyspace):
                self._drop_view(self._collection_name(keyspace))
            case s.CreateFunction():
                self._create_function(statement)
            case s.DropFunction(keyspace):
                self._drop_function(self._function_path(keyspace))
            case s.UpdateStatistics(keyspace):
                self._collection(keyspace)  # The planner keeps no statistics, so there are none to update.

    def _collection(self, keyspace: t.Keyspace) -> Collection:
        name = locate(keyspace, self._names.context)
        self._names.need("index", *name)
        return self._environment.collection(name)

    def _collection_name(self, keyspace: t.Keyspace) -> Keyspace:
        name = locate(keyspace, self._names.context)
        if len(keyspace.path) == 1 and (keyspace.namespace or not self._names.context):
            raise QueryError(
                Code.SYNTAX, "Name the collection as BUCKET.SCOPE.COLLECTION, or set query_context."
            )
        self._names.need("manage", name.bucket)
        return name

    def _scope(self, keyspace: t.Keyspace) -> tuple[str, ...]:
        if len(keyspace.path) != 2:
            raise QueryError(Code.SYNTAX, "Name the scope as BUCKET.SCOPE.")
        self._names.need("manage", keyspace.path[0])
        return keyspace.path

    def _options(self, expression: t.Expr | None, allowed: set[str]) -> dict[str, Json]:
        options = self._evaluate(expression) if expression else {}
        if type(options) is not dict:
            raise QueryError(Code.INVALID_VALUE, "WITH takes an object of options.")
        for name in options.keys() - allowed:
            raise unsupported(f"The option {name!r}")
        return options

    def _max_ttl(self, options: t.Expr | None) -> int | None:
        max_ttl: int | None = self._options(options, {"maxTTL"}).get("maxTTL")
        if max_ttl is not None and type(max_ttl) is not int:
            raise QueryError(Code.INVALID_VALUE, "maxTTL must be a whole number of seconds.")
        return max_ttl

    def _alter_index(self, alter: s.AlterIndex) -> None:
        """All that it can say is where replicas go, so it is only checked."""
        indexes = self._environment.indexes.of(self._collection(alter.keyspace).uid)
        if all(index.name != alter.name for index in indexes):
            raise QueryError(Code.NO_SUCH_INDEX, f"Index not found: {alter.name}")
        self._options(alter.options, {"action", "replicaId", *_PLACEMENT_OPTIONS})

    def _create_index(self, create: s.CreateIndex) -> None:
        collection, indexes = self._collection(create.keyspace), self._environment.indexes
        definition = index_definition(create)
        deferred = self._options(create.options, {"defer_build", *_PLACEMENT_OPTIONS}).get(
            "defer_build", False
        )
        self._wait(indexes.create(collection.uid, create.name, definition, deferred=bool(deferred)))
        self._wait(indexes.wait_until_built(collection.uid, create.name), self._check)

    def _build(self, build: s.BuildIndexes) -> None:
        collection = self._collection(build.keyspace)
        names = [name for expression in build.names for name in elements_of(self._evaluate(expression))]
        if any(type(name) is not str for name in names):
            raise QueryError(Code.INVALID_VALUE, "BUILD INDEX takes index names, or arrays of them.")
        self._wait(self._environment.indexes.build(collection.uid, names))

    def _create_view(self, create: s.CreateView) -> None:
        name, views = self._collection_name(create.keyspace), self._environment.views
        waits = self._options(create.options, {"wait"}).get("wait", True)
        if type(waits) is not bool:
            raise QueryError(Code.INVALID_VALUE, "wait must be true or false.")
        assert views is not None
        self._wait(views.create(name, create, self._names))
        if waits:
            self._wait(views.wait_until_built(name), self._check)

    def _drop_view(self, name: Keyspace) -> None:
        if not self._environment.collection(name).is_view:
            raise QueryError(Code.INVALID_VALUE, f"{name} is not a materialized view. Use DROP COLLECTION.")
        self._wait(self._catalog.drop_collection(name))

    def _function_path(self, name: t.Keyspace) -> tuple[str, ...]:
        context = self._names.context
        path = (*context, *name.path) if context and len(name.path) == 1 and not name.namespace else name.path
        if len(path) not in (1, 3):
            raise QueryError(Code.SYNTAX, "Name the function as NAME or BUCKET.SCOPE.NAME.")
        self._names.need("define" if len(path) > 1 else "define_global", *path[:-1])
        return path

    def _create_function(self, create: s.CreateFunction) -> None:
        path = self._function_path(create.keyspace)
        check_function_name(path[-1])
        if (owner := self._environment.owner_of(path)) is None:
            raise QueryError(Code.NO_SUCH_SCOPE, f"Scope not found: default:{'.'.join(path[:2])}")
        if create.parameters and len(set(create.parameters)) < len(create.parameters):
            raise QueryError(Code.SYNTAX, "A function's parameters must have different names.")
        function = UserFunction(path, create.parameters, create.body, owner)
        plan_function(function, replace(self._names, context=function.context, defining=function))

        def store(functions: dict[str, UserFunction], _: Transaction) -> None:
            for key, each in list(functions.items()):
                if each.owner != self._environment.owner_of(each.path):
                    del functions[key]
            if function_key(path) in functions and not create.replace:
                raise QueryError(Code.FUNCTION_EXISTS, f"Function {path[-1]} already exists.")
            functions[function_key(path)] = function

        self._wait(self._environment.functions.update(store))

    def _drop_function(self, path: tuple[str, ...]) -> None:
        if self._environment.function(path) is None:
            raise QueryError(Code.NO_SUCH_FUNCTION, f"Function not found: {'.'.join(path)}")
        self._wait(self._environment.functions.remove(function_key(path)))


def index_definition(create: s.CreateIndex) -> dict[str, Json]:
    """As it is stored. Raises if it cannot be built."""
    _check_name(create.name)
    # The keyspace's name stands for the document, unless a loop variable takes it.
    if t.Var(own_name := create.keyspace.path[-1]) not in t.walk(create):
        create = t.substitute(create, {t.Identifier(own_name): t.Self()})
    check_indexable(*create.keys, create.where)
    definition = {"keys": list(map(show, create.keys)), "condition": create.where and show(create.where)}
    if create.partition:
        definition["partition"] = f"HASH({','.join(map(show, create.partition))})"
    index_keys(definition)
    return definition


def is_built_in(name: str) -> bool:
    name = name.lower()
    return bool(lookup(name)) or name in {*AGGREGATES, *WINDOW_FUNCTIONS, *LANGUAGE_FUNCTIONS}


def check_function_name(name: str) -> None:
    _check_name(name)
    if is_built_in(name):
        raise QueryError(Code.SYNTAX, f"{name.upper()} is a built-in function; choose another name.")


def _check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_CHARACTERS or not name.isprintable():
        raise QueryError(Code.SYNTAX, f"A name must have 1 to {MAX_NAME_CHARACTERS} printable characters.")


def _coded(error: Exception, statement: s.Definition) -> QueryError:
    match error, statement:
        case QueryError(), _:
            return error
        case IndexExists(), s.CreateIndex(name=name):
            return QueryError(Code.INDEX_EXISTS, f"The index {name} already exists.")
        case IndexNotFound(), s.DropIndex(name=s.PRIMARY_INDEX):
            return QueryError(Code.NO_PRIMARY_INDEX, "Primary index not found.")
        case IndexNotFound(), _:
            return QueryError(Code.NO_SUCH_INDEX, f"Index not found: {error}")
        case errors.KeyspaceNotFound(), _:
            return not_found(error, ".".join(statement.keyspace.path))
        case errors.KeyspaceExists(level=level), _:
            return QueryError(Code.SCOPE_EXISTS if level == "Scope" else Code.COLLECTION_EXISTS, f"{error}.")
    return QueryError(Code.INVALID_VALUE, f"{error}.")

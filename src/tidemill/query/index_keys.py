"""What an index's definition means: its columns, and the keys that it gives a document."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NoReturn

from tidemill.indexes.service import Definition
from tidemill.query.compiler.kernels import Compiler
from tidemill.query.compiler.layout import Batch, document_layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import FunctionError, functions
from tidemill.query.operators.decoding import decode
from tidemill.query.ranges import Column
from tidemill.query.resolver.queries import QueryResolver
from tidemill.query.resolver.scope import Scope
from tidemill.query.run import Frame, Run
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse_expression, parse_index_key
from tidemill.query.syntax.statements import FlattenKeys, IndexKey
from tidemill.store import DELETED, Page
from tidemill.values import sortable
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

DOCUMENT = t.Var("document", -3)
"""What an index's expressions call the document."""


@dataclass(frozen=True)
class Level:
    """One `ARRAY ... FOR variable IN collection WHEN condition` of an array key."""

    variable: t.Var
    collection: t.Expr
    condition: t.Expr | None


@dataclass(frozen=True)
class Key:
    """A key of the definition. An array key has levels, and with FLATTEN_KEYS several columns."""

    columns: tuple[Column, ...]
    levels: tuple[Level, ...] = ()


def _not_indexable(what: str) -> NoReturn:
    raise QueryError(Code.SEMANTICS, f"{what} cannot be indexed: an index depends on the document alone.")


def check_indexable(*roots: t.Node | None) -> None:
    """Takes a definition as it was parsed."""
    for node in t.walk(*roots):
        match node:
            case t.Subquery() | t.Parameter() | t.UserCall():
                _not_indexable("A subquery, parameter or user function")
            case t.Call(name) if name.lower() in functions() and not functions()[name.lower()].deterministic:
                _not_indexable(f"{name.upper()}()")


class _NoNames:
    def keyspace(self, keyspace: t.Keyspace) -> t.Stored:
        _not_indexable("A keyspace")

    def function(self, path: tuple[str, ...]) -> tuple[str, ...] | None:
        _not_indexable(f"The function {path[-1]}, which is not built in,")

    def parameter(self, name: str) -> Json:
        _not_indexable("A parameter")


class DocumentExpressions:
    """Resolves and compiles expressions that see one document and nothing else."""

    def __init__(self) -> None:
        self.resolver = QueryResolver(_NoNames())
        self.resolver.documents.add(DOCUMENT)
        self.scope = Scope(variables=frozenset({DOCUMENT}), default=DOCUMENT)
        self.compiler = Compiler(lambda subquery: _not_indexable("A subquery"))


class IndexKeys:
    def __init__(self, definition: Definition) -> None:
        expressions = DocumentExpressions()
        self._resolver, scope, compiler = expressions.resolver, expressions.scope, expressions.compiler
        written = [parse_index_key(text) for text in definition.keys]
        self.keys = [self._key(key, scope, leading=not number) for number, key in enumerate(written)]
        self.condition = self._resolver.resolve(parse_expression(definition.condition), scope) if definition.condition else None
        self.has_array = any(key.levels for key in self.keys)
        if sum(bool(key.levels) for key in self.keys) > 1:
            raise QueryError(Code.SEMANTICS, "An index can have only one array key.")
        values = [_values_of(key) for key in self.keys]
        self._layout = document_layout(DOCUMENT, *values, self.condition)
        self._values = [compiler.values(self._layout, each) for each in values]
        self._admitted = self.condition and compiler.positions_where(self._layout, self.condition)

    def _key(self, key: IndexKey, scope: Scope, leading: bool) -> Key:
        levels: list[Level] = []
        expression = key.expression
        while isinstance(expression, t.Each):
            element = t.Var(f"element{len(levels)}", DOCUMENT.serial)
            match expression.array:
                case t.Comprehension("ARRAY", value, (t.Loop(variable, collection, None, False),), condition):
                    array, scope = self._resolver.resolve(collection, scope), scope.with_variable(variable.name, element)
                    levels.append(Level(element, array, self._resolver.optional(condition, scope)))
                    expression = value
                case whole:
                    levels.append(Level(element, self._resolve(whole, scope), None))
                    expression, scope = t.Identifier(""), scope.with_variable("", element)
        parts = expression.keys if levels and isinstance(expression, FlattenKeys) else [IndexKey(expression, key.descending)]
        holds_missing = not levels and (key.include_missing or not leading)
        columns = (Column(self._resolve(part.expression, scope), part.descending, holds_missing) for part in parts)
        return Key(tuple(columns), tuple(levels))

    def _resolve(self, expression: t.Expr, scope: Scope) -> t.Expr:
        if any(isinstance(node, t.Each | FlattenKeys) for node in t.walk(expression)):
            raise QueryError(Code.SEMANTICS, "ALL, DISTINCT and FLATTEN_KEYS go only in ARRAY ... FOR one variable IN ... END.")
        return self._resolver.resolve(expression, scope)

    def __call__(self, page: Page) -> list[list[bytes]]:
        """The keys of each document in a page."""
        rows = decode(page, self._layout)
        try:
            keys = self._keys_of(rows)
        except (FunctionError, ArithmeticError):
            keys = [self._keys_unless_failing(row) for row in rows]
        return keys if page.all_json else [each if kind < DELETED else [] for kind, each in zip(page.kinds, keys, strict=True)]

    def _keys_unless_failing(self, row: tuple[Any, ...]) -> list[bytes]:
        try:
            return self._keys_of([row])[0]
        except (FunctionError, ArithmeticError):
            return []

    def _keys_of(self, rows: Batch) -> list[list[bytes]]:
        frame = Frame(Run.detached(), {})
        if self._admitted is None:
            return self._encoded(rows, frame)
        positions = self._admitted.bind(frame)(rows)
        keys: list[list[bytes]] = [[]] * len(rows)
        for position, each in zip(positions, self._encoded([rows[p] for p in positions], frame), strict=True):
            keys[position] = each
        return keys

    def _encoded(self, rows: Batch, frame: Frame) -> list[list[bytes]]:
        parts = [
            _choices(key, kernel.bind(frame)(rows), leading=not number)
            for number, (key, kernel) in enumerate(zip(self.keys, self._values, strict=True))
        ]
        return parts[0] if len(parts) == 1 else [list(map(b"".join, product(*each))) for each in zip(*parts, strict=True)]


def _values_of(key: Key) -> t.Expr:
    """For an array key: arrays as deep as its levels, and innermost the values of its columns."""
    if not key.levels:
        return key.columns[0].expression
    value: t.Expr = t.ArrayOf(tuple(column.expression for column in key.columns))
    for level in reversed(key.levels):
        value = t.Comprehension("ARRAY", value, (t.Loop(level.variable, level.collection),), level.condition)
    return value


def _choices(key: Key, values: list[Json], leading: bool) -> list[list[bytes]]:
    """What each document may have in one key's place. A document with no leading key is left out."""
    first, descending = key.columns[0], [column.descending for column in key.columns]
    if not key.levels:
        encoded = map(sortable.encode, values)
        pairs = zip(values, map(sortable.invert, encoded) if first.descending else encoded, strict=True)
        return [[each] if first.holds_missing or value is not MISSING else [] for value, each in pairs]
    none = [] if leading else [sortable.composite([MISSING] * len(descending), descending)]
    choices = []
    for value in values:
        elements = [value]
        for _ in key.levels:
            elements = [element for array in elements if type(array) is list for element in array]
        choices.append(list({sortable.composite(element, descending) for element in elements}) or none)
    return choices


@lru_cache(1024)
def index_keys(definition: Definition) -> IndexKeys:
    return IndexKeys(definition)

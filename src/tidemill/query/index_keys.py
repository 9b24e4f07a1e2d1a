"""What an index's definition means: its columns, and the keys that it gives a document.

A definition is stored as {"keys": [...], "condition": ...}, in SQL++ text. A primary index has no keys.
A "partition" is only kept to be shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from operator import add
from typing import NoReturn

from tidemill.feed.local import Check
from tidemill.query.compiler.kernels import Compiler, Kernel
from tidemill.query.compiler.layout import Batch, document_layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import FunctionError, functions
from tidemill.query.operators.decoding import Decoder
from tidemill.query.ranges import Column
from tidemill.query.resolver.queries import QueryResolver
from tidemill.query.resolver.scope import Scope
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse_expression, parse_index_key
from tidemill.query.syntax.statements import FlattenKeys, IndexKey
from tidemill.store import Page
from tidemill.values import sortable
from tidemill.values.collation import MISSING, truth
from tidemill.values.json import Json

DOCUMENT = t.Var("document", -3)
"""What an index's expressions call the document."""

FUNCTIONS_REVISION = 1
"""Raise it in a release that changes what a function gives. Indexes that call any are then built again."""

Entries = tuple[Sequence[int], Sequence[bytes]]
"""Rows of a page, and a key for each. A row may have many keys, or none."""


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
            case t.Call(name) if name.lower() == "evaluate":
                _not_indexable("EVALUATE()")
            case t.Call(name) if name.lower() in functions() and not functions()[name.lower()].deterministic:
                _not_indexable(f"{name.upper()}()")


class _NoNames:
    def keyspace(self, keyspace: t.Keyspace, actions: object = ()) -> t.Stored:
        _not_indexable("A keyspace")

    def matching(self, pattern: t.Keyspace) -> NoReturn:
        _not_indexable("A keyspace")

    def called(self, path: tuple[str, ...]) -> NoReturn:
        _not_indexable(f"The function {path[-1]}, which is not built in,")

    def parameter(self, name: str) -> Json:
        _not_indexable("A parameter")

    def sort_word(self, parameter: t.Expr, default: str) -> NoReturn:
        _not_indexable("A parameter")


class DocumentExpressions:
    """Resolves and compiles expressions that see one document and nothing else."""

    def __init__(self) -> None:
        self.resolver = QueryResolver(_NoNames())
        self.resolver.documents.add(DOCUMENT)
        self.scope = Scope(variables=frozenset({DOCUMENT}), default=DOCUMENT)
        self.compiler = Compiler(lambda subquery: _not_indexable("A subquery"))


class IndexKeys:
    def __init__(self, keys: tuple[str, ...], condition: str | None) -> None:
        expressions = DocumentExpressions()
        self._resolver, scope, compiler = expressions.resolver, expressions.scope, expressions.compiler
        written = [parse_index_key(text) for text in keys]
        self.keys = [self._key(key, scope, leading=not number) for number, key in enumerate(written)]
        self.condition = self._resolver.resolve(parse_expression(condition), scope) if condition else None
        self.has_array = any(key.levels for key in self.keys)
        if sum(bool(key.levels) for key in self.keys) > 1:
            raise QueryError(Code.SEMANTICS, "An index can have only one array key.")
        values = [_values_of(key) for key in self.keys]
        has_calls = any(isinstance(node, t.Call) for node in t.walk(*values, self.condition))
        self.revision = FUNCTIONS_REVISION if has_calls else 0
        layout = document_layout(DOCUMENT, *values, self.condition)
        self._decoder = Decoder(layout)
        self.parts = self._decoder.parts
        self._values = [compiler.values(layout, each) for each in values]
        self._admitted = compiler.values(layout, self.condition) if self.condition else None

    def _key(self, key: IndexKey, scope: Scope, leading: bool) -> Key:
        levels: list[Level] = []
        expression = key.expression
        while isinstance(expression, t.Each):
            element = t.Var(f"element{len(levels)}", DOCUMENT.serial)
            match expression.array:
                case t.Comprehension("ARRAY", value, (t.Loop(variable, collection, None, False),), condition):
                    array = self._resolver.resolve(collection, scope)
                    scope = scope.with_variable(variable.name, element)
                    levels.append(Level(element, array, self._resolver.optional(condition, scope)))
                    expression = value
                case whole:
                    levels.append(Level(element, self._resolve(whole, scope), None))
                    expression, scope = t.Identifier(""), scope.with_variable("", element)
        parts: Sequence[IndexKey] = [IndexKey(expression, key.descending)]
        if levels and isinstance(expression, FlattenKeys):
            parts = expression.keys
        holds_missing = not levels and (key.include_missing or not leading)
        columns = (
            Column(self._resolve(part.expression, scope), part.descending, holds_missing) for part in parts
        )
        return Key(tuple(columns), tuple(levels))

    def _resolve(self, expression: t.Expr, scope: Scope) -> t.Expr:
        if any(isinstance(node, t.Each | FlattenKeys) for node in t.walk(expression)):
            raise QueryError(
                Code.SEMANTICS,
                "ALL, DISTINCT and FLATTEN_KEYS go only in ARRAY ... FOR one variable IN ... END.",
            )
        return self._resolver.resolve(expression, scope)

    def __call__(self, page: Page) -> Entries:
        """Keys grow a column at a time, while the rows that they belong to are dropped or repeated."""
        rows = self._decoder.rows(page)
        numbers: Sequence[int] = range(len(rows))
        if self._admitted:
            numbers = list(compress(numbers, map(truth, values_or_missing(self._admitted, rows))))
        encoded: Sequence[bytes] = []
        for key, kernel in zip(self.keys, self._values, strict=True):
            values = values_or_missing(kernel, rows if type(numbers) is range else [rows[n] for n in numbers])
            is_leading = key is self.keys[0]
            if key.levels:
                parts = [_elements(key, value, is_leading) for value in values]
                numbers = [number for number, each in zip(numbers, parts, strict=True) for _ in each]
                starts = [b""] * len(parts) if is_leading else encoded
                encoded = [start + part for start, each in zip(starts, parts, strict=True) for part in each]
                continue
            if not key.columns[0].holds_missing and MISSING in values:
                present = [value is not MISSING for value in values]
                numbers, values = list(compress(numbers, present)), list(compress(values, present))
            column = sortable.encode_column(values)
            column = list(map(sortable.invert, column)) if key.columns[0].descending else column
            encoded = column if is_leading else list(map(add, encoded, column))
        return numbers, encoded


def values_or_missing(kernel: Kernel, rows: Batch, check: Check = lambda: None) -> list[Json]:
    """A document on which an expression fails must hold up neither the index nor its other keys."""
    try:
        return kernel.bind(Frame.detached(check))(rows)
    except (QueryError, FunctionError, ArithmeticError, RecursionError, UnicodeError):
        return [values_or_missing(kernel, [row], check)[0] for row in rows] if len(rows) > 1 else [MISSING]


def _values_of(key: Key) -> t.Expr:
    """For an array key: arrays as deep as its levels, and innermost the values of its columns."""
    if not key.levels:
        return key.columns[0].expression
    value: t.Expr = t.ArrayOf(tuple(column.expression for column in key.columns))
    for level in reversed(key.levels):
        value = t.Comprehension("ARRAY", value, (t.Loop(level.variable, level.collection),), level.condition)
    return value


def _elements(key: Key, value: Json, is_leading: bool) -> set[bytes]:
    """With no elements, a document is left out if the array key leads, and has MISSING there if not."""
    elements, descending = [value], [column.descending for column in key.columns]
    for _ in key.levels:
        elements = [element for array in elements if type(array) is list for element in array]
    if not elements and not is_leading:
        elements = [[MISSING] * len(descending)]
    return {sortable.composite(element, descending) for element in elements}


_compiled = lru_cache(1024)(IndexKeys)


def index_keys(definition: Json) -> IndexKeys | None:
    return _compiled(tuple(definition["keys"]), definition["condition"]) if definition["keys"] else None

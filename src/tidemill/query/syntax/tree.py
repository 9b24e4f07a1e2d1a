"""The tree of expressions and SELECT statements.

Nodes are immutable and compare by structure, which is how a GROUP BY key or an index key is recognised
elsewhere in a statement. The parser, and any other front end, writes names as `Identifier` and `Keyspace`;
name resolution replaces them with `Var` and `Stored`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple

from tidemill.columns.lens import NO_LENS, Lens
from tidemill.values.json import Json


class Node(msgspec.Struct, frozen=True, cache_hash=True):
    pass


class Expr(Node, frozen=True):
    pass


class Literal(Expr, frozen=True):
    value: Json

    # Python holds that True == 1 and cannot hash a list; the printed form has neither fault.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and repr(self.value) == repr(other.value)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.value if isinstance(self.value, str | int | float) else None)


class Identifier(Expr, frozen=True):
    """A variable if one of this name is in scope, otherwise a field of the only FROM term."""

    name: str
    ignore_case: bool = False


class Self(Expr, frozen=True):
    """An object of the FROM terms by alias, as `*` gives; in an index, the document."""


class Var(Expr, frozen=True):
    """A variable. Name resolution numbers the variables, so that equal names stay apart."""

    name: str
    serial: int = 0


class Meta(Expr, frozen=True):
    """The metadata of the document in a variable: what `META(variable)` resolves to."""

    variable: Var


class Parameter(Expr, frozen=True):
    """`$name`, without the dollar sign. Positional parameters are named "1", "2" and so on."""

    name: str


class Field(Expr, frozen=True):
    base: Expr
    name: str


class Operation(Expr, frozen=True):
    """An operator applied to its operands.

    - `AND`, `OR` and `||` take any number; `NOT`, `EXISTS` and `NEGATE` take one.
    - `=`, `<`, `<=`, `IN`, `WITHIN`, `+`, `-`, `*`, `/`, `%` and `^` take two. `a > b` is written `b < a`,
      and `a != b` is written `NOT a = b`.
    - `LIKE` takes a value, a pattern and perhaps an escape; `BETWEEN` a value and two bounds.
    - `IS NULL`, `IS MISSING` and `IS VALUED` take one; `IS DISTINCT FROM` takes two.
    - `[]` is an element, `[:]` a slice with up to two bounds, `[*]` the starred array, `.[]` a computed field
      and `.[]i` one that ignores case.
    """

    operator: str
    operands: tuple[Expr, ...]


class Call(Expr, frozen=True):
    """A function call. `occurrence` keeps apart calls such as RANDOM() that only look equal."""

    name: str
    arguments: tuple[Expr, ...] = ()
    occurrence: int = 0


class UserCall(Expr, frozen=True):
    """A call of a function made with CREATE FUNCTION."""

    path: tuple[str, ...]
    arguments: tuple[Expr, ...]
    occurrence: int = 0


class Evaluate(Expr, frozen=True):
    """EVALUATE(text, parameters): the results of a query that is known only as it runs."""

    arguments: tuple[Expr, ...]


class TextSearch(Expr, frozen=True):
    """What a search of a collection's text index finds: the `keys` in order, or the `hits` by key."""

    collection_id: int
    field: str | None
    request: Expr
    part: str


class ArrayOf(Expr, frozen=True):
    elements: tuple[Expr, ...]


class ObjectOf(Expr, frozen=True):
    members: tuple[tuple[Expr, Expr], ...]


class Case(Expr, frozen=True):
    """With a `subject`, a branch is taken when its first part equals that, and without when it is true."""

    branches: tuple[tuple[Expr, Expr], ...]
    otherwise: Expr
    subject: Expr | None = None


class Loop(Node, frozen=True):
    """`[position:]variable IN|WITHIN collection`."""

    variable: Var
    collection: Expr
    position: Var | None = None
    within: bool = False


class Quantified(Expr, frozen=True):
    """`quantifier` is `ANY`, `EVERY` or `ANY AND EVERY`."""

    quantifier: str
    loops: tuple[Loop, ...]
    condition: Expr


class Comprehension(Expr, frozen=True):
    """`kind` is `ARRAY`, `FIRST` or `OBJECT`; only the last has a `name`."""

    kind: str
    value: Expr
    loops: tuple[Loop, ...]
    condition: Expr | None = None
    name: Expr | None = None


class Each(Expr, frozen=True):
    """`ALL array` or `DISTINCT array` in an index key: one entry for each element."""

    array: Expr
    distinct: bool


class SortTerm(Node, frozen=True):
    expression: Expr
    descending: bool = False
    nulls_first: bool | None = None


class OpenSortTerm(SortTerm, frozen=True):
    """A term that takes "asc" or "desc", or "first" or "last" for nulls, from parameters."""

    direction: Parameter | Identifier | None = None
    nulls: Parameter | Identifier | None = None


class FrameBound(Node, frozen=True):
    """`direction` is -1 for PRECEDING, 0 for CURRENT ROW and 1 for FOLLOWING. No distance means UNBOUNDED."""

    direction: int
    distance: Expr | None = None


class WindowFrame(Node, frozen=True):
    unit: str
    start: FrameBound
    end: FrameBound
    exclude: str = "NO OTHERS"


class Window(Node, frozen=True):
    base: str | None = None
    partition: tuple[Expr, ...] = ()
    order: tuple[SortTerm, ...] = ()
    frame: WindowFrame | None = None


class Aggregate(Expr, frozen=True):
    """An aggregate, or with `over` a window function. COUNT(*) has no arguments."""

    name: str
    arguments: tuple[Expr, ...] = ()
    distinct: bool = False
    filter: Expr | None = None
    over: Window | None = None
    ignore_nulls: bool = False
    from_last: bool = False


class Subquery(Expr, frozen=True):
    """`captures` lists what the query takes from the scopes around it; name resolution fills it in."""

    select: Select
    captures: tuple[Expr, ...] = ()


class Keyspace(Expr, frozen=True):
    """`bucket`, `bucket.scope.collection`, or a collection of the request's query context."""

    path: tuple[str, ...]
    namespace: str | None = None
    lens: Lens = NO_LENS


class Keyspaces(Expr, frozen=True):
    """Several keyspaces that are read as one, as a name with `*` in it gives."""

    members: tuple[Expr, ...]


class Stored(Expr, frozen=True):
    """A keyspace that was found in the catalog."""

    collection_id: int
    bucket: str
    scope: str
    collection: str
    lens: Lens = NO_LENS


class Source(Node, frozen=True):
    """A FROM term, or the target of a write."""

    expression: Expr
    variable: Var
    explicit_alias: bool = True
    keys: Expr | None = None
    validate_keys: bool = False
    index_hints: tuple[str, ...] = ()


class Join(Node, frozen=True):
    """`kind` is `JOIN`, `NEST` or `UNNEST`. `ON KEYS` is held as the source's `keys`."""

    kind: str
    source: Source
    outer: bool = False
    on: Expr | None = None


class Binding(Node, frozen=True):
    variable: Var
    expression: Expr


class With(Node, frozen=True):
    """One WITH term. When it is recursive, `expression` is the anchor and `step` is repeated."""

    variable: Var
    expression: Expr
    recursive: bool = False
    step: Expr | None = None
    distinct: bool = False
    cycle: tuple[Expr, ...] = ()
    options: Expr | None = None


class ResultTerm(Node, frozen=True):
    """`expression [AS alias]`, `expression.*`, or with no expression `*`."""

    expression: Expr | None
    alias: str | None = None
    star: bool = False


class Projection(Node, frozen=True):
    terms: tuple[ResultTerm, ...]
    raw: bool = False
    distinct: bool = False
    exclude: tuple[Expr, ...] = ()


class Grouping(Node, frozen=True):
    keys: tuple[ResultTerm, ...] = ()
    group_as: Var | None = None
    letting: tuple[Binding, ...] = ()
    having: Expr | None = None


class Block(Node, frozen=True):
    """One SELECT ... FROM ... WHERE ... GROUP BY."""

    projection: Projection
    source: Source | None = None
    joins: tuple[Join, ...] = ()
    let: tuple[Binding, ...] = ()
    where: Expr | None = None
    grouping: Grouping | None = None
    windows: tuple[tuple[str, Window], ...] = ()


class SetOperation(Node, frozen=True):
    """`operator` is `UNION`, `INTERSECT` or `EXCEPT`."""

    operator: str
    distinct: bool
    left: Select
    right: Select


class Statement(Node, frozen=True):
    pass


class Select(Statement, frozen=True):
    body: Block | SetOperation | Select
    order: tuple[SortTerm, ...] = ()
    limit: Expr | None = None
    offset: Expr | None = None
    withs: tuple[With, ...] = ()


RESULT = Var("result", -1)
"""A finished row, which is all that the ORDER BY of a set operation or a CYCLE clause can see."""

T = TypeVar("T")


def operation(operator: str, *operands: Expr) -> Operation:
    return Operation(operator, operands)


def between(value: Expr, low: Expr, high: Expr) -> Operation:
    """BETWEEN as the two comparisons that it stands for in a condition."""
    return operation("AND", operation("<=", low, value), operation("<=", value, high))


def children(parent: Node | tuple[object, ...]) -> Iterator[Node]:
    """The nodes directly below a node, or in a (nested) tuple."""
    for part in astuple(parent) if isinstance(parent, Node) else parent:
        if isinstance(part, Node):
            yield part
        elif type(part) is tuple:
            yield from children(part)


def walk(*roots: object, subqueries: bool = False) -> Iterator[Node]:
    """Every node at or below the roots. A subquery shows only its captures unless `subqueries` is set."""
    stack = list(children(roots))[::-1]
    while stack:
        node = stack.pop()
        yield node
        below = node.captures if isinstance(node, Subquery) and not subqueries else node
        stack += list(children(below))[::-1]


def map_children(node: T, change: Callable[[Any], Any]) -> T:
    """A copy of a node or tuple in which each node directly below has gone through `change`."""
    if isinstance(node, Literal) or not isinstance(node, Node | tuple):
        return node
    parts = astuple(node) if isinstance(node, Node) else node
    changed = [change(part) if isinstance(part, Node) else map_children(part, change) for part in parts]
    return type(node)(*changed) if isinstance(node, Node) else tuple(changed)  # type: ignore[return-value]


def substitute(node: T, replacements: dict[Expr, Expr]) -> T:
    if isinstance(node, Expr) and node in replacements:
        return replacements[node]  # type: ignore[return-value]
    return map_children(node, lambda child: substitute(child, replacements))


def variables(*roots: object) -> set[Var]:
    return {variable for _, variable in references(*roots)}


def references(*roots: object) -> Iterator[tuple[Expr, Var]]:
    """Each use of a variable, as `v`, `v.field`, `META(v)` or `META(v).field`, with that variable."""
    stack = list(children(roots))
    while stack:
        match node := stack.pop():
            case (Var() as variable) | Meta(variable) | Field((Var() as variable) | Meta(variable)):
                yield node, variable
            case Subquery(_, captures):
                stack += captures
            case _:
                stack += children(node)


def is_volatile(*roots: object, subqueries: bool = False) -> bool:
    """Whether evaluating it twice may give two answers. A subquery that captures nothing is run only once."""
    return any(
        (isinstance(node, Call | UserCall) and node.occurrence)
        or isinstance(node, Evaluate)
        or (
            not subqueries
            and isinstance(node, Subquery)
            and node.captures
            and is_volatile(node, subqueries=True)
        )
        for node in walk(*roots, subqueries=subqueries)
    )


def conjuncts(condition: Expr | None) -> list[Expr]:
    if isinstance(condition, Operation) and condition.operator == "AND":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [] if condition is None else [condition]


def conjunction(conditions: list[Expr]) -> Expr | None:
    return Operation("AND", tuple(conditions)) if len(conditions) > 1 else next(iter(conditions), None)


def first_block(select: Select) -> Block:
    """The block that gives a query's results their names."""
    body = select.body
    return (
        body
        if isinstance(body, Block)
        else first_block(body.left if isinstance(body, SetOperation) else body)
    )


def implied_name(expression: Expr) -> str | None:
    """The name that a result, FROM term or object member gets when it has no alias."""
    match expression:
        case Identifier(name) | Field(_, name) | Operation(".[]i", (_, Literal(str(name)))):
            return name
        case Operation(".[]" | ".[]i", (_, Identifier() | Field() as computed)):
            return computed.name
        case Keyspace(path):
            return path[-1]
    return None

"""SQL++ values in SQL. A value has an expression for each kind that it may be of. At most one is not NULL.

A field that only ever held strings is thus one plain column, and comparing it is one plain comparison.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidemill.columns.duck import Parameters
from tidemill.columns.schema import SQL_TYPES, Summary, Unsupported
from tidemill.columns.shredding import as_array, by_kind
from tidemill.values.json import Json, loads
from tidemill.values.missing import MISSING

LONGEST_SQL = 50_000
EXACT_IN_DOUBLE = 2**53
NUMBERS = ("integer", "float", "huge")
COMPOSITES = ("array", "object")
# The types of SQL++ in their order, with the kinds of each.
TYPES = {
    "boolean": ("boolean",),
    "number": NUMBERS,
    "string": ("string",),
    "array": ("array",),
    "object": ("object",),
}
VALUED = tuple(kind for kinds in TYPES.values() for kind in kinds)

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_READERS: dict[str, Callable[[Any], Json]] = {
    "null": lambda _: None,
    "huge": int,
    **dict.fromkeys(COMPOSITES, lambda text: loads(text.partition(":")[2])),
}


@dataclass(frozen=True)
class Value:
    parts: dict[str, str] = field(default_factory=dict)
    largest: float = 0
    is_ascii: bool = True
    is_opaque: bool = False

    def __post_init__(self) -> None:
        if sum(map(len, self.parts.values())) > LONGEST_SQL:
            raise Unsupported("an expression is too large")

    def only(self, *kinds: str) -> "Value":
        return self.with_parts({kind: sql for kind, sql in self.parts.items() if kind in kinds})

    def with_parts(self, parts: dict[str, str]) -> "Value":
        return Value(parts, self.largest, self.is_ascii, self.is_opaque)

    def sql(self, kind: str) -> str:
        return self.parts.get(kind, f"NULL::{SQL_TYPES[kind]}")

    @property
    def is_present(self) -> str:
        return any_of(f"{sql} IS NOT NULL" for sql in self.parts.values())

    @property
    def is_valued(self) -> str:
        return self.only(*VALUED).is_present

    @property
    def types(self) -> list[str]:
        return [name for name, kinds in TYPES.items() if self.parts.keys() & kinds]

    @property
    def double(self) -> str:
        return first_of([f"{sql}::DOUBLE" for sql in self.only(*NUMBERS).parts.values()], "DOUBLE")

    def legible(self) -> "Value":
        """Itself, if its parts say all about it."""
        if self.is_opaque and self.parts.keys() & COMPOSITES:
            raise Unsupported("arrays and objects are not kept whole")
        return self

    def read(self, columns: Iterator[Sequence[Any]], count: int) -> Sequence[Json]:
        """Takes a column that DuckDB gave for each part."""
        values: Sequence[Json] = [MISSING] * count
        for kind, column in zip(self.parts, columns, strict=False):
            if read := _READERS.get(kind):
                values = [old if new is None else read(new) for old, new in zip(values, column, strict=True)]
            elif None in column:
                values = [old if new is None else new for old, new in zip(values, column, strict=True)]
            else:
                values = column
        return values


def by_column(rows: list[tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    return zip(*rows, strict=True)


def described(parts: dict[str, str], sources: Sequence[Summary | Value]) -> Value:
    """A value that may be whatever one of the sources may."""
    return Value(
        parts,
        max((each.largest for each in sources), default=0),
        all(each.is_ascii for each in sources),
        any(each.is_opaque for each in sources),
    )


def scalar_columns(values: list[Json]) -> tuple[dict[str, bytes], Summary]:
    """Values that come from Python, as a JSON array for each kind."""
    for value in values:
        if not _is_scalar(value):
            raise Unsupported("a value is not a JSON scalar")
    summary = Summary()
    return {kind: as_array(kind, own, summary) for kind, own in by_kind(values, summary)}, summary


def _is_scalar(value: Json) -> bool:
    if type(value) is str:
        return not _SURROGATE.search(value)
    if type(value) is float:
        return math.isfinite(value)
    return value is None or value is MISSING or type(value) in (bool, int)


def constant(value: Json, parameters: Parameters) -> Value:
    columns, summary = scalar_columns([value])
    parts = {
        kind: f"{parameters.bind(only)}::{SQL_TYPES[kind]}"
        for kind, array in columns.items()
        if (only := loads(array)[0]) is not None
    }
    return described(parts, [summary])


def any_of(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'FALSE'})"


def all_of(conditions: Iterable[str]) -> str:
    return f"({' AND '.join(conditions) or 'TRUE'})"


def first_of(options: Sequence[str], sql_type: str) -> str:
    if not options:
        return f"NULL::{sql_type}"
    return options[0] if len(options) == 1 else f"coalesce({', '.join(options)})"


def when(condition: str, then: str) -> str:
    return f"(CASE WHEN {condition} THEN {then} END)"


def boolean(sql: str) -> Value:
    return Value({"boolean": sql})


def propagated(result: Value, *operands: Value, takes: Sequence[str] = VALUED) -> Value:
    """For operands that a function does not take, its result is MISSING if one of them is, and else null."""
    if all(operand.parts.keys() <= set(takes) for operand in operands):
        return result
    return or_null(result, all_of(operand.is_present for operand in operands))


def or_null(result: Value, condition: str = "TRUE") -> Value:
    return result.with_parts(result.parts | {"null": when(f"{condition} AND NOT {result.is_valued}", "TRUE")})


def truth(value: Value) -> str:
    """NULL for null and MISSING."""
    tests = {
        "boolean": "{}",
        "integer": "({} <> 0)",
        "float": "({} <> 0)",
        "huge": "({} <> '0')",
        "string": "({} <> '')",
        "array": "(NOT ends_with({}, ':[]'))",
        "object": "(NOT ends_with({}, ':{{}}'))",
    }
    parts = value.legible().only(*VALUED).parts
    return first_of([tests[kind].format(sql) for kind, sql in parts.items()], "BOOLEAN")


def conjunction(operands: Sequence[Value]) -> Value:
    return propagated(boolean(all_of(map(truth, operands))), *operands)


def disjunction(operands: Sequence[Value]) -> Value:
    result = boolean(any_of(map(truth, operands)))
    nulls = [each.only("null").is_present for each in operands if "null" in each.parts]
    return or_null(result, any_of(nulls)) if nulls else result


def choice(branches: Sequence[tuple[str, Value]], otherwise: Value) -> Value:
    options = [*(value for _, value in branches), otherwise]
    parts = {}
    for kind in dict.fromkeys(kind for value in options for kind in value.parts):
        cases = " ".join(f"WHEN {condition} THEN {value.sql(kind)}" for condition, value in branches)
        parts[kind] = f"(CASE {cases} ELSE {otherwise.sql(kind)} END)"
    return described(parts, options)


def keys_of_type(name: str, value: Value, *others: Value) -> list[str]:
    """What orders and tells apart the values of one type, in a form that suits the others too."""
    if name in COMPOSITES:
        return [f"split_part({value.legible().sql(name)}, ':', 1)"]
    if name != "number":
        return [value.sql(name)]
    numbers = [each.only(*NUMBERS) for each in (value, *others)]
    if all(each.parts.keys() <= {"integer"} for each in numbers):
        return [value.sql("integer")]
    if all(each.largest < EXACT_IN_DOUBLE or each.parts.keys() <= {"float"} for each in numbers):
        return [value.double]
    # Large integers share their nearest double, so their digits decide.
    exact = first_of([f"{sql}::BIGNUM" for sql in numbers[0].parts.values()], "BIGNUM")
    return [value.double, f"(CASE WHEN abs({value.double}) >= {EXACT_IN_DOUBLE} THEN {exact} ELSE 0 END)"]


def keys(value: Value) -> list[str]:
    """Equal for equal values. Sorted with NULLs first, they give the order of SQL++."""
    found = [key for name in reversed(value.types) for key in keys_of_type(name, value)]
    return [*found, *value.only("null").parts.values()]


def order_terms(value: Value, descending: bool, nulls_first: bool | None) -> list[str]:
    terms = [f"(NOT {value.is_valued})", *keys(value)] if nulls_first is descending else keys(value)
    return [f"{term} DESC NULLS LAST" if descending else f"{term} ASC NULLS FIRST" for term in terms]


def compared(operator: str, left: Value, right: Value) -> Value:
    """`=`, `<` or `<=`."""
    options = []
    for name in _shared_types(left, right, for_equality=operator == "="):
        ours, theirs = keys_of_type(name, left, right), keys_of_type(name, right, left)
        sql = f"({ours[-1]} {operator} {theirs[-1]})"
        if len(ours) > 1:
            sql = f"(CASE WHEN {ours[0]} = {theirs[0]} THEN {sql} ELSE {ours[0]} {operator} {theirs[0]} END)"
        options.append(sql)
    if len({*left.types, *right.types}) > 1:
        options.append(f"({_rank(left)} {operator} {_rank(right)})")
    return propagated(boolean(first_of(options, "BOOLEAN")), left, right)


def joinable_equality(left: Value, right: Value) -> str:
    """True where `=` is, in a form that DuckDB can hash."""
    shared = _shared_types(left, right, for_equality=True)
    pairs = [
        pair
        for name in shared
        for pair in zip(keys_of_type(name, left, right), keys_of_type(name, right, left), strict=True)
    ]
    if len(shared) == 1:
        return all_of(f"{ours} = {theirs}" for ours, theirs in pairs)
    can_match = left.only(*(kind for name in shared for kind in TYPES[name])).is_present
    return all_of([can_match, *(f"{ours} IS NOT DISTINCT FROM {theirs}" for ours, theirs in pairs)])


def member(value: Value, elements: list[Json], parameters: Parameters) -> Value:
    """IN, for a long array of one kind."""
    columns, summary = scalar_columns(elements)
    if list(columns) not in (["string"], ["integer"]) or MISSING in elements:
        raise Unsupported("a long array is of mixed kinds")
    [kind] = columns
    element = described({kind: "element"}, [summary])
    [name] = element.types
    ours, theirs = keys_of_type(name, value, element), keys_of_type(name, element, value)
    rows = parameters.rows(columns[kind], SQL_TYPES[kind])
    listed = f"SELECT {', '.join(theirs)} FROM (SELECT {rows} AS element)"
    found = f"coalesce(({', '.join(ours)}) IN ({listed}), FALSE)"
    return propagated(boolean(when(value.is_valued, found)), value)


def _shared_types(left: Value, right: Value, for_equality: bool) -> list[str]:
    shared = [name for name in left.types if name in right.types]
    if for_equality and set(shared) & set(COMPOSITES):
        raise Unsupported("a null inside an array or object leaves its equality unknown")
    return shared


def _rank(value: Value) -> str:
    ranks = [when(value.only(*TYPES[name]).is_present, str(list(TYPES).index(name))) for name in value.types]
    return first_of(ranks, "INTEGER")

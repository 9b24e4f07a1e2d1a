"""Conditions on a plain field that hold wherever a query matches, and that a SQL++ index can serve.

They speak for values of the field's own JSON type, and let all others through, arrays among them. A field
inside an object gets none, as an index sees through neither arrays of objects nor dotted keys.
"""

import re

from tidemill.query.syntax import tree as t
from tidemill.query.syntax.tree import Expr, Literal, operation
from tidemill.search.indices.field_types import FRACTIONS, INTEGERS, KEYWORDS
from tidemill.search.queries.fields import DOCUMENT, Field
from tidemill.values.json import Json

MAX_RANGES = 8

_KINDS = KEYWORDS.union(INTEGERS, FRACTIONS, ["number", "boolean"])
_SPELLS_A_SCALAR = re.compile(r"true|false|-?[0-9][-0-9.E]*")


def for_terms(field: Field, terms: list[Json]) -> Expr | None:
    if field.kind in INTEGERS and terms:
        groups = [[term] for term in terms] if len(terms) <= MAX_RANGES else [terms]
        return _or_other_types(field, [_within(field, {"gte": min(g), "lte": max(g)}) for g in groups])
    only_text = field.kind in KEYWORDS and not any(map(_SPELLS_A_SCALAR.fullmatch, terms))
    return _or_other_types(field, [operation("IN", _plain(field), Literal(terms))], only_text=only_text)


def for_range(field: Field, limits: dict[str, Json]) -> Expr | None:
    return _or_other_types(field, [_within(field, limits)]) if limits else None


def for_prefix(field: Field, prefix: str) -> Expr | None:
    pattern = re.sub(r"[\\%_]", r"\\\g<0>", prefix) + "%"
    return _or_other_types(field, [operation("LIKE", _plain(field), Literal(pattern))])


def _plain(field: Field) -> Expr:
    return t.Field(DOCUMENT, field.path or "")


def _within(field: Field, limits: dict[str, Json]) -> Expr:
    conditions: list[Expr] = []
    for name, limit in limits.items():
        is_lower = name.startswith("g")
        if field.kind in INTEGERS:  # a stored 5.5 counts as 5
            limit += -1 if is_lower else 1
        sides = (Literal(limit), _plain(field)) if is_lower else (_plain(field), Literal(limit))
        conditions.append(operation("<=", *sides))
    return t.conjunction(conditions) or Literal(True)


def _or_other_types(field: Field, conditions: list[Expr], *, only_text: bool = False) -> Expr | None:
    if field.kind not in _KINDS or field.path is None or "." in field.path:
        return None
    if field.definition.keys() & {"null_value", "value"}:
        return None
    # SQL++ orders booleans and numbers before strings, and those before arrays.
    textual = field.kind in KEYWORDS
    conditions.append(operation("<=", Literal([] if textual else ""), _plain(field)))
    if textual and not only_text:
        conditions.append(operation("<", _plain(field), Literal("")))
    return operation("OR", *conditions)

"""From the query tree to a SQL++ condition on a document that is seen through the `lens`."""

from collections.abc import Callable, Sequence

from tidemill.query.syntax import tree as s
from tidemill.query.syntax.tree import Expr, Literal, operation
from tidemill.search.queries import lens
from tidemill.search.queries.fields import Field
from tidemill.text import tree as t
from tidemill.values.json import Json

# A larger query is left to the text index, which also keeps it within the engine's limit on expressions.
MAX_NODES = 100

TRUE, FALSE = Literal(True), Literal(False)

_ELEMENT = "value"


def is_plain(query: t.Query) -> bool:
    """Whether it can be put as a condition. Words, patterns and nested objects need the text index."""
    for count, node in enumerate(t.walk(query)):
        if count == MAX_NODES or isinstance(node, t.Nested | t.Pattern | t.Fuzzy | t.Phrase):
            return False
        if isinstance(node, t.Leaf) and node.column.type == "text":
            return False
    return True


def condition(query: t.Query, bound: Callable[[Json], Expr]) -> Expr:
    """True for just the documents that match. For others it may be false, null or missing.

    `bound` gives the expression that stands for a value of the query.
    """
    match query:
        case t.Everything():
            return TRUE
        case t.Nothing():
            return FALSE
        case t.Keys(keys):
            return operation("IN", lens.KEY, bound(list(keys)))
        case t.Leaf(Field(scope="") as field):
            loop = s.Loop(s.Var(_ELEMENT), lens.several(field))
            among_several = s.Quantified("ANY", (loop,), _test(query, s.Identifier(_ELEMENT), bound))
            return operation("OR", _test(query, lens.single(field), bound), among_several)
        case t.Leaf():  # of a nested object, which only a nested query sees
            return FALSE
        case t.Bool(must, filters, should, must_not, least):
            parts = [condition(each, bound) for each in must + filters]
            parts += [operation("=", indicator(condition(each, bound)), Literal(0)) for each in must_not]
            if least:
                parts.append(_at_least(least, [condition(each, bound) for each in should]))
            return all_of(parts)
    return _at_least(1, [condition(each, bound) for each in t.children(query)])


def _test(leaf: t.Leaf, value: Expr, bound: Callable[[Json], Expr]) -> Expr:
    match leaf:
        case t.Term(_, wanted):
            return operation("=", value, bound(wanted))
        case t.AnyOf(_, values):
            return operation("IN", value, bound(list(values)))
        case t.Range(_, low, high, includes_low, includes_high) if (low, high) != (None, None):
            above = [] if low is None else [operation("<=" if includes_low else "<", bound(low), value)]
            below = [] if high is None else [operation("<=" if includes_high else "<", value, bound(high))]
            return all_of(above + below)
    return operation("IS VALUED", value)


def indicator(test: Expr) -> Expr:
    return s.Case(((test, Literal(1)),), Literal(0))


def all_of(conditions: Sequence[Expr]) -> Expr:
    return s.conjunction([each for each in conditions if each != TRUE]) or TRUE


def _at_least(least: int, conditions: list[Expr]) -> Expr:
    if least > len(conditions):
        return FALSE
    if least == 1:
        return operation("OR", *conditions) if len(conditions) > 1 else conditions[0]
    return operation("<=", Literal(least), _sum([indicator(each) for each in conditions]))


def _sum(terms: list[Expr]) -> Expr:
    middle = len(terms) // 2
    return operation("+", _sum(terms[:middle]), _sum(terms[middle:])) if middle else terms[0]

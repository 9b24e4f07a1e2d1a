"""Queries on one field, from the values that a user wrote. All the query syntaxes are built on these.

Each raises ValueError for a value that does not suit the field.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal

from tidemill.painless.errors import ElasticError
from tidemill.search.indices import field_types
from tidemill.search.indices.field_types import DATE_UNIT_NANOS, INTEGERS, KEYWORDS, TEXTS, read_text
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries.dates import date_bound
from tidemill.search.queries.fields import (
    HUGE_NUMBER,
    LONGS,
    NUMBERS,
    PRESENCE,
    Field,
    address_digits,
    sortable_digits,
)
from tidemill.search.queries.schema import Schema
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.values.json import Json
from tidemill.values.time import now

MAX_CLAUSES = 1024
MAX_EXPANDED_CLAUSES = 16_384
MAX_TERMS = 65_536
MAX_EDITS = 2

BOUNDS = ("gt", "gte", "lt", "lte")

_MINIMUM = re.compile(r"(-?)([0-9]{1,9})(%?)")
_AUTO = re.compile(r"AUTO(?::([0-9]{1,4}),([0-9]{1,4}))?", re.IGNORECASE)


def bad_query(reason: str) -> ElasticError:
    return ElasticError(reason, type="parsing_exception", status=400)


def too_many_clauses(limit: int) -> ElasticError:
    return bad_query(f"the query has more than {limit} clauses, counting each word in each field")


def minimum(written: Json, count: int) -> int:
    """How many of `count` clauses a `minimum_should_match` asks for."""
    text = re.sub(r"\s*<\s*", "<", str(written).strip())
    if "<" in text:
        needed = count
        for threshold, _, rule in (condition.partition("<") for condition in text.split()):
            if count > minimum(threshold, count):
                needed = minimum(rule.replace("<", ">"), count)
        return needed
    if (match := _MINIMUM.fullmatch(text)) is None:
        raise bad_query(f"[{written}] is not a [minimum_should_match]")
    number = int(match[2]) * count // 100 if match[3] else int(match[2])
    return max(count - number, 0) if match[1] else number


@dataclass(frozen=True)
class Fuzziness:
    edits: Json = "AUTO"
    prefix_length: int = 0
    expansions: int = 50
    transpositions: bool = True

    def query(self, field: Field, word: str) -> t.Query:
        if auto := _AUTO.fullmatch(str(self.edits)):
            edits = sum(len(word) >= int(least) for least in (auto[1] or 3, auto[2] or 6))
        elif re.fullmatch(r"[0-9]{1,9}(\.0*)?", str(self.edits)):
            edits = min(int(float(self.edits)), MAX_EDITS)
        else:
            raise bad_query(f"[fuzziness] must be 0, 1, 2 or AUTO, not [{self.edits}]")
        if not edits:
            return t.Term(field, word)
        patterns.check_length(word)
        return t.Fuzzy(field, word, edits, self.prefix_length, self.expansions, self.transpositions)


class Clauses:
    """For one query on one index. `paths` gives those that documents have, which patterns of names need."""

    def __init__(self, schema: Schema, paths: Callable[[], Iterable[str]]) -> None:
        self.schema, self.paths = schema, paths
        self._now, self._count = now(), 0

    def leaf(self, query: t.Query) -> t.Query:
        """Counts a clause, and settles one that does not depend on the document."""
        self._count += 1
        if self._count > MAX_EXPANDED_CLAUSES:
            raise too_many_clauses(MAX_EXPANDED_CLAUSES)
        if not isinstance(query, t.Leaf) or not isinstance(field := query.column, Field):
            return query
        if field.constant is not None:
            return t.EVERYTHING if t.term_test(query)(field.constant) else t.NOTHING
        return query if field.paths else t.NOTHING

    def fields(self, name: str, example: Json, use: str, *, ordered: bool = False) -> list[Field]:
        found = self.schema.suiting(name, example, ordered=ordered)
        # An object has no terms of its own.
        found = [field for field in found if field.kind not in field_types.CONTAINERS]
        for field in found:
            field.require_comparable(use)
        return found

    def exists(self, name: str) -> t.Query:
        if name == "_id" or name == "*":
            return t.EVERYTHING
        if "*" in name:
            return t.Constant(t.either(map(self.exists, self.schema.names(name, self.paths()))))
        return self.leaf(t.Exists(self.schema.find(name, PRESENCE)))

    def term(self, name: str, value: Json) -> t.Query:
        if name == "_id":
            return self.terms(name, [value])
        return t.best(self.term_in(field, value) for field in self.fields(name, value, "term queries"))

    def term_in(self, field: Field, value: Json) -> t.Query:
        if field.kind in KEYWORDS or field.kind in TEXTS or field.kind == "boolean":
            return self.leaf(t.Term(field, read_text(value) if field.kind in TEXTS else field.read(value)))
        return self._any_of(field, [value])

    def terms(self, name: str, values: list[Json]) -> t.Query:
        if len(values) > MAX_TERMS:
            raise ValueError(f"it has more than {MAX_TERMS} terms")
        if any(value is None or isinstance(value, dict | list) for value in values):
            raise bad_query(f"the values for [{name}] must be strings, numbers or booleans")
        if name == "_id":
            return t.Keys(tuple(dict.fromkeys(map(read_text, values))))
        if name == "_index":
            return t.Constant(t.either(self.wildcard(name, read_text(value)) for value in values))
        if (field := self.schema.find(name)).is_mapped:
            wanted = dict.fromkeys(self.fields(name, "", "term queries"), values)
        else:
            wanted = {}
            for value in values:
                for field in self.schema.suiting(name, value):
                    wanted.setdefault(field, []).append(value)
        return _one_of([self._any_of(field, listed) for field, listed in wanted.items()])

    def _any_of(self, field: Field, values: list[Json]) -> t.Query:
        if field.kind in DATE_UNIT_NANOS:
            bound = date_bound(field.definition, {}, self._now)
            spans = [(bound(value, False), bound(value, True)) for value in values]
        elif field.kind == "ip":
            spans = [field_types.read_network(str(value)) for value in values]
        elif field.type in ("integer", "unsigned") and field.kind in NUMBERS:
            spans = [(math.ceil(number), math.floor(number)) for number in map(read_number, values)]
        else:
            read = read_text if field.kind in TEXTS else _comparand(field)
            return self.leaf(t.AnyOf(field, tuple(dict.fromkeys(map(read, values))))) if values else t.NOTHING
        ranges = [found for low, high in set(spans) if (found := _span(field, low, high))]
        points = tuple(each.low for each in ranges if each.low == each.high)
        wider = [each for each in ranges if each.low != each.high]
        if len(wider) > MAX_CLAUSES:
            raise too_many_clauses(MAX_CLAUSES)
        return _one_of([self.leaf(each) for each in ([t.AnyOf(field, points), *wider] if points else wider)])

    def range(self, name: str, options: dict[str, Json]) -> t.Query:
        """The options are bounds, and for dates `format` and `time_zone`."""
        given = {bound: options[bound] for bound in BOUNDS if options.get(bound) is not None}
        if not given:
            return self.exists(name)
        example = next(iter(given.values()))
        if isinstance(example, str) and (
            "||" in example or re.match(r"now\b", example) or "format" in options
        ):
            example = "1970-01-01"
        fields = self.fields(name, example, "range queries", ordered=True)
        return _one_of([self.leaf(self._between(field, given, options)) for field in fields])

    def _between(self, field: Field, given: dict[str, Json], options: dict[str, Json]) -> t.Query:
        field.require_ordered("a range query")
        if field.kind in DATE_UNIT_NANOS:
            bound = date_bound(field.definition, options, self._now)
            limits = {name: bound(value, name in ("gt", "lte")) for name, value in given.items()}
        else:
            read = field_types.read_address if field.kind == "ip" else _comparand(field)
            limits = {name: read(value) for name, value in given.items()}
        low, high = limits.get("gte", limits.get("gt")), limits.get("lte", limits.get("lt"))
        includes_low, includes_high = "gte" in limits or low is None, "lte" in limits or high is None
        if field.type not in ("integer", "unsigned") and field.kind != "ip":
            return t.Range(field, low, high, includes_low, includes_high)
        return self.whole_range(field, low, high, includes_low, includes_high)

    def whole_range(
        self, field: Field, low: Json, high: Json, includes_low: bool, includes_high: bool
    ) -> t.Query:
        """In a field of whole numbers, between bounds that may have fractions."""
        if low is not None:
            low = math.ceil(low) if includes_low else math.floor(low) + 1
        if high is not None:
            high = math.floor(high) if includes_high else math.ceil(high) - 1
        return _span(field, low, high) or t.NOTHING

    def textual(self, name: str, use: str) -> Field:
        field = next(iter(self.fields(name, "", use)), None) or Field(name, (), {"type": "keyword"})
        if field.kind not in KEYWORDS | TEXTS:
            raise ValueError(f"it works on keyword and text fields, and [{name}] is of type [{field.kind}]")
        return field

    def pattern(self, field: Field, regex: str, ignore_case: bool = False) -> t.Query:
        return self.leaf(t.Pattern(field, patterns.ignoring_case(regex) if ignore_case else regex))

    def folding(self, field: Field, analysed: bool) -> Callable[[str], str]:
        """A keyword's normalizer applies to any pattern, and a text's analyzer only in a query string."""
        return self.schema.search_analyzer(field).normalized if analysed or field.kind in KEYWORDS else str

    def prefix(self, name: str, text: str, *, ignore_case: bool = False, analysed: bool = False) -> t.Query:
        field = self.textual(name, "prefix queries")
        return self.pattern(field, patterns.prefix(self.folding(field, analysed)(text)), ignore_case)

    def wildcard(self, name: str, text: str, *, ignore_case: bool = False, analysed: bool = False) -> t.Query:
        field = self.textual(name, "wildcard queries")
        return self.pattern(field, patterns.wildcard(text, self.folding(field, analysed)), ignore_case)

    def fuzzy(self, name: str, text: str, fuzziness: Fuzziness, *, analysed: bool = False) -> t.Query:
        field = self.textual(name, "fuzzy queries")
        return self.leaf(fuzziness.query(field, self.folding(field, analysed)(text)))

    def nested(self, path: str) -> bool:
        definition = self.schema.mapped.get(path)
        if definition and field_types.type_of(definition) != "nested":
            raise ValueError(f"the object under the path [{path}] is not of nested type")
        return definition is not None


def _one_of(queries: list[t.Query]) -> t.Query:
    found = t.either(queries)
    return t.Constant(found) if isinstance(found, t.Bool) else found


def _comparand(field: Field) -> Callable[[Json], Json]:
    """A value in a query keeps its fraction, where a stored one would lose it."""
    if field.kind not in NUMBERS:
        return field.read
    if field.kind == HUGE_NUMBER:  # 1e300 stands for a 1 and zeros, and not for the 301 digits of its double
        return lambda value: sortable_digits(int(Decimal(repr(read_number(value)))))
    return (lambda value: float(read_number(value))) if field.type == "float" else read_number


def _span(field: Field, low: int | None, high: int | None) -> t.Range | None:
    """Of whole numbers or addresses, cut to those that the column can hold. None if that leaves none."""
    held = (
        range(2**128)
        if field.kind == "ip"
        else INTEGERS["unsigned_long"]
        if field.type == "unsigned"
        else LONGS
    )
    first = held.start if low is None else max(low, held.start)
    last = held.stop - 1 if high is None else min(high, held.stop - 1)
    if first > last:
        return None
    if field.kind == "ip":
        return t.Range(field, address_digits(first), address_digits(last))
    return t.Range(field, None if low is None else first, None if high is None else last)

"""What all aggregations have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.query.syntax.tree import Expr
from tidemill.search.indices.field_types import DATE_UNIT_NANOS, DEFAULT_DATE_FORMAT, TEXTS, read_text
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries.clauses import Clauses
from tidemill.search.queries.dates import date_bound, date_text
from tidemill.search.queries.fields import NUMBERS, QUANTITY, SCALAR, SPELLED_DATE, Field
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.search.refusals import malformed, unsupported
from tidemill.text import tree as t
from tidemill.values.json import Json, loads
from tidemill.values.time import UTC, Zone, now, zone_named

MAX_BUCKETS = 65_536
MILLISECOND = 1_000_000

Key: TypeAlias = Any
Address: TypeAlias = tuple[Key, ...]
"""Of a bucket: its key, after those of the buckets around it."""
Row: TypeAlias = Sequence[Json]


def too_many_buckets(reason: str = "") -> ElasticError:
    reason = reason or f"Trying to create too many buckets. Must be less than or equal to: [{MAX_BUCKETS}]"
    return ElasticError(reason, type="too_many_buckets_exception", status=400)


@dataclass(slots=True)
class Bucket:
    count: int = 0
    states: dict[str, Any] = field(default_factory=dict)  # of its metrics, by name
    results: dict[str, Json] = field(default_factory=dict)  # of its other sub-aggregations


class Aggregation:
    OPTIONS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        """Raises ValueError."""
        self.name, self.kind, self.options, self.targets = name, kind, options, targets
        self.children: list[Aggregation] = []
        self.meta: Json = None

    @property
    def type_name(self) -> str:
        """For `typed_keys`."""
        return self.kind

    def fields(self, target: Target) -> Iterable[Field]:
        return ()

    def queries(self, target: Target) -> Iterable[t.Query]:
        return ()


class Grouping(NamedTuple):
    """What to group by, and from the values of that in a row to the keys of the buckets that it counts in."""

    expressions: Sequence[Expr]
    keys: Callable[[Row], Iterable[Hashable]]


class Bucketing(Aggregation, ABC):
    @abstractmethod
    def grouping(self, statements: Statements) -> Grouping: ...

    @abstractmethod
    def query(self, key: Key, target: Target) -> t.Query:
        """For the documents of one bucket."""

    @abstractmethod
    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        """Those to show, in order, with empty ones where they are due."""

    @abstractmethod
    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        """`left_out` is the sum of the counts of the buckets that were not chosen."""

    def restriction(self, keys: set[Key], target: Target) -> t.Query:
        """A query that all documents in these buckets match, and that spares work on others."""
        return t.EVERYTHING

    def qualifies(self, bucket: Bucket) -> bool:
        """If not, it does not even count as left out."""
        return True

    def thin_out(self, buckets: dict[Key, Bucket]) -> None:
        """Drop those that cannot be chosen, whatever is added later."""


class Values:
    """The field that an aggregation reads, in each index. `otherwise` is its kind where it is not mapped."""

    def __init__(self, owner: Aggregation, options: dict[str, Json], otherwise: str = SCALAR) -> None:
        if not isinstance(name := options.get("field"), str):
            raise malformed(f"the aggregation [{owner.name}] needs a [field]")
        self.name, self._options = name, options
        self._fields = [target.schema.find(name, otherwise) for target in owner.targets]
        # The one that decides how values are printed.
        self.leading = next((each for each in self._fields if each.is_mapped and each.paths), None) or Field(
            name, (), {"type": otherwise}, is_mapped=False
        )
        for each in self._fields:
            self._check(each, owner, otherwise)
        self.is_date = self.leading.kind in DATE_UNIT_NANOS or otherwise == "date"
        if "format" in options and not self.is_date:
            raise unsupported(f"a [format] for the field [{name}], which is not a date,")
        self.text(0)  # a wrong format or zone fails now
        self.missing = None if options.get("missing") is None else self.parsed(options["missing"])

    def _check(self, field: Field, owner: Aggregation, otherwise: str) -> None:
        if field.kind in TEXTS:
            raise IllegalArgumentError(
                f"the text field [{self.name}] cannot be aggregated: use a keyword field"
            )
        field.require_comparable(f"the aggregation [{owner.kind}]")
        if field.scope:
            raise unsupported(f"an aggregation on the nested field [{self.name}]")
        if otherwise != SCALAR and field.type == "keyword" and field.paths and field.is_mapped:
            raise IllegalArgumentError(
                f"Field [{self.name}] of type [{field.kind}] is not supported for aggregation [{owner.kind}]"
            )

    def field(self, target: Target) -> Field:
        return self._fields[target.number]

    def units_per_value(self, target: Target) -> int:
        """Aggregations see dates in milliseconds, however finely the field keeps them."""
        return MILLISECOND if self._fields[target.number].kind == "date_nanos" else 1

    def in_row(self, target: Target, single: Json, several: str | None) -> list[Json]:
        """From the two forms that the lens has."""
        values = loads(several) if several is not None else [] if single is None else [single]
        if (units := self.units_per_value(target)) > 1:
            values = [value // units for value in values]
        return values or ([] if self.missing is None else [self.missing])

    @cached_property
    def zone(self) -> Zone:
        return zone_named(read_text(self._options["time_zone"])) if "time_zone" in self._options else UTC

    @cached_property
    def _date_format(self) -> str:
        usual = self.leading.definition.get("format", DEFAULT_DATE_FORMAT) if self.leading.is_mapped else None
        return read_text(self._options.get("format", usual or DEFAULT_DATE_FORMAT))

    def parsed(self, value: Json) -> Json:
        """A value that the request gives."""
        if not self.is_date:
            if isinstance(value, dict | list):
                raise ValueError("expected a single value")
            return read_number(value) if self.leading.kind in NUMBERS else self.leading.read(value)
        if type(value) in (int, float):
            return int(read_number(value))
        options = {"format": self._date_format, "time_zone": self.zone.id}
        return date_bound({"type": "date"}, options, now())(value, False)

    def text(self, value: Json) -> str | None:
        """For `key_as_string` and `value_as_string`, if the value has one."""
        if self.is_date and abs(value) < 2**63:
            return date_text(int(value) * MILLISECOND, self._date_format, self.zone)
        if self.leading.kind == "boolean" or type(value) is bool:
            return "true" if value else "false"
        return None

    def having(self, target: Target, low: Json, high: Json, *, includes_high: bool = False) -> t.Query:
        """The documents with a value from `low`, which is included, to `high`. Either may be None."""
        field, clauses = self.field(target), Clauses(target.schema, tuple)
        is_within = t.term_test(t.Range(field, low, high, True, includes_high))
        if field.kind == SCALAR and type(low) in (str, bool):
            query = clauses.terms(f"{self.name}.keyword" if type(low) is str else self.name, [low])
        elif field.type == "keyword" and field.kind != SCALAR:
            query = clauses.leaf(t.AnyOf(field, (low,))) if type(low) is str else t.NOTHING
        elif field.kind == "boolean":
            query = t.AnyOf(field, tuple(filter(is_within, (0, 1))))
        elif field.kind in DATE_UNIT_NANOS:
            end = high + 1 if includes_high else high
            query = clauses.range(self.name, {"gte": low, "lt": end, "format": "epoch_millis"})
        else:
            query = clauses.range(self.name, {"gte": low, "lte" if includes_high else "lt": high})
            if field.kind == QUANTITY:
                dates = target.schema.find(self.name, SPELLED_DATE)
                query = t.either([query, clauses.whole_range(dates, low, high, True, includes_high)])
        stands_in = self.missing is not None and (
            self.missing == low if includes_high else is_within(self.missing)
        )
        return t.either([query, self.lacking(target)]) if stands_in else query

    def lacking(self, target: Target) -> t.Query:
        return t.negated(Clauses(target.schema, tuple).exists(self.name))

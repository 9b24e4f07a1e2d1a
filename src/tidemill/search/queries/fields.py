"""A field as queries, sorts and aggregations see it: the values that Elasticsearch would have indexed."""

from collections.abc import Callable
from functools import cached_property
from hashlib import blake2b

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices import field_types, iso_dates, mappings
from tidemill.search.indices.field_types import (
    DATE_UNIT_NANOS,
    FRACTIONS,
    INTEGERS,
    KEYWORDS,
    TEXTS,
    Definition,
    type_of,
)
from tidemill.search.indices.mapping_check import DATE_FORMATS
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries import analyzers
from tidemill.search.refusals import unsupported
from tidemill.text.analysis import WHOLE
from tidemill.text.tree import Column, ColumnType
from tidemill.values.json import Json, dumps

# A field that no mapping has is read as one of these kinds, or as text, a keyword, a date or a boolean.
# Every number is in just one of these three. A huge one is an integer that does not fit in 64 bits.
WHOLE_NUMBER, HUGE_NUMBER, FRACTION = "whole_number", "huge_number", "fraction"
SPELLED_DATE = "spelled_date"  # in milliseconds, of a text that is no number
SCALAR = "scalar"  # for sorts and terms, which need all values in one column
QUANTITY = "quantity"  # for metrics, histograms and ranges: any number or spelled date
PRESENCE = "presence"

LONGS = INTEGERS["long"]
NUMBERS = FRACTIONS.union(INTEGERS, [WHOLE_NUMBER, HUGE_NUMBER, FRACTION, QUANTITY])

_COLUMN_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys((*KEYWORDS, *TEXTS, "ip", HUGE_NUMBER, SCALAR), "keyword"),
    **dict.fromkeys((*INTEGERS, *DATE_UNIT_NANOS, "boolean", WHOLE_NUMBER, SPELLED_DATE), "integer"),
    **dict.fromkeys((*FRACTIONS, FRACTION, QUANTITY), "float"),
    "unsigned_long": "unsigned",
}
_VALUE_PARAMETERS = ("type", "format", "coerce", "null_value", "value")
_NUMBER_STARTS = frozenset("0123456789+-.")


def column_type(kind: str) -> ColumnType:
    return _COLUMN_TYPES.get(kind, "presence")


class Field(Column):
    """Its values are at `paths`, of which there are none if the mapping leaves the field out.

    Dates are numbers in their unit, booleans 0 and 1, and addresses 32 hexadecimal digits.
    """

    def __init__(
        self,
        name: str,
        paths: tuple[str, ...],
        definition: Definition,
        *,
        recipe: bytes = b"",
        scope: str = "",
        is_mapped: bool = True,
    ) -> None:
        self.name, self.paths, self.definition, self.is_mapped = name, paths, definition, is_mapped
        self.is_multi_field = bool(paths) and name != paths[0]
        self.scope = scope
        self.kind = type_of(definition)
        self.type = column_type(self.kind)
        self.analysis = analyzers.build(recipe) if recipe else WHOLE
        if self.analysis.tokenizer:
            self.type, self.analyzer = "text", self.analysis
        self.null_value = definition.get("null_value")
        if not is_mapped and self.kind in {*KEYWORDS, *TEXTS, SPELLED_DATE}:
            self.takes = (str,)
        self._longest = definition.get("ignore_above") if self.kind in KEYWORDS else None
        parameters = [definition.get(each) for each in _VALUE_PARAMETERS]
        spelling = dumps([name, paths, parameters, self._longest, scope, len(self.takes)]) + recipe
        self.id = blake2b(spelling, digest_size=8).hexdigest()

    @cached_property
    def read(self) -> Callable[[Json], Json]:
        """A value as the field holds it, though text comes whole. Raises ValueError."""
        if self.type == "presence":
            return lambda _: True
        if self.kind in _UNMAPPED_READERS:
            return _UNMAPPED_READERS[self.kind]
        read, analysis = field_types.reader(self.definition), self.analysis
        if self.kind == "boolean":
            return lambda value: int(read(value))
        if self.type == "float":  # The text index would put -0.0 below 0, where the columns have it equal.
            return lambda value: 0.0 if (number := read(value)) == 0 else number
        if self.kind == "ip":
            return lambda value: address_digits(read(value))
        if self.type == "keyword" and analysis is not WHOLE:
            return lambda value: analysis.terms(read(value))[0][1]
        return read

    def convert(self, value: Json) -> Json:
        if type(value) is str:
            if self._longest is not None and len(value) > self._longest:
                return None
            if self._takes_text_as_it_is:
                return value
            if not self.is_mapped and not self._may_spell_a_value(value):
                return None
        try:
            found = self.read(value)
        except ValueError:
            return None
        return None if self.type == "integer" and found is not None and found not in LONGS else found

    def convert_all(self, values: list[Json]) -> list[Json]:
        kind = type(values[0])
        if kind is str and self._takes_text_as_it_is:
            all_fit = self._longest is None or max(map(len, values)) <= self._longest
            return values if all_fit else super().convert_all(values)
        if kind is str and iso_dates.suit(self.definition) and (millis := iso_dates.all_millis(values)):
            return millis
        if kind is str and not self.is_mapped:
            return [self.convert(text) if self._may_spell_a_value(text) else None for text in values]
        if kind is int and (span := INTEGERS.get(self.kind)) and min(values) in span and max(values) in span:
            return values
        return super().convert_all(values)

    @cached_property
    def _takes_text_as_it_is(self) -> bool:
        return self.type == "text" or (self.kind in KEYWORDS and self.analysis is WHOLE)

    def _may_spell_a_value(self, text: str) -> bool:
        """Every unmapped string is tried as each kind, and most are plainly none of them."""
        if self.kind == "boolean":
            return text in ("true", "false")
        return text[:1] in _NUMBER_STARTS or (self.kind not in NUMBERS and self.kind != SPELLED_DATE)

    @cached_property
    def constant(self) -> Json:
        """The text that every document has, or None. The mapping may give it as a number."""
        value = self.definition.get("value") if self.kind == "constant_keyword" else None
        return None if value is None else self.convert(value)

    def values(self, source: Json) -> list[Json]:
        """Those that do not fit the type are left out. As in the text index, only an object has fields."""
        if self.constant is not None:
            return [self.constant]
        if type(source) is not dict:
            return []
        if self.type == "presence":
            return [True] if any(_has_leaf(source, path) for path in self.paths) else []
        found = []
        for path in self.paths:
            for value in mappings.values_at(source, path, null=self.null_value):
                if type(value) in self.takes and (converted := self.convert(value)) is not None:
                    found.append(converted)
        return found

    def values_of_each(self, sources: list[Json]) -> list[Json]:
        """For each: None, its one value, or a list of several."""
        is_plain = len(self.paths) == 1 and self.null_value is None and self.constant is None
        if not is_plain or self.type == "presence":
            return [_unwrapped(self.values(source)) for source in sources]
        if "." in (path := self.paths[0]):
            found = [
                _unwrapped(mappings.values_at(source, path)) if type(source) is dict else None
                for source in sources
            ]
        else:
            found = [source.get(path) if type(source) is dict else [] for source in sources]
        if len(kinds := set(map(type, found))) == 1 and kinds.pop() in self.takes:
            return self.convert_all(found)
        for number, value in enumerate(found):
            if type(value) in self.takes:
                found[number] = self.convert(value)
            elif value is not None:
                found[number] = _unwrapped(self.values(sources[number]))
        return found

    def require_comparable(self, use: str) -> None:
        if self.type == "presence":
            raise IllegalArgumentError(f"field [{self.name}] of type [{self.kind}] does not support {use}")

    def require_ordered(self, use: str) -> None:
        if self.kind == "version":  # 1.9 comes before 1.10, unlike their texts
            raise unsupported(f"{use} on the version field [{self.name}]")

    def shown(self, value: Json) -> Json:
        """As a sort value or a bucket's key."""
        return field_types.address_text(int(value, 16)) if self.kind == "ip" and value is not None else value


def _unwrapped(values: list[Json]) -> Json:
    return values[0] if len(values) == 1 else values or None


def address_digits(address: int) -> str:
    return f"{address:032x}"


def _read_whole_number(value: Json) -> int | None:
    number = read_number(value)
    return int(number) if number % 1 == 0 and int(number) in LONGS else None


def sortable_digits(number: int) -> str:
    """A text that sorts as the integer does: its sign and length in one figure, and then its digits."""
    length = len(str(abs(number)))
    if number < 0:
        return f"{500 - length}" + f"{10**length + number:0{length}}".rstrip("0")
    return f"{500 + length}" + str(number).rstrip("0")


def _read_huge_number(value: Json) -> str | None:
    number = read_number(value)
    return sortable_digits(number) if type(number) is int and number not in LONGS else None


def _read_fraction(value: Json) -> float | None:
    number = read_number(value)
    return number if type(number) is float and _read_whole_number(number) is None else None


def _read_spelled_date(value: Json) -> Json:
    try:
        read_number(value)
    except ValueError:
        return _read_date(value)
    return None


def _read_quantity(value: Json) -> Json:
    try:
        return read_number(value)
    except ValueError:
        return _read_date(value)


_read_date = field_types.reader({"type": "date", "format": "||".join(DATE_FORMATS)})

_UNMAPPED_READERS: dict[str, Callable[[Json], Json]] = {
    WHOLE_NUMBER: _read_whole_number,
    FRACTION: _read_fraction,
    HUGE_NUMBER: _read_huge_number,
    SPELLED_DATE: _read_spelled_date,
    QUANTITY: _read_quantity,
    SCALAR: lambda value: value,
}


def _has_leaf(value: Json, path: str) -> bool:
    """Whether anything but null is at or below the path, through arrays and dotted keys."""
    if type(value) is list:
        return any(_has_leaf(item, path) for item in value)
    if type(value) is not dict:
        return value is not None and not path
    return any(
        _has_leaf(member, path[len(name) + 1 :])
        for name, member in value.items()
        if not path or f"{path}.".startswith(f"{name}.") or name.startswith(f"{path}.")
    )

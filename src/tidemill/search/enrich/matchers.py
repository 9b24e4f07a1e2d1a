"""The kinds of policy. Each says which terms a reference document is filed under, and where to look."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice, product

from tidemill.painless.java.values import to_text
from tidemill.search.enrich.entries import BLOCK, Row, by_order, decode_block
from tidemill.search.enrich.policy import EnrichTable
from tidemill.search.enrich.table_view import TableView
from tidemill.search.indices import field_types
from tidemill.search.indices.mappings import values_at
from tidemill.values.json import Json, dumps, loads

MAX_PLAIN_TERM_BYTES = 200
MAX_COMBINATIONS = 65_536
RANGE_LEVEL_BITS = 3
ANYWHERE = b""

_PLAIN, _HASHED = b"=", b"#"
_PLAIN_BLOCK = BLOCK + _PLAIN
_POINT_BYTES = 16


class Matcher(ABC):
    """`terms`, `find` and `reach` raise ValueError for a value that makes no sense to the kind."""

    def __init__(self, table: EnrichTable) -> None:
        self.fields = table.policy.match_fields

    @abstractmethod
    def terms(self, source: dict[str, Json]) -> dict[bytes, bytes]:
        """Each term of a reference document, with the bounds for its row there."""

    @abstractmethod
    def find(self, view: TableView, value: Json, limit: int, relation: str) -> list[dict[str, Json]]: ...

    def places(self, value: Json, relation: str) -> list[bytes]:
        """Where to file a look-up, so that it is within the `reach` of every document that it could find."""
        try:
            return self._places(value, relation) or [ANYWHERE]
        except ValueError:
            return [ANYWHERE]

    def reach(self, source: dict[str, Json]) -> list[tuple[bytes, bytes]]:
        """The first and last of each run of places."""
        return [(ANYWHERE, ANYWHERE), *self._reach(source)]

    @abstractmethod
    def _places(self, value: Json, relation: str) -> list[bytes]: ...

    @abstractmethod
    def _reach(self, source: dict[str, Json]) -> Iterable[tuple[bytes, bytes]]: ...


def earliest(runs: Iterable[Iterator[Row]], limit: int) -> list[Row]:
    """The first documents of several runs that are each in order."""
    rows = {row.order: row for run in runs for row in islice(run, limit)}
    return sorted(rows.values(), key=by_order)[:limit]


class ExactMatcher(Matcher):
    """A term is the value as text; for several fields, a JSON array of such texts."""

    def terms(self, source: dict[str, Json]) -> dict[bytes, bytes]:
        return dict.fromkeys(self._terms([values_at(source, field) for field in self.fields]), b"")

    def _terms(self, choices: list[list[Json]]) -> list[bytes]:
        texts = [[to_text(value) for value in values if type(value) is not dict] for values in choices]
        if len(texts) == 1:
            return [_term(text.encode()) for text in texts[0]]
        if math.prod(map(len, texts)) > MAX_COMBINATIONS:
            raise ValueError(f"the match fields have more than {MAX_COMBINATIONS} combinations of values")
        return [_term(dumps(combination)) for combination in product(*texts)]

    def find(self, view: TableView, value: Json, limit: int, relation: str) -> list[dict[str, Json]]:
        if limit == 1 and type(value) is str and len(self.fields) == 1:  # by far the commonest look-up
            block = view.resident.get(key := _PLAIN_BLOCK + value.encode()) or view.recall(key)
            if block and (source := decode_block(block)[0].source):
                return [loads(source)]
        parts = value if type(value) is tuple else (value,)
        if len(parts) != len(self.fields):
            raise ValueError(f"the policy matches on {self.fields}, so [field] must name {len(self.fields)}")
        return view.sources(earliest(view.rows(self._terms([values_at(part, "") for part in parts])), limit))

    def _places(self, value: Json, relation: str) -> list[bytes]:
        return self._terms([values_at(part, "") for part in (value if type(value) is tuple else (value,))])

    def _reach(self, source: dict[str, Json]) -> Iterable[tuple[bytes, bytes]]:
        return [(term, term) for term in self.terms(source)]


def _term(text: bytes) -> bytes:
    return _PLAIN + text if len(text) <= MAX_PLAIN_TERM_BYTES else _HASHED + hashlib.sha256(text).digest()


class RangeMatcher(Matcher):
    """The points are cut into cells of 2**LEVEL, and a term is a level and a cell.

    A range is filed at the level whose cells are just as wide, where it touches one or two. A look-up
    reads the point's cell at each level that is in use. A row's bounds are pairs of first and last points.
    """

    def __init__(self, table: EnrichTable) -> None:
        super().__init__(table)
        self._read_range = field_types.reader(table.field)
        self._read_point = field_types.point_reader(table.field)

    def terms(self, source: dict[str, Json]) -> dict[bytes, bytes]:
        terms: dict[bytes, bytes] = {}
        for low, high in map(self._read_range, values_at(source, self.fields[0])):
            level = math.ceil((high - low).bit_length() / RANGE_LEVEL_BITS) * RANGE_LEVEL_BITS
            for term in {_cell(level, low), _cell(level, high)}:
                terms[term] = terms.get(term, b"") + low.to_bytes(_POINT_BYTES) + high.to_bytes(_POINT_BYTES)
        return terms

    def find(self, view: TableView, value: Json, limit: int, relation: str) -> list[dict[str, Json]]:
        if not view.summary.families:  # a live table whose source is gone does not know its type
            return []
        runs = []
        for point in map(self._read_point, values_at(value, "")):
            cells = [_cell(level, point) for level in view.summary.families]
            runs += [_containing(rows, point.to_bytes(_POINT_BYTES)) for rows in view.rows(cells)]
        return view.sources(earliest(runs, limit))

    def _places(self, value: Json, relation: str) -> list[bytes]:
        return [self._read_point(point).to_bytes(_POINT_BYTES) for point in values_at(value, "")]

    def _reach(self, source: dict[str, Json]) -> Iterable[tuple[bytes, bytes]]:
        ranges = map(self._read_range, values_at(source, self.fields[0]))
        return [(low.to_bytes(_POINT_BYTES), high.to_bytes(_POINT_BYTES)) for low, high in ranges]


def _cell(level: int, point: int) -> bytes:
    return (level << 128 | point >> level).to_bytes(1 + _POINT_BYTES)


def _containing(rows: Iterator[Row], point: bytes) -> Iterator[Row]:
    for row in rows:
        bounds = row.bounds
        for low in range(0, len(bounds), 2 * _POINT_BYTES):
            high = low + _POINT_BYTES
            if bounds[low:high] <= point <= bounds[high : high + _POINT_BYTES]:
                yield row
                break

"""geo_match. The world is cut into grids, and a term is a grid's level and a cell's column and row.

A shape is filed in the finest grid where its bounding box touches at most two cells each way. Its rows'
bounds are that box, so that most candidates are ruled out before their shape is read.
"""

import struct
from collections.abc import Iterator
from itertools import product

import shapely
from shapely.geometry.base import BaseGeometry

from tidemill.search.enrich.entries import Row, by_order
from tidemill.search.enrich.matchers import Matcher
from tidemill.search.enrich.table_view import TableView
from tidemill.search.indices.geometry import read_shape
from tidemill.search.indices.mappings import values_at
from tidemill.values.json import Json

FINEST_LEVEL = 18  # cells of about 150 m
LEVEL_STEP = 2
# An input that covers more cells than this of one grid scans that grid's columns instead.
MAX_CELLS_READ = 64
BYTES_PER_COORDINATE = 100

Box = tuple[float, float, float, float]

_LEVELS = range(FINEST_LEVEL, -1, -LEVEL_STEP)
_BOX = struct.Struct(">4d")
_TERM = struct.Struct(">BII")


class ShapeMatcher(Matcher):
    def terms(self, source: dict[str, Json]) -> dict[bytes, bytes]:
        shape = _shape_at(source, self.fields[0])
        return {} if shape.is_empty else dict.fromkeys(_terms_of(shape.bounds), _BOX.pack(*shape.bounds))

    def _places(self, value: Json, relation: str) -> list[bytes]:
        given = _shape_at(value, "")
        return [] if given.is_empty or relation == "disjoint" else _terms_of(given.bounds)

    def _reach(self, source: dict[str, Json]) -> Iterator[tuple[bytes, bytes]]:
        shape = _shape_at(source, self.fields[0])
        for level in () if shape.is_empty else _LEVELS:
            columns, rows = _cells(level, shape.bounds)
            runs = (
                [(each, each) for each in columns]
                if len(columns) <= MAX_CELLS_READ
                else [(columns[0], columns[-1])]
            )
            yield from (
                (_TERM.pack(level, west, rows[0]), _TERM.pack(level, east, rows[-1])) for west, east in runs
            )

    def find(self, view: TableView, value: Json, limit: int, relation: str) -> list[dict[str, Json]]:
        given = _shape_at(value, "")
        if given.is_empty:
            return []
        box = given.bounds
        seen: set[bytes] = set()
        found: list[Row] = []
        for run in _candidates(view, (-180, -90, 180, 90) if relation == "disjoint" else box):
            enough = len(found) + limit
            for row in run:
                if row.order not in seen and self._relates(view, row, given, box, relation):
                    seen.add(row.order)
                    found.append(row)
                    if len(found) == enough:
                        break
        return view.sources(sorted(found, key=by_order)[:limit])

    def _relates(self, view: TableView, row: Row, given: BaseGeometry, box: Box, relation: str) -> bool:
        west, south, east, north = _BOX.unpack(row.bounds)
        if west > box[2] or east < box[0] or south > box[3] or north < box[1]:
            return relation == "disjoint"
        reference = view.recall(("shape", row.order))
        if reference is None:
            reference = _shape_at(view.sources([row]), self.fields[0])
            shapely.prepare(reference)
            view.remember(
                ("shape", row.order),
                reference,
                int(shapely.get_num_coordinates(reference)) * BYTES_PER_COORDINATE,
            )
        return not reference.is_empty and bool(_RELATIONS[relation](reference, given))


# A shape's boundary counts as part of it.
_RELATIONS = {
    "intersects": shapely.intersects,
    "disjoint": shapely.disjoint,
    "within": shapely.covered_by,
    "contains": shapely.covers,
}


def _shape_at(value: Json, path: str) -> BaseGeometry:
    shapes = [read_shape(part) for part in values_at(value, path, pairs=True)]
    return shapes[0] if len(shapes) == 1 else shapely.union_all(shapes)


def _terms_of(box: Box) -> list[bytes]:
    for level in _LEVELS:
        columns, rows = _cells(level, box)
        if len(columns) <= 2 and len(rows) <= 2:
            break
    return [_TERM.pack(level, *cell) for cell in product(columns, rows)]


def _cells(level: int, box: Box) -> tuple[range, range]:
    west, south, east, north = (int((degrees + 180) / 360 * 2**level) for degrees in box)
    return range(west, east + 1), range(south, north + 1)


def _candidates(view: TableView, box: Box) -> list[Iterator[Row]]:
    terms, scans = [], []
    for level in view.summary.families:
        columns, rows = _cells(level, box)
        if len(columns) * len(rows) <= MAX_CELLS_READ:
            terms += [_TERM.pack(level, *cell) for cell in product(columns, rows)]
        else:
            scans.append(_scan(view, level, columns, rows))
    return view.rows(terms) + scans


def _scan(view: TableView, level: int, columns: range, rows: range) -> Iterator[Row]:
    start, stop = _TERM.pack(level, columns.start, 0), _TERM.pack(level, columns.stop, 0)
    return view.rows_between(start, stop, lambda term: _TERM.unpack(term)[2] in rows)

"""Points and shapes in each spelling that Elasticsearch takes. Shapely loads only once a shape is read."""

import re
from typing import TYPE_CHECKING

from tidemill.search.indices.numbers import read_number
from tidemill.values.json import Json

if TYPE_CHECKING:
    from shapely.geometry.base import BaseGeometry

MAX_WKT_COLLECTIONS = 100

_GEOHASH_DIGITS = "0123456789bcdefghjkmnpqrstuvwxyz"
_GEOHASH = re.compile(f"[{_GEOHASH_DIGITS}]{{1,12}}")
_WKT_POINT = re.compile(r"\s*POINT\s*(?:Z\s*)?\(([^()]*)\)\s*", re.IGNORECASE)
_WKT_BOX = re.compile(r"\s*BBOX\s*\(([^()]*)\)\s*", re.IGNORECASE)


def is_coordinate_pair(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and type(value[0]) in (int, float)


def read_point(value: Json) -> tuple[float, float]:
    """Longitude and latitude. Raises ValueError."""
    match value:
        case {"lat": latitude, "lon": longitude}:
            parts = [longitude, latitude]
        case {"type": str(kind), "coordinates": list(parts)} if kind.lower() == "point":
            pass
        case list(parts):
            pass
        case str() if wkt := _WKT_POINT.fullmatch(value):
            parts = wkt[1].split()
        case str() if "," in value:
            parts = value.split(",")[1::-1]
        case str() if _GEOHASH.fullmatch(value):
            parts = _geohash_centre(value)
        case _:
            parts = []
    if len(parts) not in (2, 3):
        raise ValueError("it is not a point")
    longitude, latitude = map(read_number, parts[:2])
    _check_on_earth(longitude, latitude)
    return longitude, latitude


def _check_on_earth(longitude: float, latitude: float) -> None:
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise ValueError(f"there is no place at longitude {longitude} and latitude {latitude}")


def _geohash_centre(geohash: str) -> list[float]:
    bits = "".join(f"{_GEOHASH_DIGITS.index(digit):05b}" for digit in geohash)
    halves = ((bits[0::2], 360), (bits[1::2], 180))
    return [((int(half, 2) + 0.5) / 2 ** len(half) - 0.5) * extent for half, extent in halves]


def read_shape(value: Json) -> "BaseGeometry":
    """GeoJSON, WKT, or a point in any spelling. Raises ValueError."""
    import shapely

    try:
        shape = _shape(value)
    except (
        shapely.errors.ShapelyError,
        NotImplementedError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise ValueError(f"it is not a shape: {error}") from None
    if not shape.is_empty:
        _check_on_earth(*shape.bounds[:2])
        _check_on_earth(*shape.bounds[2:])
    return shape if shape.is_valid else shapely.make_valid(shape)


def _shape(value: Json) -> "BaseGeometry":
    import shapely

    if isinstance(value, str) and (corners := _WKT_BOX.fullmatch(value)):
        west, east, north, south = map(read_number, corners[1].split(","))
        return _box(west, south, east, north)
    if isinstance(value, str) and ("(" in value or "EMPTY" in value.upper()):
        if value.upper().count("COLLECTION") > MAX_WKT_COLLECTIONS:  # the parser recurses without a limit
            raise ValueError(f"it has more than {MAX_WKT_COLLECTIONS} collections")
        return _across_date_line(shapely.from_wkt(value))
    if isinstance(value, str) or is_coordinate_pair(value) or "lat" in value:
        return shapely.Point(read_point(value))
    kind = value["type"].lower()
    if kind == "envelope":
        (west, north), (east, south) = value["coordinates"]
        return _box(west, south, east, north)
    if kind == "geometrycollection":
        return shapely.GeometryCollection([_shape(part) for part in value["geometries"]])
    return _across_date_line(shapely.geometry.shape(value))


def _box(west: float, south: float, east: float, north: float) -> "BaseGeometry":
    import shapely

    if west <= east:
        return shapely.box(west, south, east, north)
    return shapely.MultiPolygon([shapely.box(west, south, 180, north), shapely.box(-180, south, east, north)])


def _across_date_line(shape: "BaseGeometry") -> "BaseGeometry":
    """A clockwise polygon more than half the world wide is one that crosses the date line: cut it there."""
    import shapely

    if isinstance(shape, shapely.MultiPolygon) and shape.bounds[2] - shape.bounds[0] > 180:
        return shapely.union_all([shapely.make_valid(_across_date_line(part)) for part in shape.geoms])
    if not isinstance(shape, shapely.Polygon) or shape.is_empty or shape.exterior.is_ccw:
        return shape
    if not 180 < shape.bounds[2] - shape.bounds[0] < 360:
        return shape
    joined = shapely.make_valid(shapely.transform(shape, lambda xy: xy + (xy < 0) * [360, 0]))
    western = shapely.transform(joined & shapely.box(180, -90, 360, 90), lambda xy: xy - [360, 0])
    return (joined & shapely.box(0, -90, 180, 90)) | western

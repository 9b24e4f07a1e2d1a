"""Vector functions. A vector is an array of numbers, or base64 of their 32-bit floats."""

import base64
import math
import operator
import struct
from collections.abc import Callable

from tidemill.query.functions.table import Array, FunctionError, Number, Present, scalar

_FLOAT32_MAX = 3.4028234663852886e38


def _is_vector(array: Array) -> bool:
    return bool(array) and all(type(n) in (int, float) and abs(n) <= _FLOAT32_MAX for n in array)


def _dot(left: Array, right: Array) -> float:
    return math.fsum(map(operator.mul, left, right))


def _cosine_distance(left: Array, right: Array) -> float | None:
    lengths = math.sqrt(_dot(left, left) * _dot(right, right))
    return 1 - _dot(left, right) / lengths if lengths else None


def _squared_distance(left: Array, right: Array) -> float:
    gaps = list(map(operator.sub, left, right))
    return _dot(gaps, gaps)


_METRICS: dict[str, Callable[[Array, Array], float | None]] = {
    "cosine": _cosine_distance,
    "dot": lambda left, right: -_dot(left, right),
    "l2": math.dist,
    "euclidean": math.dist,
    "l2_squared": _squared_distance,
    "euclidean_squared": _squared_distance,
}


@scalar("isvector")
def is_vector(value: Present, dimension: int, format: str = "float32") -> bool | None:
    if format.lower() != "float32":
        return None
    return type(value) is list and len(value) == dimension and _is_vector(value)


@scalar("encode_vector", "vector_encode")
def encode_vector(vector: Array, big_endian: bool = False) -> str | None:
    if not _is_vector(vector):
        return None
    return base64.b64encode(struct.pack(f"{'>' if big_endian else '<'}{len(vector)}f", *vector)).decode()


@scalar("decode_vector", "vector_decode")
def decode_vector(text: str, big_endian: bool = False) -> Array | None:
    try:
        raw = base64.b64decode(text, validate=True)
        return list(struct.unpack(f"{'>' if big_endian else '<'}{len(raw) // 4}f", raw))
    except (ValueError, struct.error):
        return None


@scalar("normalize_vector", "normalise_vector", "vector_normalize", "vector_normalise")
def normalize_vector(vector: Array) -> Array | None:
    length = math.sqrt(_dot(vector, vector)) if _is_vector(vector) else 0
    return [number / length for number in vector] if length else None


@scalar("vector_distance", "knn_distance")
def vector_distance(vector: Array | str, query: Array | str, metric: str) -> Number | None:
    if metric.lower() not in _METRICS:
        raise FunctionError(f"Unknown distance metric {metric!r}; use one of {', '.join(_METRICS)}.")
    left, right = (
        decode_vector(given) or [] if isinstance(given, str) else given for given in (vector, query)
    )
    if len(left) != len(right) or not _is_vector(left) or not _is_vector(right):
        return None
    return _METRICS[metric.lower()](left, right)


@scalar("approx_vector_distance", "ann_distance")
def approximate_distance(
    vector: Array | str, query: Array | str, metric: str, probes: int = 1, rerank: bool = False, top: int = 0
) -> Number | None:
    """There is no vector index to approximate with, so the distance is exact and the tuning has no effect."""
    return vector_distance(vector, query, metric)

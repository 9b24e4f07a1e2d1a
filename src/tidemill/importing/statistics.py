"""What a sample of documents holds: each field's type, and counts of its values."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from tidemill.importing.model import TypeName
from tidemill.values.json import Json, dumps

TOP_HITS = 10
_TYPE_NAMES: dict[frozenset[type], TypeName] = {
    frozenset({str}): "text",
    frozenset({bool}): "boolean",
    frozenset({int}): "integer",
    frozenset({float}): "number",
    frozenset({int, float}): "number",
}


def values_by_field(documents: Iterable[Json]) -> dict[str, list[Json]]:
    """The values other than null of each top-level field, in order of first appearance."""
    values = defaultdict(list)
    for document in documents:
        for name, value in document.items() if isinstance(document, dict) else ():
            if value is not None:
                values[name].append(value)
    return dict(values)


def type_of(values: list[Json]) -> TypeName:
    return _TYPE_NAMES.get(frozenset(map(type, values)), "json")


def field_stats(values: list[Json]) -> dict[str, Json]:
    kind = type_of(values)
    counts = Counter((dumps(value).decode() for value in values) if kind == "json" else values)
    stats: dict[str, Json] = {"count": len(values), "cardinality": len(counts)}
    if kind in ("integer", "number") and max(map(abs, values)) < 1e300:
        stats |= {
            "min_value": min(values),
            "max_value": max(values),
            "mean_value": fmean(values),
            "median_value": median(values),
        }
    top = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:TOP_HITS]
    return stats | {"top_hits": [{"value": value, "count": count} for value, count in top]}

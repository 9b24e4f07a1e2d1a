"""INFER: describes a sample of documents as JSON schemas, one for each *flavor* of similar ones."""

from collections import defaultdict
from collections.abc import Callable

from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.arrays import distinct
from tidemill.query.syntax import tree as t
from tidemill.values.collation import sort_key, type_name
from tidemill.values.json import Json, dumps

MAX_SAMPLE = 100_000
MAX_FLAVORS = 50
_WITHOUT_EFFECT = ("dictionary_threshold", "infer_timeout", "max_schema_MB", "array_sample_size", "flags")
_DEFAULTS = {"sample_size": 1000, "num_sample_values": 5, "similarity_metric": 0.6}

Document = dict[str, Json]


def infer(source: t.Source, given: Json, query: Callable[[t.Select], list[Json]]) -> list[Json]:
    options = _options(given)

    def select(value: t.Expr, where: t.Expr | None = None, limit: t.Expr | None = None) -> list[Json]:
        block = t.Block(t.Projection((t.ResultTerm(value),), raw=True), source, where=where)
        return query(t.Select(block, limit=limit))

    size, [count] = int(options["sample_size"]), select(t.Aggregate("count"))
    chance: t.Expr = t.operation("<", t.Call("random"), t.Literal(size / max(count, 1)))
    value = t.Identifier(source.variable.name)
    if isinstance(source.expression, t.Keyspace) and source.expression.namespace != "system":
        # Choosing by key spares decoding the documents that are passed over.
        key = t.Field(t.Call("meta"), "id")
        chance = t.operation("IN", key, t.Literal(select(key, chance, t.Literal(size))))
    sample = select(value, chance, t.Literal(size))
    flavors = _flavors([each for each in sample if type(each) is dict], options["similarity_metric"])
    return [_flavor_schema(documents, int(options["num_sample_values"])) for documents in flavors]


def _options(given: Json) -> dict[str, float]:
    options = _DEFAULTS | given if type(given) is dict else _DEFAULTS
    options = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    fitting = all(type(value) in (int, float) and 0 <= value <= MAX_SAMPLE for value in options.values())
    if (given is not None and type(given) is not dict) or options.keys() != _DEFAULTS.keys() or not fitting:
        raise QueryError(
            Code.INVALID_VALUE, f"INFER takes {', '.join(_DEFAULTS)}: numbers from 0 to {MAX_SAMPLE:,}."
        )
    return options


def _flavors(documents: list[Document], similarity: float) -> list[list[Document]]:
    """A document joins the flavor that began with the most similar field names, if they are close enough."""
    flavors: dict[frozenset[str], list[Document]] = {}
    for document in documents:
        names = frozenset(document)
        likeness = {
            other: len(names & other) / len(names | other) if names != other else 1 for other in flavors
        }
        nearest = max(likeness, key=likeness.__getitem__, default=names)
        is_new = likeness.get(nearest, 0) < similarity and len(flavors) < MAX_FLAVORS
        flavors.setdefault(names if is_new else nearest, []).append(document)
    return sorted(flavors.values(), key=len, reverse=True)


def _flavor_schema(documents: list[Document], samples: int) -> Json:
    first, *others = documents
    constant = [
        f"`{name}` = {dumps(value).decode()}"
        for name, value in sorted(first.items())
        if others and type(value) is str and all(other.get(name) == value for other in others)
    ]
    about = {
        "#docs": len(documents),
        "$schema": "http://json-schema.org/draft-06/schema",
        "Flavor": ", ".join(constant),
    }
    return about | _schema(documents, samples)


def _schema(values: list[Json], samples: int) -> dict[str, Json]:
    kinds = sorted(set(map(type_name, values)))
    schema: dict[str, Json] = {"type": kinds[0] if len(kinds) == 1 else kinds}
    if arrays := [value for value in values if type(value) is list]:
        elements = [element for array in arrays for element in array]
        schema |= {"minItems": min(map(len, arrays)), "maxItems": max(map(len, arrays))}
        schema["items"] = _schema(elements, samples) if elements else {}
    if objects := [value for value in values if type(value) is dict]:
        members: defaultdict[str, list[Json]] = defaultdict(list)
        for each in objects:
            for name, value in each.items():
                members[name].append(value)
        schema["properties"] = {
            name: {
                "#docs": len(found),
                "%docs": round(100 * len(found) / len(objects), 2),
                "samples": sorted(distinct(found)[:samples], key=sort_key),
            }
            | _schema(found, samples)
            for name, found in sorted(members.items())
        }
    return schema

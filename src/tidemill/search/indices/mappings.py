"""Mappings as Elasticsearch writes them: checking a new one, merging two, and finding a field in one."""

from collections.abc import Iterator
from typing import TypeAlias

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.indices import field_types
from tidemill.search.indices.field_types import CONTAINERS, Definition, type_of
from tidemill.search.indices.geometry import is_coordinate_pair
from tidemill.search.refusals import members, texts, unsupported
from tidemill.values.json import Json

Mapping: TypeAlias = dict[str, Json]

MAX_DEPTH = 20

_ROOT_PARAMETERS = {"properties", "dynamic", "enabled", "dynamic_templates", "date_detection", "_meta"} | {
    "numeric_detection",
    "dynamic_date_formats",
    "_source",
    "_data_stream_timestamp",
}
_FIELD_PARAMETERS = (
    {"type", "properties", "dynamic", "enabled", "fields", "format", "coerce", "ignore_malformed", "path"}
    | {"ignore_above", "null_value", "copy_to", "analyzer", "search_analyzer", "normalizer", "value"}
    # The rest say how Lucene stores or scores a field.
    | {"index", "doc_values", "store", "norms", "index_options", "index_phrases", "index_prefixes", "meta"}
    | {"similarity", "term_vector", "fielddata", "eager_global_ordinals", "position_increment_gap", "dims"}
    | {"scaling_factor", "element_type", "time_series_dimension", "time_series_metric", "depth_limit"}
    | {"ignore_z_value", "metrics", "default_metric", "max_shingle_size", "synthetic_source_keep"}
)
_TEMPLATE_PATTERNS = (
    "match",
    "unmatch",
    "path_match",
    "path_unmatch",
    "match_mapping_type",
    "unmatch_mapping_type",
)
_TEXT_PARAMETERS = ("type", "format", "path", "analyzer", "search_analyzer", "normalizer")
_FIXED_PARAMETERS = ("format", "enabled", "analyzer", "normalizer", "null_value")


def _refused(reason: str) -> ElasticError:
    return ElasticError(f"Failed to parse mapping: {reason}", type="mapper_parsing_exception", status=400)


def normalized(written: Json) -> Mapping:
    """A user's mapping once it is checked, with dotted field names spelled out as objects."""
    mapping = _checked(written, "mappings", _ROOT_PARAMETERS, 0)
    if mapping.get("_source", {}) not in ({}, {"enabled": True}):
        raise unsupported("storing less than the whole [_source]")
    templates = mapping.get("dynamic_templates", [])
    if not isinstance(templates, list):
        raise _refused("[dynamic_templates] must be a list")
    for entry in templates:
        for name, template in members(entry, "dynamic_templates").items():
            members(template, name, (*_TEMPLATE_PATTERNS, "mapping"))
            members(template.get("mapping"), "mapping", _FIELD_PARAMETERS)
            for option in template.keys() - {"mapping"}:
                texts(template[option], option)
    for format in texts(mapping.get("dynamic_date_formats", []), "dynamic_date_formats"):
        normalized_field({"type": "date", "format": format}, "dynamic_date_formats")
    return mapping


def normalized_field(written: Json, name: str, depth: int = 1) -> Definition:
    definition = _checked(written, name, _FIELD_PARAMETERS, depth)
    kind = type_of(definition)
    if kind not in field_types.ALL:
        raise _refused(f"No handler for type [{kind}] declared on field [{name}]")
    if "properties" in definition and kind not in CONTAINERS:
        raise _refused(f"field [{name}] of type [{kind}] cannot have [properties]")
    if kind == "alias" and "path" not in definition:
        raise _refused(f"the alias [{name}] needs a [path]")
    try:
        field_types.reader(definition)
    except ValueError as error:
        raise _refused(f"field [{name}]: {error}") from None
    return definition


def _checked(written: Json, name: str, known: set[str], depth: int) -> Definition:
    if not isinstance(written, dict):
        raise _refused(f"[{name}] must be an object")
    if depth > MAX_DEPTH:
        raise IllegalArgumentError(f"Limit of mapping depth [{MAX_DEPTH}] has been exceeded")
    definition = dict(written)
    for parameter, value in written.items():
        if parameter not in known:
            raise _refused(f"unknown or unsupported parameter [{parameter}] on [{name}]")
        if parameter in _TEXT_PARAMETERS and not isinstance(value, str):
            raise _refused(f"[{parameter}] of [{name}] must be a string")
        if parameter == "ignore_above" and type(value) is not int:
            raise _refused(f"[ignore_above] of [{name}] must be a whole number")
        if parameter == "copy_to":
            definition[parameter] = texts(value, parameter)
        elif parameter == "dynamic":
            definition[parameter] = str(value).lower()
            if definition[parameter] not in ("true", "false", "strict"):
                raise unsupported(f"[dynamic: {value}]")
        elif parameter in ("properties", "fields"):
            definition[parameter] = _children(members(value, parameter), depth)
    return definition


def is_path(name: str) -> bool:
    """Whether its dots separate names. Those of a column such as `No.` do not."""
    return all(part.strip() for part in name.split("."))


def _children(written: dict[str, Json], depth: int) -> dict[str, Definition]:
    children: dict[str, Definition] = {}
    for path, child in written.items():
        name, dot, rest = path.partition(".") if is_path(path) else (path, "", "")
        if not name.strip():
            raise _refused("a field name cannot be empty")
        definition = normalized_field({"properties": {rest: child}} if dot else child, name, depth + 1)
        children[name] = merged(children[name], definition, name) if name in children else definition
    return children


def merged(old: Definition, new: Definition, path: str = "", *, overriding: bool = False) -> Definition:
    """Both together. A field keeps its type, unless the new mapping is `overriding`, as in templates."""
    if overriding and not {type_of(old), type_of(new)} <= CONTAINERS:
        return new
    if not overriding and type_of(old) != type_of(new) and ("type" in new or type_of(old) != "nested"):
        raise IllegalArgumentError(
            f"mapper [{path}] cannot be changed from type [{type_of(old)}] to [{type_of(new)}]"
        )
    for parameter in () if overriding else _FIXED_PARAMETERS:
        if parameter in new and new[parameter] != old.get(parameter, True):
            raise IllegalArgumentError(f"Cannot update parameter [{parameter}] of mapper [{path}]")
    result = old | new
    for group in {"properties", "fields"} & old.keys() & new.keys():
        result[group] = old[group] | new[group]
        for name in old[group].keys() & new[group].keys():
            below = f"{path}.{name}" if path else name
            result[group][name] = merged(old[group][name], new[group][name], below, overriding=overriding)
    if "dynamic_templates" in old.keys() & new.keys() and overriding:
        templates = [*old["dynamic_templates"], *new["dynamic_templates"]]
        result["dynamic_templates"] = list({tuple(entry): entry for entry in templates}.values())
    return result


def fields(definition: Definition, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    """Every field below, with its dotted path. Objects and sub-fields count."""
    for group in ("properties", "fields"):
        for name, child in definition.get(group, {}).items():
            yield prefix + name, child
            yield from fields(child, f"{prefix}{name}.")


def shown(definition: Definition) -> Definition:
    """As Elasticsearch prints it: fields by name, and no `type` on an object that has some."""
    result = dict(definition)
    if children := definition.get("properties"):
        result["properties"] = {name: shown(children[name]) for name in sorted(children)}
        if result.get("type") == "object":
            del result["type"]
    return result


def check_size(count: int, limit: int) -> None:
    if count > limit:
        raise IllegalArgumentError(f"Limit of total fields [{limit}] has been exceeded")


def along(mapping: Mapping, path: str) -> list[Definition]:
    """The definitions of the path's parts, for as far as it is mapped. Sub-fields are left out."""
    found = []
    for name in parts_of(mapping, path):
        if name not in mapping.get("properties", ()):
            break
        mapping = mapping["properties"][name]
        found.append(mapping)
    return found


def parts_of(mapping: Mapping, path: str) -> list[str]:
    """The names that a dotted path consists of. The last may hold dots that separate nothing."""
    if is_path(path):
        return path.split(".")
    children = mapping.get("properties", {})
    parent, _, rest = path.partition(".")
    if path in children or parent not in children:
        return [path]
    return [parent, *parts_of(children[parent], rest)]


def values_at(value: Json, path: str, *, pairs: bool = False, null: Json = None) -> list[Json]:
    """What a document has at a dotted path, through arrays and dotted keys.

    With `pairs`, an array of numbers is one value: a point. Nulls are left out, unless `null` replaces them.
    """
    if type(value) is dict and path:
        found = values_at(value[path], "", pairs=pairs, null=null) if path in value else []
        dot = path.find(".")
        while dot >= 0:
            if path[:dot] in value:
                found += values_at(value[path[:dot]], path[dot + 1 :], pairs=pairs, null=null)
            dot = path.find(".", dot + 1)
        return found
    if type(value) is list and not (pairs and is_coordinate_pair(value)):
        return [leaf for item in value for leaf in values_at(item, path, pairs=pairs, null=null)]
    value = null if value is None else value
    return [] if path or value is None else [value]

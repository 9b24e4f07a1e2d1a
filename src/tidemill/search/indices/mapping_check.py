"""Checks documents against a mapping, and maps the fields that it has not seen before."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from tidemill.painless.errors import ElasticError
from tidemill.painless.java.date_parser import date_parser
from tidemill.search.indices import field_types, fitting, iso_dates, mappings, settings
from tidemill.search.indices.field_types import Definition, type_of
from tidemill.search.indices.numbers import read_number
from tidemill.search.refusals import bad_document, texts
from tidemill.search.wildcards import matches
from tidemill.values.json import Json, dumps, loads

Check = Callable[[Json], object]

STRING: Definition = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}

_DETECTED: dict[str, Definition] = {
    "string": STRING,
    "double": {"type": "float"},
    "object": {"type": "object"},
}
_KINDS = {bool: "boolean", int: "long", float: "double", dict: "object", str: "string"}
DATE_FORMATS = ["strict_date_optional_time", "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd"]
_METADATA = frozenset({"_id", "_index", "_source", "_routing", "_version", "_seq_no", "_ignored"})
# Any value of this Python type fits the mapped type, so most fields cost one comparison.
_ALWAYS_FITS: dict[str, type] = {
    **dict.fromkeys(field_types.KEYWORDS | field_types.TEXTS, str),
    **dict.fromkeys(field_types.FRACTIONS, float),
    "boolean": bool,
}
_TRUE, _FALSE = (True, "true"), (False, "false")
# Where documents often do not plainly fit, trying that first would only add to their cost.
WALKS_AFTER_A_MISFIT = 32


class MappingCheck:
    def __init__(self, mapping: mappings.Mapping, index_settings: settings.Settings) -> None:
        self.mapping = deepcopy(mapping)
        self.lenient = index_settings.get(settings.IGNORE_MALFORMED) == "true"
        self._limit = settings.number(index_settings, settings.FIELD_LIMIT)
        self._size = sum(1 for _ in mappings.fields(mapping))
        self._added: list[tuple[_Object, str, int]] = []
        self._named_templates: dict[str, str] | None = None
        self._fitting: fitting.Fitting | None = None
        self._walks_left = WALKS_AFTER_A_MISFIT
        self._root = _Object(self, self.mapping, "", "true")
        self.is_enabled = mapping.get("enabled") not in _FALSE

    @property
    def extended(self) -> bool:
        return bool(self._added)

    def check(self, source: dict[str, Json], templates: dict[str, str] | None = None) -> None:
        """Raises ElasticError. A document that is refused adds nothing to the mapping.

        `templates` names the dynamic template for some paths, should they be new.
        """
        if self._walks_left:
            self._walks_left -= 1
        elif (self._fitting or self._current_fitting()).fits(source):
            return
        else:
            self._walks_left = WALKS_AFTER_A_MISFIT
        known, self._named_templates = len(self._added), templates
        try:
            self._root.check(source)
        except (ElasticError, RecursionError):
            while len(self._added) > known:
                parent, name, self._size = self._added.pop()
                parent.forget(name)
            raise

    def count_fitting(self, bodies: list[bytes]) -> int:
        """How many of the first bodies are sure to pass `check` and add nothing. Far quicker than that."""
        return self._current_fitting().count(bodies)

    def _current_fitting(self) -> fitting.Fitting:
        if self._fitting is None:
            self._fitting = fitting.Fitting(self._root.as_type())
        return self._fitting

    def note_change(self) -> None:
        """A field has been met for the first time, or forgotten."""
        self._fitting, self._walks_left = None, WALKS_AFTER_A_MISFIT

    def add(self, parent: "_Object", name: str, value: Json) -> Definition:
        path = parent.prefix + name
        if not name.strip() or path in _METADATA:
            raise bad_document(f"[{path}] cannot be the name of a field in a document")
        try:
            definition = mappings.normalized_field(self._choose(path, value), name, path.count(".") + 1)
            size = self._size + 1 + sum(1 for _ in mappings.fields(definition))
            mappings.check_size(size, self._limit)
        except ElasticError as error:
            raise bad_document(f"failed to map field [{path}]: {error.reason}") from None
        self._added.append((parent, name, self._size))
        self._size = size
        return definition

    def _choose(self, path: str, value: Json) -> Definition:
        kind, usual = detect(self.mapping, value)
        name = path.rpartition(".")[2]
        wanted = self._named_templates.get(path) if self._named_templates else None
        for entry in self.mapping.get("dynamic_templates", ()):
            for title, template in entry.items():
                if title == wanted if wanted else _applies(template, name, path, kind):
                    text = dumps(template["mapping"]).replace(b"{dynamic_type}", type_of(usual).encode())
                    chosen: Definition = loads(text.replace(b"{name}", dumps(name)[1:-1]))
                    return chosen if kind == "object" else {"type": usual["type"], **chosen}
        if wanted:
            raise bad_document(f"there is no dynamic template named [{wanted}]")
        return usual


def detect(mapping: mappings.Mapping, value: Json) -> tuple[str, Definition]:
    """What kind of value this is, by the names that dynamic templates use, and its usual definition."""
    kind = _KINDS[type(value)]
    if kind == "string":
        with suppress(ValueError):
            number = read_number(value)
            return detect(mapping, number) if mapping.get("numeric_detection") in _TRUE else (kind, STRING)
        if mapping.get("date_detection") not in _FALSE:
            for format in texts(mapping.get("dynamic_date_formats", DATE_FORMATS), "dynamic_date_formats"):
                if date_parser(format, this_year=False)(value):
                    return "date", {"type": "date"} | (
                        {} if format == DATE_FORMATS[0] else {"format": f"{format}||epoch_millis"}
                    )
    return kind, _DETECTED.get(kind, {"type": kind})


def _applies(template: dict[str, Json], name: str, path: str, kind: str) -> bool:
    subjects = {"match": name, "unmatch": name, "path_match": path, "path_unmatch": path}
    conditions = template.keys() - {"mapping"}
    return bool(conditions) and all(
        matches(subjects.get(option, kind), texts(template[option], option)) != ("unmatch" in option)
        for option in conditions
    )


class _Object:
    """The checks of one object's fields, each made when the field first turns up."""

    def __init__(self, root: MappingCheck, definition: Definition, prefix: str, dynamic: str) -> None:
        self.prefix = prefix
        self._root, self._definition = root, definition
        self._dynamic = definition.get("dynamic", dynamic)
        self._disabled = definition.get("enabled") in _FALSE
        self._plain_types: dict[str, type] = {}
        self._checks: dict[str, Check] = {}
        self._objects: dict[str, _Object] = {}

    def check(self, value: Json) -> None:
        if self._disabled:
            return
        if type(value) is dict:
            plain = self._plain_types
            for name, member in value.items():
                if type(member) is not plain.get(name):
                    if name in plain:
                        self._checks[name](member)
                    else:
                        self._meet(name, member)
        elif type(value) is list:
            for item in value:
                self.check(item)
        elif value is not None:
            raise bad_document(f"field [{self.prefix[:-1]}] is mapped as an object, but has a concrete value")

    def as_type(self) -> Any:
        if self._disabled:
            return dict[str, Any]
        return fitting.only_fields({name: self._type_of(name) for name in self._checks})

    def _type_of(self, name: str) -> Any:
        definition, check = self._definition["properties"][name], self._checks[name]
        kind = type_of(definition)
        if kind in field_types.CONTAINERS:
            return fitting.one_or_many(self._objects[name].as_type())
        if _has_typed_sub_field(definition):
            return fitting.checked_by(check)
        if kind in _ALWAYS_FITS:
            return fitting.one_or_many(_ALWAYS_FITS[kind])
        if kind in field_types.INTEGERS:
            return fitting.integers(field_types.INTEGERS[kind])
        if iso_dates.suit(definition):
            return fitting.checked_by(lambda value: iso_dates.moment(value) or check(value))
        return fitting.checked_by(check)

    def forget(self, name: str) -> None:
        self._root.note_change()
        del self._definition["properties"][name], self._checks[name], self._plain_types[name]

    def _meet(self, name: str, value: Json) -> None:
        parent, dot, rest = name.partition(".")
        if dot and mappings.is_path(name):
            return self.check({parent: {rest: value}})
        definition = self._definition.get("properties", {}).get(name)
        if definition is None:
            if self._dynamic == "strict":
                reason = (
                    f"mapping set to strict, dynamic introduction of [{self.prefix}{name}] is not allowed"
                )
                raise ElasticError(reason, type="strict_dynamic_mapping_exception", status=400)
            if self._dynamic == "false" or not (samples := mappings.values_at(value, "")):
                return None
            definition = self._root.add(self, name, samples[0])
            self._definition.setdefault("properties", {})[name] = definition
        plain = None if _has_typed_sub_field(definition) else _ALWAYS_FITS.get(type_of(definition))
        self._plain_types[name] = plain or type(None)
        self._checks[name] = self._compile(name, definition)
        self._root.note_change()
        self._checks[name](value)
        return None

    def _compile(self, name: str, definition: Definition) -> Check:
        path, kind = self.prefix + name, type_of(definition)
        if kind in field_types.CONTAINERS:
            self._objects[name] = _Object(self._root, definition, path + ".", self._dynamic)
            return self._objects[name].check
        own = self._value_check(path, definition)
        if not _has_typed_sub_field(definition):
            return own
        checks = [own, *(self._value_check(f"{path}.{n}", each) for n, each in definition["fields"].items())]
        return lambda value: [check(value) for check in checks]

    def _value_check(self, path: str, definition: Definition) -> Check:
        kind = type_of(definition)
        textual = _ALWAYS_FITS.get(kind) is str
        if not textual and definition.get("ignore_malformed", self._root.lenient) in _TRUE:
            return lambda value: None
        return partial(_check_value, path, kind, field_types.reader(definition))


def _has_typed_sub_field(definition: Definition) -> bool:
    """One that may refuse a value which the field itself takes."""
    return any(_ALWAYS_FITS.get(type_of(each)) is not str for each in definition.get("fields", {}).values())


def _check_value(path: str, kind: str, read: field_types.Reader, value: Json) -> None:
    try:
        if type(value) is list:
            for item in mappings.values_at(value, "", pairs=kind in field_types.SHAPES):
                read(item)
        elif value is not None:
            read(value)
    except ValueError as error:
        preview = dumps(value)[:100].decode(errors="ignore")
        raise bad_document(
            f"failed to parse field [{path}] of type [{kind}] from {preview}: {error}"
        ) from None

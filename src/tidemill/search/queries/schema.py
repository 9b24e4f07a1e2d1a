"""Finds the fields of one index by name, whether they are mapped or not.

Other APIs write without a mapping. A value of theirs is indexed as each kind that it could be, and a query
looks among the kinds that its own value could be.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from cachetools import LRUCache, cachedmethod

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.indices import mappings
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.field_types import CONTAINERS, KEYWORDS, TEXTS, Definition, type_of
from tidemill.search.indices.mapping_check import DATE_FORMATS, STRING, detect
from tidemill.search.indices.names import index_name
from tidemill.search.indices.numbers import read_number
from tidemill.search.indices.templates import Shape
from tidemill.search.queries import analyzers
from tidemill.search.queries.fields import (
    FRACTION,
    HUGE_NUMBER,
    PRESENCE,
    SCALAR,
    SPELLED_DATE,
    WHOLE_NUMBER,
    Field,
    column_type,
)
from tidemill.search.refusals import texts, unsupported
from tidemill.search.wildcards import matches
from tidemill.store import CollectionGone
from tidemill.text.analysis import Analyzer
from tidemill.text.rows import MAX_PATH_LENGTH, Destination
from tidemill.values.json import Json

REMEMBERED_FIELDS = 4096
REMEMBERED_SCHEMAS = 1024
FEW_FIELDS = 24

_FALSE = (False, "false")
_METADATA = ("_id", "_routing", "_seq_no", "_primary_term", "_version", "_ignored", "_source")
_NUMBER_KINDS = (WHOLE_NUMBER, HUGE_NUMBER, FRACTION)
_KEYWORD: Definition = {"type": "keyword"}


class Schema:
    def __init__(self, name: str, shape: Shape) -> None:
        self.name, self.shape = name, shape
        self.mapped = dict(mappings.fields(shape.mapping))
        self._analyzers = analyzers.Analyzers(shape.settings)
        self._copied_from: defaultdict[str, list[str]] = defaultdict(list)
        for path, definition in self.mapped.items():
            for target in definition.get("copy_to", ()):
                self._copied_from[target].append(path)
        self._found: LRUCache[object, Field] = LRUCache(REMEMBERED_FIELDS)
        self._lock = threading.Lock()

    @cachedmethod(lambda self: self._found, lock=lambda self: self._lock)
    def find(self, name: str, otherwise: str = SCALAR) -> Field:
        """`otherwise` is the kind to read it as if it is not mapped."""
        if len(name) > MAX_PATH_LENGTH:
            raise IllegalArgumentError(f"a field's name may have {MAX_PATH_LENGTH} characters at most")
        if name == "_index":
            return Field(name, (), {"type": "constant_keyword", "value": self.name})
        if name in _METADATA:
            raise unsupported(f"this use of [{name}]")
        if type_of(self.mapped.get(name, {})) == "alias":
            name = self.mapped[name]["path"]
        mapping, parts = self.shape.mapping, mappings.parts_of(self.shape.mapping, name)
        found = mappings.along(mapping, name)
        known, rest = ".".join(parts[: len(found)]), ".".join(parts[len(found) :])
        last = found[-1] if found else mapping
        nested = [count for count, definition in enumerate(found, 1) if type_of(definition) == "nested"]
        scope = ".".join(parts[: max(nested, default=0)])
        if any(definition.get("enabled") in _FALSE for definition in (mapping, *found)):
            return Field(name, (), _KEYWORD)
        if type_of(last) == "flattened" and rest:
            return Field(name, (name,), _KEYWORD, scope=scope)
        if not rest or rest in last.get("fields", ()):
            return self._field(name, known, last["fields"][rest] if rest else last, scope, is_mapped=True)
        dynamic = [definition["dynamic"] for definition in (mapping, *found) if "dynamic" in definition]
        if type_of(last) not in CONTAINERS or dynamic[-1:] == ["false"]:
            return Field(name, (), _KEYWORD)
        if rest.endswith(".keyword"):
            path, definition = name.removesuffix(".keyword"), STRING["fields"]["keyword"]
        elif otherwise == "date":
            formats = texts(mapping.get("dynamic_date_formats", DATE_FORMATS), "dynamic_date_formats")
            path, definition = name, {"type": "date", "format": "||".join([*formats, "epoch_millis"])}
        else:
            path, definition = name, {"type": otherwise}
        return self._field(name, path, definition, scope, is_mapped=False)

    def _field(self, name: str, path: str, definition: Definition, scope: str, *, is_mapped: bool) -> Field:
        recipe = b""
        if type_of(definition) in TEXTS:
            recipe = self._analyzers.analyzer(definition.get("analyzer", "default"))
        elif type_of(definition) in KEYWORDS and "normalizer" in definition:
            recipe = self._analyzers.normalizer(definition["normalizer"])
        paths = (path, *self._copied_from.get(path, ()))
        return Field(name, paths, definition, recipe=recipe, scope=scope, is_mapped=is_mapped)

    def suiting(self, name: str, example: Json, *, ordered: bool = False) -> list[Field]:
        """The columns of a field in which to look for a value. An `ordered` search takes only one kind."""
        if isinstance(example, dict | list):
            raise ValueError("expected a single value")
        if (field := self.find(name)).kind != SCALAR:
            return [field]
        kinds: list[str] = []
        if isinstance(example, bool) or example in ("true", "false"):
            kinds.append("boolean")
        with suppress(ValueError):
            read_number(example)
            kinds += _NUMBER_KINDS
        if isinstance(example, str) and not (kinds and ordered):
            kinds.append("date" if detect(self.shape.mapping, example)[0] == "date" else "text")
        return [self.find(name, kind) for kind in kinds]

    def search_analyzer(self, field: Field, chosen: str | None = None) -> Analyzer:
        name = chosen or field.definition.get("search_analyzer")
        is_usual = field.kind in TEXTS and "analyzer" not in field.definition
        if not name and is_usual and self._analyzers.defines("default_search"):
            name = "default_search"
        return self.analyzer(name) if name else field.analysis

    def analyzer(self, name: str) -> Analyzer:
        return analyzers.build(self._analyzers.analyzer(name))

    def names(self, pattern: str, paths: Iterable[str] = ()) -> list[str]:
        """Of the fields with values of their own that fit a pattern. Documents have the `paths`."""
        own = [
            name
            for name, definition in self.mapped.items()
            if type_of(definition) not in CONTAINERS and (type_of(definition) != "alias" or pattern != "*")
        ]
        parents = {path.rpartition(".")[0] for path in paths}
        unmapped = [path for path in paths if path not in self.mapped and path not in parents]
        return [name for name in own + unmapped if matches(name, [pattern]) and name not in _METADATA]

    def destination(self, path: str) -> Destination | None:
        """For the text index. A field that cannot be analysed is left out, and a query on it says why."""
        definition = self.mapped.get(path, {})
        if definition.get("enabled") in _FALSE or self.shape.mapping.get("enabled") in _FALSE:
            return None
        if path in self.mapped and type_of(definition) in CONTAINERS:
            return Destination(is_nested=type_of(definition) == "nested")
        columns: list[Field] = []
        for target in (path, *definition.get("copy_to", ())):
            for name, kind in self._readings(target):
                with suppress(ElasticError):
                    columns.append(self.find(name, kind))
        fed = [column for column in dict.fromkeys(columns) if path in column.paths]
        return Destination(fed or self._opaque_above(path))

    @cached_property
    def usual_fields(self) -> set[Field]:
        """Those that can be sorted and aggregated by, if there are few."""
        found = set()
        for name, definition in self.mapped.items():
            if column_type(kind := type_of(definition)) != "presence" and kind not in TEXTS:
                with suppress(ElasticError):
                    found.add(self.find(name))
        return found if len(found) <= FEW_FIELDS else set()

    def _readings(self, path: str) -> list[tuple[str, str]]:
        if path in self.mapped:
            below = self.mapped[path].get("fields", ())
            return [(path, SCALAR), *((f"{path}.{name}", SCALAR) for name in below)]
        kinds = ("text", "date", SPELLED_DATE, "boolean", *_NUMBER_KINDS)
        return [(f"{path}.keyword", SCALAR), *((path, kind) for kind in kinds)]

    def _opaque_above(self, path: str) -> list[Field]:
        """What lies in a point, a shape or a range only shows that the field is there."""
        found = mappings.along(self.shape.mapping, path)
        if found and type_of(found[-1]) not in CONTAINERS:
            with suppress(ElasticError):
                field = self.find(".".join(path.split(".")[: len(found)]), PRESENCE)
                return [field] if field.type == "presence" else []
        return []


class Schemas:
    """The schema of each index, kept while its mapping and settings stay the same. Any thread may use it."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._kept: LRUCache[int, Schema] = LRUCache(REMEMBERED_SCHEMAS)
        self._lock = threading.Lock()

    def of(self, index: Index) -> Schema:
        with self._lock:
            schema = self._kept.get(index.collection.id)
            if schema is None or (schema.shape is not index.shape and schema.shape != index.shape):
                schema = self._kept[index.collection.id] = Schema(index.name, index.shape)
            return schema

    def of_collection(self, collection_id: int) -> Schema:
        return self.of(self.index_of(collection_id))

    def index_of(self, collection_id: int) -> Index:
        if (collection := self._directory.catalog.by_id.get(collection_id)) is None:
            raise CollectionGone("The collection was dropped or flushed")
        return Index(index_name(collection.keyspace), collection, self._directory.shape_of(collection))

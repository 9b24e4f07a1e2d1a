"""A field as queries and sorts see it: the values that Elasticsearch would have indexed for a document."""

import re
from collections.abc import Callable
from typing import Self

from tidemill.painless.errors import IllegalArgumentError
from tidemill.query.syntax import tree as t
from tidemill.search.indices import field_types, mappings
from tidemill.search.indices.directory import Index
from tidemill.search.indices.field_types import CONTAINERS, KEYWORDS, TEXTS, Definition, type_of
from tidemill.search.indices.mapping_check import STRING, detect
from tidemill.search.indices.numbers import read_number
from tidemill.search.refusals import unsupported
from tidemill.values.json import Json

MAX_NAME_LENGTH = 1000

DOCUMENT = t.Identifier("document")

# Close to Unicode's word boundaries, which the standard analyzer follows: "don't" and "3.14" are one word
# each, and so is every ideograph and emoji.
_ALONE = "\u3040-\u309f\u3400-\u4dbf\u4e00-\u9fff\u2600-\u27bf\U0001f300-\U0001faff"
# Accents and vowel signs, which `\w` leaves out: Latin, Hebrew, Arabic, Indic, Thai and Lao.
_MARKS = (
    "\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\u0900-\u0963\u0980-\u0dff"
    "\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ecd"
)
_PART = rf"(?:[^\W{_ALONE}]|[{_MARKS}])++"
_JOINER = r"(?<=[^\W\d_])[.:'’·](?=[^\W\d_])|(?<=\d)[.,;'’](?=\d)"
_WORD = re.compile(rf"[{_ALONE}]|{_PART}(?:(?:{_JOINER}){_PART})*+")

_COMPARABLE = KEYWORDS.union(
    TEXTS, field_types.INTEGERS, field_types.FRACTIONS, field_types.DATE_UNIT_NANOS
) | {
    "boolean",
    "ip",
}
UNTYPED = {"type": "untyped"}
_NUMBER = {"type": "number"}
_FALSE = (False, "false")
_METADATA = ("_id", "_index", "_routing", "_seq_no", "_primary_term", "_version", "_ignored", "_source")


def words(text: str) -> list[str]:
    # The analyzer lowers each letter alone, and these two are the ones that Python treats otherwise.
    return _WORD.findall(text.replace("İ", "i").replace("Σ", "\N{GREEK SMALL LETTER SIGMA}").lower())


class Field:
    """`path` is where the values are in the source. It is None if the mapping leaves the field out."""

    def __init__(self, name: str, path: str | None, definition: Definition) -> None:
        self.name, self.path, self.definition = name, path, definition
        self.kind = type_of(definition)
        self.read: field_types.Reader = (
            read_number if self.kind == "number" else field_types.reader(definition)
        )
        self._longest = definition.get("ignore_above") if self.kind in KEYWORDS else None
        self._null_value = definition.get("null_value")

    @classmethod
    def find(cls, index: Index, name: str, example: Json = None) -> Self:
        """Other APIs write without mapping, so an unmapped field takes its type from the example."""
        if len(name) > MAX_NAME_LENGTH:
            raise IllegalArgumentError(f"a field's name may have {MAX_NAME_LENGTH} characters at most")
        if name in _METADATA:
            raise unsupported(f"this query or sort on [{name}]")
        mapping = index.shape.mapping
        found = mappings.along(mapping, name)
        if found and type_of(found[-1]) == "alias":
            name = found[-1]["path"]
            found = mappings.along(mapping, name)
        parts = name.split(".")
        known, rest = ".".join(parts[: len(found)]), ".".join(parts[len(found) :])
        last = found[-1] if found else mapping
        if any(type_of(definition) == "nested" for definition in found):
            raise unsupported(f"a query on the nested field [{name}]")
        if any(name in definition.get("copy_to", ()) for _, definition in mappings.fields(mapping)):
            raise unsupported(f"a query on [{name}], the target of a [copy_to],")
        if type_of(last) == "flattened":
            return cls(name, name, {"type": "keyword"} if rest else last)
        if last.get("enabled") in _FALSE:
            return cls(name, None, {"type": "keyword"})
        if not rest or rest in last.get("fields", ()):
            return cls(name, known, _plainly_analysed(index, name, last["fields"][rest] if rest else last))
        dynamic = [definition["dynamic"] for definition in (mapping, *found) if "dynamic" in definition]
        if type_of(last) not in CONTAINERS or dynamic[-1:] == ["false"]:
            return cls(name, None, {"type": "keyword"})
        if name.endswith(".keyword"):
            return cls(name, name.removesuffix(".keyword"), STRING["fields"]["keyword"])
        return cls(name, name, _definition_for(mapping, example))

    def require_comparable(self, use: str) -> None:
        if self.kind not in _COMPARABLE and self.kind not in ("number", "untyped"):
            raise IllegalArgumentError(f"field [{self.name}] of type [{self.kind}] does not support {use}")

    def require_ordered(self, use: str) -> None:
        if self.kind == "version":  # 1.9 comes before 1.10, unlike their texts
            raise unsupported(f"{use} on the version field [{self.name}]")

    def applying(self, function: Callable[[Json], Json]) -> t.Expr:
        """A function of the source. Where it can, the engine is told to decode this one field alone."""
        if self.path is None or "." in self.path:
            return t.Native(function, (DOCUMENT,))
        return t.Native(function, (t.ObjectOf(((t.Literal(self.path), t.Field(DOCUMENT, self.path)),)),))

    def having(self, test: Callable[[Json], bool]) -> t.Expr:
        """Whether any of the field's terms passes the test."""
        return self.applying(lambda source: any(map(test, self.terms(source))))

    def values(self, source: Json) -> list[Json]:
        """Those that do not fit the type are left out. Text comes whole: `terms` splits it."""
        if self.path is None:
            return []
        if self.kind == "constant_keyword" and "value" in self.definition:
            return [self.definition["value"]]
        found = []
        for value in mappings.values_at(source, self.path, null=self._null_value):
            try:
                value = self.read(value)
            except ValueError:
                continue
            if value is not None and (self._longest is None or len(value) <= self._longest):
                found.append(value)
        return found

    def terms(self, source: Json) -> list[Json]:
        values = self.values(source)
        return [word for text in values for word in words(text)] if self.kind in TEXTS else values

    def exists(self, source: Json) -> bool:
        if self.kind in _COMPARABLE or self.path is None:
            return bool(self.values(source))
        dotted = (
            [v for k, v in source.items() if k.startswith(f"{self.path}.")] if type(source) is dict else []
        )
        return _has_leaf([mappings.values_at(source, self.path), dotted])


def _has_leaf(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_leaf, value.values() if isinstance(value, dict) else value))
    return value is not None


def _plainly_analysed(index: Index, name: str, definition: Definition) -> Definition:
    analysis = {
        definition.get(option, "standard") for option in ("analyzer", "search_analyzer", "normalizer")
    }
    redefined = any(setting.startswith("index.analysis.analyzer.default") for setting in index.shape.settings)
    if analysis != {"standard"} or (redefined and type_of(definition) in TEXTS):
        raise unsupported(f"a query on [{name}], which has an analyzer or normalizer of its own,")
    return definition


def _definition_for(mapping: mappings.Mapping, example: Json) -> Definition:
    if example is None:
        return UNTYPED
    if isinstance(example, dict | list):
        raise ValueError("expected a single value")
    return _NUMBER if type(example) in (int, float) else detect(mapping, example)[1]

"""A hit as a reply shows it: with its source, versions, sort values, fields and highlights."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from tidemill.search.indices import mappings
from tidemill.search.indices.directory import Index
from tidemill.search.indices.field_types import (
    DATE_UNIT_NANOS,
    DEFAULT_DATE_FORMAT,
    KEYWORDS,
    TEXTS,
    read_text,
)
from tidemill.search.queries.dates import date_text
from tidemill.search.queries.fields import Field
from tidemill.search.queries.selection import Hit
from tidemill.search.queries.target import Target
from tidemill.search.refusals import flag, malformed, members, texts, unsupported, whole_number
from tidemill.search.wildcards import SourceFilter
from tidemill.search.writes.model import PRIMARY_TERM
from tidemill.search.writes.versions import seq_no_of, version_of
from tidemill.store import JSON
from tidemill.text import highlight
from tidemill.values.json import Json, dumps, loads

MEMBERS = (
    *("_source", "version", "seq_no_primary_term", "highlight"),
    *("stored_fields", "fields", "docvalue_fields", "script_fields"),
)

_HIGHLIGHT_OPTIONS = (
    *("pre_tags", "post_tags", "tags_schema", "encoder", "type", "order", "highlight_query"),
    *("fragment_size", "number_of_fragments", "no_match_size", "require_field_match"),
)


class Shower:
    """The options are those of a search, or of `top_hits`."""

    def __init__(
        self,
        options: dict[str, Json],
        cut: SourceFilter | None,
        targets: Sequence[Target],
        *,
        is_sorted: bool,
    ) -> None:
        if options.get("script_fields"):
            raise unsupported("[script_fields]")
        self._cut, self._is_sorted = cut, is_sorted
        self._with_version = flag(options.get("version", False), "version")
        self._with_seq_no = flag(options.get("seq_no_primary_term", False), "seq_no_primary_term")
        stored = texts(options.get("stored_fields", []), "stored_fields")
        self._with_id = stored != ["_none_"]
        asked = [*_field_requests(options, "fields"), *_field_requests(options, "docvalue_fields")]
        self._extras = {
            target.index.name: _Extras(target, asked, stored, options.get("highlight")) for target in targets
        }

    def __call__(self, hit: Hit) -> bytes:
        document, extras = hit.document, self._extras[hit.index]
        shown: dict[str, Json] = {"_index": hit.index, "_id": document.key, "_score": hit.score}
        if not self._with_id:
            del shown["_id"]
        if self._with_version:
            shown["_version"] = version_of(document)
        if self._with_seq_no:
            shown |= {"_seq_no": seq_no_of(document), "_primary_term": PRIMARY_TERM}
        if document.kind == JSON and document.body.lstrip().startswith(b"{"):
            if self._cut:
                shown["_source"] = msgspec.Raw(self._cut.apply_to_text(document.body))
            if extras.are_wanted:
                shown |= extras.of(loads(document.body))
        if self._is_sorted:
            shown["sort"] = hit.sort
        return dumps(shown)


def source_option(options: dict[str, Json], indices: Sequence[Index]) -> Json:
    """To ask for stored fields is to ask for the source only if it is among them."""
    stored = texts(options.get("stored_fields", "_source"), "stored_fields")
    written = options.get("_source", "_source" in stored)
    if not isinstance(written, dict) or "exclude_vectors" not in written:
        return written
    rest = dict(written)
    if flag(rest.pop("exclude_vectors"), "exclude_vectors"):
        fields = (pair for index in indices for pair in mappings.fields(index.shape.mapping))
        vectors = [name for name, definition in fields if definition.get("type", "").endswith("_vector")]
        rest["excludes"] = vectors + texts(rest.get("excludes", rest.pop("exclude", [])), "excludes")
    return rest


def _field_requests(options: dict[str, Json], name: str) -> list[tuple[str, str | None]]:
    if not isinstance(entries := options.get(name, []), list):
        raise malformed(f"[{name}] must be a list")
    objects = [{"field": entry} if isinstance(entry, str) else entry for entry in entries]
    for entry in objects:
        texts(
            [
                members(entry, name, ("field", "format", "include_unmapped")).get("field"),
                entry.get("format", ""),
            ],
            name,
        )
    return [(entry["field"], entry.get("format")) for entry in objects]


class _Extras:
    """What is worked out from the sources of one index."""

    def __init__(
        self, target: Target, asked: list[tuple[str, str | None]], stored: list[str], marking: Json
    ) -> None:
        schema = target.schema
        kept = [
            (name, None)
            for pattern in stored
            for name in schema.names(pattern)
            if schema.mapped[name].get("store") in (True, "true")
        ]
        named = [
            (name, format)
            for pattern, format in asked
            for name in (schema.names(pattern) if "*" in pattern else [pattern])
            if name != "_id"
        ]
        self._fields = [(name, schema.find(name), format) for name, format in kept + named]
        self._highlights = {} if marking is None else _highlights(target, marking)
        self.are_wanted = bool(self._fields or self._highlights)

    def of(self, source: Json) -> dict[str, Json]:
        fields = {name: _values(field, source, format) for name, field, format in self._fields}
        marked = {name: each.fragments(source) for name, each in self._highlights.items()}
        parts = {"fields": fields, "highlight": marked}
        filled = {
            part: {name: found for name, found in named.items() if found} for part, named in parts.items()
        }
        return {part: named for part, named in filled.items() if named}


def _values(field: Field, source: Json, format: str | None) -> list[Json]:
    if field.type == "presence":
        return [value for path in field.paths for value in mappings.values_at(source, path, pairs=True)]
    values = field.values(source)
    if unit := DATE_UNIT_NANOS.get(field.kind):
        usual = "strict_date_optional_time_nanos" if unit == 1 else DEFAULT_DATE_FORMAT
        return [date_text(value * unit, format or field.definition.get("format", usual)) for value in values]
    return list(map(bool if field.kind == "boolean" else field.shown, values))


def _highlights(target: Target, written: Json) -> dict[str, "_Highlight"]:
    shared = dict(members(written, "highlight", ("fields", *_HIGHLIGHT_OPTIONS)))
    listed = shared.pop("fields", {})
    found = {}
    for entry in listed if isinstance(listed, list) else [listed]:
        for pattern, own in members(entry, "fields").items():
            options = shared | members(own, pattern, _HIGHLIGHT_OPTIONS)
            query = (
                target.translate(options["highlight_query"])
                if "highlight_query" in options
                else target.written
            )
            leaves = [leaf for leaf in highlight.sought(query) if leaf.column.type in ("text", "keyword")]
            paths = [leaf.column.name for leaf in leaves]
            for name in target.schema.names(pattern, paths) if "*" in pattern else [pattern]:
                if (field := target.schema.find(name, "text")).kind in TEXTS | KEYWORDS:
                    found[name] = _Highlight(field, leaves, options)
    return found


@dataclass
class _Highlight:
    field: Field
    leaves: list[Json]
    options: dict[str, Json]

    def __post_init__(self) -> None:
        options = self.options
        self._count = whole_number(options.get("number_of_fragments", 5), "number_of_fragments")
        self._size = whole_number(options.get("fragment_size", 100), "fragment_size")
        self._otherwise = whole_number(options.get("no_match_size", 0), "no_match_size")
        self._is_strict = flag(options.get("require_field_match", True), "require_field_match")
        opening = '<em class="hlt1">' if options.get("tags_schema") == "styled" else "<em>"
        self._before = "".join(texts(options.get("pre_tags", opening), "pre_tags")[:1])
        self._after = "".join(texts(options.get("post_tags", "</em>"), "post_tags")[:1])
        if options.get("encoder", "default") not in ("default", "html"):
            raise malformed("a highlight's [encoder] must be [default] or [html]")

    @cached_property
    def _marker(self) -> highlight.Marker:
        leaves = [leaf for leaf in self.leaves if leaf.column == self.field or not self._is_strict]
        return highlight.Marker(leaves, self.field.analysis)

    def fragments(self, source: Json) -> list[str]:
        found = (value for path in self.field.paths for value in mappings.values_at(source, path))
        values = [read_text(value) for value in found if type(value) is not dict]
        size = self._size if self._count and self.field.type == "text" else None
        passages = [
            each for text in values for each in highlight.passages(text, self._marker.spans(text), size)
        ]
        if not passages and values and self._otherwise:
            passages = [highlight.Passage(values[0], 0, highlight.word_end(values[0], self._otherwise))]
        ranked = sorted(range(len(passages)), key=lambda n: passages[n].merit, reverse=True)[
            : self._count or None
        ]
        return [
            self._text(passages[n])
            for n in (ranked if self.options.get("order") == "score" else sorted(ranked))
        ]

    def _text(self, passage: highlight.Passage) -> str:
        encode = _as_html if self.options.get("encoder") == "html" else str
        pieces = (
            self._before + encode(text) + self._after if is_marked else encode(text)
            for text, is_marked in passage.pieces()
        )
        return "".join(pieces).strip()


def _as_html(text: str) -> str:
    return html.escape(text).replace("/", "&#x2F;")

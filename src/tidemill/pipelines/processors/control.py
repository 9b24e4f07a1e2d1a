"""Processors that decide what runs next, and where the document goes."""

import re
from collections.abc import Callable
from typing import Any

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.painless.java.values import to_text
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.flow import Drop, Exit, Reroute, Terminate
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import Path
from tidemill.values.missing import MISSING

_FIELD_REFERENCE = re.compile(r"\{\{\{?\s*([^{}]*?)\s*\}?\}\}")
_FORBIDDEN_IN_NAMESPACE = re.compile(r'[\\/*?"<>| ,#:]')
_FORBIDDEN_IN_DATASET = re.compile(r'[\\/*?"<>| ,#:-]')
_STREAM_PARTS = {
    "type": _FORBIDDEN_IN_DATASET,
    "dataset": _FORBIDDEN_IN_DATASET,
    "namespace": _FORBIDDEN_IN_NAMESPACE,
}
_MAX_STREAM_PART_LENGTH = 100


def build_foreach(options: Options) -> Step:
    field, ignore_missing = options.field(), options.flag("ignore_missing")
    entry = options.of_type("processor", dict)
    if len(entry) != 1:
        raise options.error("processor", "must specify exactly one processor type")
    inner = options.compilation.compile_processors([entry], options.compilation)[0].step

    def visit(document: Document, values: list[Any] | dict[str, Any]) -> Any:
        scratch = document.ingest
        if isinstance(values, list):
            items = []
            for scratch["_value"] in values.copy():
                inner(document)
                items.append(scratch.get("_value"))
            return items
        members = {}
        for scratch["_key"], scratch["_value"] in list(values.items()):
            inner(document)
            if key := scratch.get("_key"):
                members[to_text(key)] = scratch.get("_value")
        return members

    def step(document: Document) -> None:
        values = field.get(document)
        if not isinstance(values, list | dict):
            if ignore_missing and (values is MISSING or values is None):
                return
            raise field.reject(document, values, "List or Map")
        scratch, trace = document.ingest, document.trace
        outer: dict[str, Any] = {name: scratch[name] for name in ("_key", "_value") if name in scratch}
        document.trace = None  # a verbose simulation shows the loop as one step
        try:
            values = visit(document, values)
        finally:
            document.trace = trace
            scratch.pop("_key", None)
            scratch.pop("_value", None)
            scratch.update(outer)
        field.set(document, values)

    return step


def build_pipeline(options: Options) -> Step:
    name, ignore_missing = options.template("name"), options.flag("ignore_missing_pipeline")
    find = options.compilation.environment.pipeline
    options.compilation.typed = True  # the other pipeline may hold a script

    def step(document: Document) -> None:
        if pipeline := find(name(document)):
            pipeline.run_nested(document)
        elif not ignore_missing:
            raise IllegalArgumentError(
                f"Pipeline processor configured for non-existent pipeline [{name(document)}]"
            )

    return step


def _leaving(how: type[Exit]) -> Step:
    def step(document: Document) -> None:
        raise how

    return step


def build_drop(options: Options) -> Step:
    return _leaving(Drop)


def build_terminate(options: Options) -> Step:
    return _leaving(Terminate)


def build_fail(options: Options) -> Step:
    message = options.template("message")

    def step(document: Document) -> None:
        raise ElasticError(message(document), type="fail_processor_exception")

    return step


def _dotted_or_nested(text: str) -> Path:
    return Path(text, flexible=True)


def _stream_part(options: Options, part: str) -> Callable[[Document], str | None]:
    """The first of the option's literals and `{{field}}` references that has a value."""

    def clean(text: str) -> str:
        return _STREAM_PARTS[part].sub("_", text.lower())[:_MAX_STREAM_PART_LENGTH]

    candidates: list[str | Path] = []
    for text in options.texts(part, [f"{{{{data_stream.{part}}}}}"], or_one=True):
        if reference := _FIELD_REFERENCE.fullmatch(text):
            candidates.append(_dotted_or_nested(reference[1]))
        elif clean(text) != text or "{{" in text:
            raise options.error(part, f"'{text}' contains disallowed characters")
        else:
            candidates.append(text)

    def choose(document: Document) -> str | None:
        for candidate in candidates:
            if isinstance(candidate, str):
                return candidate
            value = candidate.get(document)
            if isinstance(value, str):
                return clean(value)
            if value is not MISSING and value is not None:
                raise candidate.reject(document, value, "String")
        return None

    return choose


def build_reroute(options: Options) -> Step:
    destination = options.optional_text("destination")
    if destination is not None and any(part in options for part in _STREAM_PARTS):
        raise options.error("destination", "can only be set if type, dataset and namespace are not")
    choosers = [_stream_part(options, part) for part in _STREAM_PARTS]
    fields = [(Path(f"data_stream.{part}"), f"data_stream.{part}") for part in _STREAM_PARTS]
    event_dataset = _dotted_or_nested("event.dataset")

    def data_stream(document: Document) -> str:
        current = to_text(document.meta.get("_index")).split("-", 2)
        if len(current) != 3:
            name = "-".join(current)
            raise IllegalArgumentError(
                f"invalid data stream name: [{name}]; must be <type>-<dataset>-<namespace>"
            )
        parts = [choose(document) or old for choose, old in zip(choosers, current, strict=True)]
        for (nested, dotted), value in zip(fields, parts, strict=True):
            if dotted in document.source:
                document.source[dotted] = value
            else:
                nested.set(document, value)
        if event_dataset.get(document) is not MISSING:
            event_dataset.set(document, parts[1])
        return "-".join(parts)

    def step(document: Document) -> None:
        document.meta["_index"] = destination or data_stream(document)
        raise Reroute

    return step

"""The grok processor: stores what the named parts of a pattern match."""

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.watchdog import runs_regex
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.grok import Grok
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import Path
from tidemill.pipelines.processors.conversions import CONVERTERS

_CONVERTERS = {"int": CONVERTERS["integer"]} | {k: CONVERTERS[k] for k in ("long", "float", "double")}
_CONVERTERS["boolean"] = lambda text, typed: text.lower() == "true"


def build_grok(options: Options) -> Step:
    definitions = options.of_type("pattern_definitions", dict, {})
    if not all(isinstance(definition, str) for definition in definitions.values()):
        raise options.error("pattern_definitions", "must map names to strings")
    ecs = options.choice("ecs_compatibility", ("disabled", "v1"), "disabled") == "v1"
    trace = options.flag("trace_match")
    grok = options.checked("patterns", Grok, options.texts("patterns"), definitions, ecs, trace)
    search = grok.regex.compiled.search

    # Of several captures with one name the first wins, so it is stored last.
    first_seen = {capture.name: capture.group for capture in reversed(grok.captures)}
    repeated = {capture.name for capture in grok.captures if capture.group != first_seen[capture.name]}
    plain_stores, other_stores = [], []
    for name, kind, group in sorted(grok.captures, key=lambda c: (first_seen[c.name], -c.group)):
        field = options.field_at(name)
        if isinstance(field, Path) and field.top_key and not kind and name not in repeated:
            plain_stores.append((group - 1, field.top_key))
        else:
            other_stores.append((group - 1, field.set, _CONVERTERS.get(kind)))

    @runs_regex
    def extract(document: Document, text: str) -> None:
        match = search(text)
        if match is None:
            raise IllegalArgumentError(f"Provided Grok expressions do not match field value: [{text}]")
        source, values = document.source, match.groups()
        for index, key in plain_stores:
            if (value := values[index]) is not None:
                source[key] = value
        for index, put, convert in other_stores:
            if (value := values[index]) is not None:
                put(document, convert(value, document.typed) if convert else value)
        if trace:
            document.ingest["_grok_match_index"] = str(grok.pattern_index(match))

    return options.reading(str, extract, options.field())

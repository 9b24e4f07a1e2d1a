"""The grok and redact processors, which store or hide what the named parts of a pattern match."""

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import join_text
from tidemill.painless.watchdog import runs_regex
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.grok import Grok
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.processors.conversions import CONVERTERS

_CONVERTERS = {"int": CONVERTERS["integer"]} | {k: CONVERTERS[k] for k in ("long", "float", "double")}
_CONVERTERS["boolean"] = lambda text, typed: text.lower() == "true"


def _definitions(options: Options) -> dict[str, str]:
    definitions = options.of_type("pattern_definitions", dict, {})
    if not all(isinstance(definition, str) for definition in definitions.values()):
        raise options.error("pattern_definitions", "must map names to strings")
    return definitions


def build_grok(options: Options) -> Step:
    definitions = _definitions(options)
    ecs = options.choice("ecs_compatibility", ("disabled", "v1"), "disabled") == "v1"
    trace = options.flag("trace_match")
    grok = options.checked("patterns", Grok, options.texts("patterns"), definitions, ecs, trace)
    search = grok.regex.search

    # Of captures that are written alike the first wins, so it is stored last. Of different ones for the same
    # field, the last wins.
    first_seen = {capture._replace(group=0): capture.group for capture in reversed(grok.captures)}
    captures = sorted(grok.captures, key=lambda c: (first_seen[c._replace(group=0)], -c.group))
    stores = [
        (group - 1, options.field_at(name).set, _CONVERTERS.get(kind)) for name, kind, group, _ in captures
    ]

    @inline
    def extract(document: Document, text: str) -> None:
        match = search(text)
        if match is None:
            raise IllegalArgumentError(f"Provided Grok expressions do not match field value: [{text}]")
        values = match.groups()
        for index, put, convert in stores:
            value = values[index]
            if value is not None:
                if convert:
                    value = convert(value, document.typed)
                put(document, value)
        if trace:
            document.ingest["_grok_match_index"] = str(grok.pattern_index(match))

    return options.reading(str, extract, options.field())


def build_redact(options: Options) -> Step:
    field, definitions = options.field(), _definitions(options)
    groks = [
        options.checked("patterns", Grok, [each], definitions, True, False)
        for each in options.texts("patterns")
    ]
    for grok in groks:
        if not grok.captures:
            raise options.error("patterns", "must each name what replaces a match, as in %{IP:client}")
    prefix, suffix, trace = (
        options.text("prefix", "<"),
        options.text("suffix", ">"),
        options.flag("trace_redact"),
    )
    options.flag("skip_if_unlicensed")

    @runs_regex
    def redact(document: Document, text: str) -> None:
        found = [
            (*match.span(), grok.captures[0].name)
            for grok in groks
            for match in grok.regex.compiled.finditer(text)
            if match[0]
        ]
        pieces, at, longest = [], 0, 0
        for start, end, name in sorted(found, key=lambda region: region[0]):
            if start >= at:
                pieces += [text[at:start], prefix + name + suffix]
                longest = end - start
            elif end - start > longest:  # matches that overlap go as one, under the name of the longest
                pieces[-1], longest = prefix + name + suffix, end - start
            at = max(at, end)
        field.set(document, join_text("", [*pieces, text[at:]]))
        if trace and found:
            document.ingest["_redact"] = {"_is_redacted": True}

    return options.reading(str, redact, field, ignore_missing=True)

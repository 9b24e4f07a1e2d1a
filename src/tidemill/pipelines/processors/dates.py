"""Processors that read a date from a field."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.date_parser import DateParser, date_parser, first_of
from tidemill.painless.java.date_printer import DEFAULT_PATTERN, DatePrinter, date_printer
from tidemill.painless.java.values import to_text
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.options import Options
from tidemill.pipelines.templates import compile_template, is_template
from tidemill.values.time import Zone, zone_named


def _rewriting_date(
    options: Options, formats: list[str], timezone: str, output: str, store: Callable[[Document, str], object]
) -> Step:
    """A step that parses `field` and hands `store` the date as `output` prints it, in `timezone`."""
    field = options.field()
    settings = (timezone, options.text("locale", ""), output)

    @lru_cache(maxsize=256)
    def prepare(zone_name: str, locale: str, output: str) -> tuple[DateParser, DatePrinter, Zone, str]:
        """As in Elasticsearch, an unusable format matters only to a document that no other format fits."""
        zone, parsers, problems = zone_named(zone_name), [], ""
        for format in formats:
            try:
                parsers.append(date_parser(format, zone, locale))
            except ValueError as error:
                problems += f"; {error}"
        return first_of(parsers), date_printer(output), zone, problems

    prepared = None
    if not any(map(is_template, settings)):
        with suppress(ValueError):  # each document that gets this far reports it
            prepared = prepare(*settings)
    templates, get = [compile_template(text) for text in settings], field.get

    def prepare_for(document: Document) -> tuple[DateParser, DatePrinter, Zone, str]:
        return prepare(*[render(document) for render in templates])

    last_text: str | None = None
    last_result = ""

    def step(document: Document) -> None:
        nonlocal last_text, last_result
        value = get(document)
        text = value if type(value) is str else to_text(field.require(document))
        if text != last_text or not prepared:  # neighbouring lines of a log mostly share their second
            parse, print_date, zone, problems = prepared or prepare_for(document)
            moment = parse(text)
            if moment is None:
                raise IllegalArgumentError(
                    f"unable to parse date [{text}] as [{', '.join(formats)}]{problems}"
                )
            last_text, last_result = text, print_date(moment[0], moment[1], zone)
        store(document, last_result)

    return step


def build_date(options: Options) -> Step:
    target, output = (
        options.field("target_field", "@timestamp"),
        options.text("output_format", DEFAULT_PATTERN),
    )
    options.checked("output_format", date_printer, output)
    return _rewriting_date(
        options, options.texts("formats"), options.text("timezone", "UTC"), output, target.set
    )


def build_date_index_name(options: Options) -> Step:
    prefix, rounding = options.template("index_name_prefix", ""), options.template("date_rounding")
    output, timezone = options.text("index_name_format", "yyyy-MM-dd"), options.text("timezone", "UTC")
    name_format, zone = compile_template(output), compile_template(timezone)

    def store(document: Document, date: str) -> None:
        expression = f"{date}||/{rounding(document)}{{{name_format(document)}|{zone(document)}}}"
        document.meta["_index"] = f"<{prefix(document)}{{{expression}}}>"

    formats = options.texts("date_formats", ["yyyy-MM-dd'T'HH:mm:ss.SSSXX", "ISO8601"])
    return _rewriting_date(options, formats, timezone, output, store)

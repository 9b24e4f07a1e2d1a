"""Elasticsearch's `_text_structure/find_structure`: a file's structure as mappings and an ingest pipeline."""

import codecs
import io
import re
from collections.abc import Mapping
from itertools import chain, islice

import msgspec

from tidemill.importing import readings as read
from tidemill.importing.columns import Survey
from tidemill.importing.json_file import JsonFile
from tidemill.importing.mappings import Field, field_of_cells, field_of_json
from tidemill.importing.model import FileError, Options, quoted
from tidemill.importing.source import open_source, parsed
from tidemill.importing.statistics import values_by_field
from tidemill.importing.table import DelimitedFile
from tidemill.importing.text import Text
from tidemill.values.json import Json

DEFAULT_LINES_TO_SAMPLE = 1000

STRUCTURE_PARAMETERS = frozenset(
    {
        *("charset", "column_names", "delimiter", "ecs_compatibility", "explain", "format", "has_header_row"),
        *("lines_to_sample", "quote", "should_trim_fields", "timestamp_field", "timestamp_format"),
    }
)
_FORMATS = {None: None, "delimited": "csv", "ndjson": "jsonl"}


def find_structure(body: bytes, parameters: Mapping[str, str]) -> dict[str, Json]:
    """The reply for the text in `body` and the request's query `parameters`. Raises FileError."""
    charset = parameters.get("charset", "UTF-8")
    wanted = parameters.get("lines_to_sample", str(DEFAULT_LINES_TO_SAMPLE))
    if not re.fullmatch("[0-9]{1,9}", wanted) or int(wanted) < 2:
        raise FileError("[lines_to_sample] must be a number, at least 2")
    lines = list(islice(chain.from_iterable(Text(io.BytesIO(body), charset).lines()), int(wanted)))
    options = _options(parameters, partial=len(lines) == int(wanted) and lines[-1].endswith("\n"))
    source = open_source(io.BytesIO("".join(lines).encode()), options)
    if isinstance(source, DelimitedFile):
        reply, fields, first_processors = _delimited(source, parameters)
    else:
        reply, fields, first_processors = *_ndjson(source, lines), []

    properties = {name: field.mapping for name, field in fields.items()}
    # Dates are respelled before the `date` processor reads one.
    dated = [name for name in sorted(fields) if fields[name].date_formats]
    processors = first_processors + [step for name in dated for step in fields[name].conversions(name)]
    reply["need_client_timezone"] = False
    if (name := _timestamp_field(fields, parameters)) is not None:
        given = parameters.get("timestamp_format")
        formats = [given] if given else fields[name].date_formats
        needs_zone = not re.search("[XZ]|UNIX", given) if given else fields[name].needs_zone
        zone = {"timezone": "{{ event.timezone }}"} if needs_zone else {}
        processors.append({"date": {"field": name, **zone, "formats": formats}})
        properties["@timestamp"] = {"type": "date"}
        reply |= {
            "timestamp_field": name,
            "java_timestamp_formats": formats,
            "need_client_timezone": needs_zone,
        }
    if isinstance(source, DelimitedFile):
        processors += [
            step for name in sorted(fields.keys() - dated) for step in fields[name].conversions(name)
        ]
        if "message" not in reply["column_names"]:
            processors.append({"remove": {"field": "message"}})
    if processors:
        description = "Ingest pipeline created by text structure finder"
        reply["ingest_pipeline"] = {"description": description, "processors": processors}
    if parameters.get("explain", "false") != "false":
        reply["explanation"] = [f"The text is in {reply['format']} format.", *source.notes]
    return {
        "num_lines_analyzed": len(lines),
        "charset": charset,
        "has_byte_order_marker": body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
        **reply,
        "mappings": {"properties": dict(sorted(properties.items()))},
        "field_stats": {name: fields[name].stats for name in sorted(fields) if fields[name].stats},
    }


def _options(parameters: Mapping[str, str], *, partial: bool) -> Options:
    if parameters.get("format") not in _FORMATS:
        raise FileError(f"[format] {quoted(parameters['format'])} is not supported: use delimited or ndjson")
    names = parameters.get("column_names")
    given = {
        "format": _FORMATS[parameters.get("format")],
        "partial": partial,
        "delimiter": parameters.get("delimiter"),
        "quote": parameters.get("quote"),
        "header": parameters.get("has_header_row"),
        "columns": names.split(",") if names else None,
        "trim": parameters.get("should_trim_fields", True),
        "missing": [],  # The pipeline's `convert` would fail on a marker such as n/a.
    }
    try:
        return msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(f"Bad parameter: {error}") from None


def _delimited(
    table: DelimitedFile, parameters: Mapping[str, str]
) -> tuple[dict[str, Json], dict[str, Field], list[Json]]:
    layout, dialect = table.layout, table.layout.dialect
    rows = [row for chunk, _ in table.split() for row in chunk]
    if len(layout.names) < 2 and parameters.get("format") != "delimited":
        raise FileError("The text is neither NDJSON nor delimited by commas, tabs, semicolons or bars")
    if not rows or len(rows) * 2 < table.rows:
        raise FileError(
            f"Only {len(rows)} of {table.rows} rows have {len(layout.names)} cells, like the first"
        )
    names = [name.replace(".", "_") for name in layout.names]
    if len(set(names)) < len(names):
        raise FileError("Two columns have the same name once dots become underscores: set [column_names]")
    fields = {
        name: field_of_cells(column.reading, present)
        for name, column, cells in zip(names, table.columns, table.cells_by_column(rows), strict=True)
        if (present := list(filter(None, cells)))
    }
    spaced = re.compile(rf"(?:^|{re.escape(dialect.delimiter)}) | (?:{re.escape(dialect.delimiter)}|\r?$)")
    trim = dialect.trim and ("should_trim_fields" in parameters or any(spaced.search(r.text) for r in rows))
    quote = dialect.quote or "\0"
    reply: dict[str, Json] = {
        "num_messages_analyzed": len(rows),
        "sample_start": "".join(row.text for row in [layout.header, *rows[:2]] if row),
        "format": "delimited",
        "column_names": names,
        "has_header_row": layout.header is not None,
        "delimiter": dialect.delimiter,
        "quote": quote,
    }
    if layout.header:
        optional_quote = re.sub(r"([^\w\s\"'])", r"\\\1", quote) + "?"
        cells = [optional_quote + _escape(cell) + optional_quote for cell in layout.header.cells]
        reply["exclude_lines_pattern"] = "^" + _escape(dialect.delimiter).join(cells)
    csv: dict[str, Json] = {"field": "message", "target_fields": names, "ignore_missing": False}
    if dialect.delimiter != ",":
        csv["separator"] = dialect.delimiter
    if quote != '"':
        csv["quote"] = quote
    if trim:
        csv["trim"] = reply["should_trim_fields"] = True
    return reply, fields, [{"csv": csv}]


def _escape(text: str) -> str:
    return re.sub(r"[\\|()\[\]{}^$.+*?]", r"\\\g<0>", text)


def _ndjson(source: JsonFile, lines: list[str]) -> tuple[dict[str, Json], dict[str, Field]]:
    batches = list(source.batches())
    for rejected in chain.from_iterable(batch.rejected for batch in batches):
        raise FileError(f"Line {rejected.line} is not NDJSON: {rejected.reason}")
    documents = parsed(record for batch in batches for record in batch.records)
    fields = {}
    for name, found in values_by_field(documents).items():
        values = [item for value in found for item in (value if isinstance(value, list) else [value])]
        if values := [value for value in values if value is not None]:
            fields[name] = field_of_json(name, values, _reading_of_strings(name, values))
    reply = {"num_messages_analyzed": len(documents), "sample_start": "".join(lines[:2]), "format": "ndjson"}
    return reply, fields


def _reading_of_strings(name: str, values: list[Json]) -> read.Reading:
    if not all(isinstance(value, str) for value in values):
        return read.TEXT
    survey = Survey(name, Options(missing=[]))
    survey.add(values, range(len(values)))
    reading = survey.infer(None, ",", []).reading
    return reading if reading.type in ("date", "ip") else read.TEXT


def _timestamp_field(fields: dict[str, Field], parameters: Mapping[str, str]) -> str | None:
    given_format = parameters.get("timestamp_format")
    if given_format == "null":
        return None
    name = parameters.get("timestamp_field")
    if name is None:
        name = next((name for name, field in fields.items() if field.date_formats), None)
        if name is None and given_format:
            raise FileError("No field holds timestamps in a known format: set [timestamp_field] too")
    elif name not in fields or not (given_format or fields[name].date_formats):
        raise FileError(f"[timestamp_field] {quoted(name)} is absent, or needs a [timestamp_format]")
    return name

"""A JSON or JSON Lines file as a source of documents. Values keep the types and digits they came with."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import Raw

from tidemill.importing import readings as read
from tidemill.importing.columns import Column, Survey
from tidemill.importing.exported import EXTRAS_FIELD, KEY_FIELD, from_fields, split_object
from tidemill.importing.json_values import json_lines, json_values
from tidemill.importing.keys import KeyTemplate
from tidemill.importing.model import Batch, FileError, Format, Options, Record, Rejected, quoted
from tidemill.importing.text import CHUNK_BYTES, Text
from tidemill.values.json import JsonError, dumps, loads

SAMPLE_RECORDS = 1000
_TABLE_OPTIONS = ("delimiter", "quote", "header", "skip", "columns")
_CONVERSION_OPTIONS = ("missing", "decimal_mark", "date_order")
# A JSON number has a point, whatever mark the file's strings use.
_JSON_NUMBERS = {"number": read.DECLARED_NUMBERS["."], "integer": read.DECLARED_INTEGERS["."]}


class JsonFile:
    def __init__(self, text: Text, options: Options, format: Format) -> None:
        self.format = format
        self._text, self._options = text, options
        for name in _TABLE_OPTIONS:
            if getattr(options, name) is not None:
                raise FileError(f"--{name} is for delimited files, and this file is JSON")
        self.key = KeyTemplate(options.key) if options.key is not None else None
        self.rows = sum(1 for _ in self._values())
        sample = self._sample()
        self.notes = _wrapper_notes(sample[0][1]) if self.rows == len(sample) == 1 else []
        self.notes += [
            f"--{name.replace('_', '-')} has no effect: in JSON it applies only to fields named with --type."
            for name in _CONVERSION_OPTIONS
            if getattr(options, name) and not options.types
        ]
        self.columns = [self._declare(name, sample) for name in options.types]

    def _values(self) -> Iterator[tuple[int, str]]:
        if self.format == "jsonl" and self._options.records is None:
            return json_lines(self._text)
        return json_values(self._text, self._options.records)

    def _sample(self) -> list[tuple[int, dict[str, Raw]]]:
        sample, size = [], 0
        for line, text in islice(self._values(), SAMPLE_RECORDS):
            try:
                sample.append((line, split_object(text)))
            except (JsonError, RecursionError):
                continue
            if (size := size + len(text)) > CHUNK_BYTES:
                break
        return sample

    def _declare(self, name: str, sample: list[tuple[int, dict[str, Raw]]]) -> Column:
        if not any(name in fields for _, fields in sample):
            raise FileError(f"None of the first documents has a top-level field {quoted(name)}")
        survey = Survey(name, self._options)
        survey.add(
            [_plain_text(fields.get(name)) or "" for _, fields in sample], [line for line, _ in sample]
        )
        return survey.declare(self._options.types[name], None)

    def batches(self) -> Iterator[Batch]:
        batch, size = Batch([], []), 0
        for line, text in self._values():
            try:
                batch.records.append(self._record(line, text))
            except RecursionError:
                batch.rejected.append(Rejected(line, "nested too deeply", text))
            except (ValueError, JsonError) as error:
                batch.rejected.append(Rejected(line, str(error), text))
            if (size := size + len(text)) > CHUNK_BYTES:
                yield batch
                batch, size = Batch([], []), 0
        yield batch

    def _record(self, line: int, text: str) -> Record:
        if not text.startswith("{"):
            raise ValueError("not a JSON object")
        body = text.encode()
        fields = split_object(body)
        if "\n" in text:
            body = msgspec.json.format(body, indent=-1)
            fields = split_object(body)
        key = self.key.render(lambda path: _plain_text(_find(fields, path))) if self.key else None
        rewrite = bool(self.columns) or EXTRAS_FIELD in fields
        if key is None and (key := _plain_text(fields.get(KEY_FIELD))):
            del fields[KEY_FIELD]
            rewrite = True
        for column in self.columns:
            if column.name in fields:
                fields[column.name] = _convert(column, fields[column.name])
        return from_fields(line, key, fields) if rewrite else Record(line, key, body)


def _find(fields: dict[str, Raw], path: str) -> Raw | None:
    if path in fields:
        return fields[path]
    head, _, rest = path.partition(".")
    inner = bytes(fields.get(head, b""))
    return _find(split_object(inner), rest) if inner.startswith(b"{") else None


def _plain_text(value: Raw | None) -> str | None:
    """A string's content, or a number or boolean as it was written."""
    text = "null" if value is None else bytes(value).decode()
    if text == "null" or text[0] in "[{":
        return None
    return str(loads(text)) if text[0] == '"' else text


def _convert(column: Column, value: Raw) -> Raw:
    text, reading = _plain_text(value), column.reading
    is_string = bytes(value).startswith(b'"')
    if not is_string:
        reading = _JSON_NUMBERS.get(reading.type, reading)
    if bytes(value) == b"null" or (reading is read.JSON and not is_string):
        return value
    if text in column.missing or (text == "" and reading is not read.TEXT):
        return Raw(b"null")
    if text is None or not reading.fits(text):
        raise ValueError(
            f"{quoted(bytes(value).decode())} in {quoted(column.name)} is not of type {reading.type}"
        )
    return Raw(dumps(reading.convert(text)))


def _wrapper_notes(fields: dict[str, Raw]) -> list[str]:
    """Points out an array of objects inside a file's only document, as an API's reply often has."""
    return [
        f"The file is one document. To import the objects in {quoted(name)} instead, use --records {name}."
        for name, value in fields.items()
        if bytes(value).startswith(b"[") and bytes(value)[1:].lstrip().startswith(b"{")
    ]

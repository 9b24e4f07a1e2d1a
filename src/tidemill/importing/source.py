"""Opens a file of any supported format as a source of documents, and describes it for a preview."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import BinaryIO, TypeAlias

from tidemill.importing.json_file import SAMPLE_RECORDS, JsonFile
from tidemill.importing.model import Batch, FileError, Format, Options, Record
from tidemill.importing.readings import JSON
from tidemill.importing.statistics import field_stats, type_of, values_by_field
from tidemill.importing.table import DelimitedFile
from tidemill.importing.text import Text
from tidemill.importing.unpacking import refuse_other_kinds
from tidemill.values.json import Json, JsonError, loads

Source: TypeAlias = DelimitedFile | JsonFile

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_opens_json = re.compile(r'\{\s*["}]|\[\s*(?:[\[{]|\]\s*$)').match


def open_source(file: BinaryIO, options: Options) -> Source:
    """Reads `file` once through. Raises FileError if it cannot be imported at all."""
    refuse_other_kinds(file, options.name)
    text = Text(file, options.encoding, partial=options.partial)
    head = next(filter(None, map(str.lstrip, text.chunks())), "")
    if not head:
        raise FileError("The file is empty")
    format = options.format or _find_format(head, PurePath(options.name).suffix.lower())
    return DelimitedFile(text, options) if format == "csv" else JsonFile(text, options, format)


def _find_format(head: str, suffix: str) -> Format:
    if suffix not in _JSON_SUFFIXES and not _opens_json(head):
        return "csv"
    lines = re.split(r"[\r\n]+", head, maxsplit=10)[:10]
    objects = [line.startswith("{") and JSON.fits(line) for line in lines]
    if objects[0] or (any(objects) and head[0] != "[" and not lines[0].rstrip().endswith(("[", "{"))):
        return "jsonl"
    return "json"


def first_rows(batches: Iterable[Batch]) -> Batch:
    sample = Batch([], [])
    for batch in batches:
        sample.records += batch.records
        sample.rejected += batch.rejected
        if len(sample.records) + len(sample.rejected) >= SAMPLE_RECORDS:
            break
    return Batch(sample.records[:SAMPLE_RECORDS], sample.rejected[:SAMPLE_RECORDS])


def parsed(records: Iterable[Record]) -> list[Json]:
    documents = []
    for record in records:
        try:
            documents.append(None if record.binary else loads(record.body))
        except (JsonError, RecursionError):
            documents.append(None)  # Valid JSON, but with a number or depth beyond Python's.
    return documents


def describe(source: Source, sample: Batch) -> dict[str, Json]:
    """What was found out about a file, with statistics of the documents in `sample`."""
    values = values_by_field(parsed(sample.records))
    types = {name: type_of(found) for name, found in values.items()}
    description: dict[str, Json] = {"format": source.format, "rows": source.rows, "notes": source.notes}
    declared = {column.name: column.reading.type for column in source.columns}
    if isinstance(source, DelimitedFile):
        layout = source.layout
        description |= {"delimiter": layout.dialect.delimiter, "header": layout.header is not None}
        types = types if layout.exported else declared
    else:
        types |= declared
    columns = [
        {"name": name, "type": kind, **field_stats(values.get(name, []))} for name, kind in types.items()
    ]
    return description | {"columns": columns}

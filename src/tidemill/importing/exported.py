"""The export formats, written and read back, so that export then import gives the same documents.

JSON: a document's own fields, after `_id` (its key) and, only where needed, `_tidemill`, an object of:

    expiry, flags, xattrs   the metadata, where there is any
    json                    the whole body, if it is not an object or uses one of these two names itself
    base64                  the whole body, if it is not JSON

CSV: the columns `_id`, each top-level field, and `_tidemill`. A cell holds text as it is and any other value
as JSON; it is empty if the field is absent. Text that a spreadsheet would run as a formula gets a `'` in
front. `_tidemill` is as above, and its `text` lists the fields whose text is empty or would read as JSON.
"""

import base64
import csv
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, TextIO

import msgspec
from msgspec import Raw

from tidemill.importing.model import Record
from tidemill.importing.readings import JSON
from tidemill.values.json import Json, dumps, loads

KEY_FIELD = "_id"
EXTRAS_FIELD = "_tidemill"

split_object = msgspec.json.Decoder(dict[str, Raw]).decode
"""The fields of a JSON object, each still in the bytes that it was written with."""

_needs_guard = re.compile(r"'*(?:\s*[-=+@＝＋－＠]|[\t\r\n])").match
_Unsigned32 = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _Extras(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    expiry: _Unsigned32 = 0
    flags: _Unsigned32 | None = None
    xattrs: dict[str, Json] | None = None
    json: Raw = Raw()
    base64: str | None = None
    text: list[str] = []


_decode_extras = msgspec.json.Decoder(_Extras).decode


def to_json_line(record: Record) -> bytes:
    """The exported form of a document, with no line end in or after it."""
    extras = _Extras(record.expiry, record.flags, record.xattrs or None)
    fields: dict[str, Raw] = {}
    if record.binary:
        extras.base64 = base64.b64encode(record.body).decode()
    else:
        is_object = record.body.lstrip().startswith(b"{")
        fields = split_object(record.body) if is_object else {}
        if not is_object or KEY_FIELD in fields or EXTRAS_FIELD in fields:
            fields, extras.json = {}, Raw(record.body.strip())
    head = {KEY_FIELD: record.key} if extras == _Extras() else {KEY_FIELD: record.key, EXTRAS_FIELD: extras}
    # In JSON a line end can only be white space between tokens.
    return dumps(head | fields).translate(None, b"\r\n")


def from_fields(line: int, key: str | None, fields: dict[str, Raw]) -> Record:
    """The document for an exported object whose `_id` was taken out. Raises ValueError if it is malformed."""
    if EXTRAS_FIELD not in fields:
        return Record(line, key, dumps(fields))
    extras = _decode_extras(fields.pop(EXTRAS_FIELD))
    binary = extras.base64 is not None
    if (binary or extras.json) and fields:
        raise ValueError(f"{EXTRAS_FIELD} holds the whole body, so the row can have no other fields")
    body = base64.b64decode(extras.base64 or "", validate=True) if binary else bytes(extras.json)
    body = body if binary or body else dumps(fields)
    return Record(line, key, body, extras.expiry, extras.flags, extras.xattrs, binary)


def guard(text: str) -> str:
    return "'" + text if _needs_guard(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def is_export_header(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[0] == KEY_FIELD and cells[-1] == EXTRAS_FIELD


def write_csv(json_lines: Callable[[], Iterable[bytes]], output: TextIO) -> None:
    """Writes the lines of a JSON export as CSV. They are read twice, first to learn the columns."""
    fields = dict.fromkeys(name for line in json_lines() for name in split_object(line))
    names = [KEY_FIELD, *(name for name in fields if name not in (KEY_FIELD, EXTRAS_FIELD)), EXTRAS_FIELD]
    csv.writer(output).writerow(map(guard, names))
    csv.DictWriter(output, names).writerows(map(_to_cells, json_lines()))


def _to_cells(json_line: bytes) -> dict[str, str]:
    """The CSV cells, by column, for one line of a JSON export."""
    fields = split_object(json_line)
    extras = _decode_extras(fields.pop(EXTRAS_FIELD, b"{}"))
    cells = {KEY_FIELD: guard(loads(fields.pop(KEY_FIELD)))}
    for name, raw in fields.items():
        value = bytes(raw).decode()
        if value.startswith('"'):
            text = loads(value)
            value = guard(text)
            if not text or JSON.fits(value):
                extras.text.append(name)
        cells[name] = value
    if extras != _Extras():
        cells[EXTRAS_FIELD] = dumps(extras).decode()
    return cells


def from_cells(line: int, cells: Mapping[str, str]) -> Record:
    """The document for a row of an exported CSV file. Raises ValueError if it is malformed."""
    texts = _decode_extras(cells[EXTRAS_FIELD] or "{}").text
    fields = {
        name: Raw(cell if name not in texts and JSON.fits(cell) else dumps(unguard(cell)))
        for name, cell in cells.items()
        if name != KEY_FIELD and (cell or name in texts)
    }
    return from_fields(line, unguard(cells[KEY_FIELD]) or None, fields)

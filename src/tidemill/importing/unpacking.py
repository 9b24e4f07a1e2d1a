"""What a file is when it is not text: gzip is unpacked, and any other kind is refused by its name."""

import gzip
import zlib
from pathlib import PurePath
from typing import BinaryIO

from msgspec.structs import replace

from tidemill.documents.errors import TooLarge
from tidemill.importing.model import FileError, Options
from tidemill.importing.text import CHUNK_BYTES

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_SAVE_AS_CSV = "is a spreadsheet's workbook, not text. Save the sheet as CSV in UTF-8, and import that"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers")
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": _SAVE_AS_CSV,
    _ZIP: "is a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xfd7zXZ\x00": "is packed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "is packed with zstd. Unpack it first",
    b"PAR1\x15": "is Parquet, not text. Convert it to CSV or JSON Lines",
    b"%PDF-": "is a PDF, not CSV or JSON",
}


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(8)


def refuse_other_kinds(file: BinaryIO, name: str) -> None:
    head = _head(file)
    if head.startswith(_ZIP) and name.lower().endswith(_WORKBOOK_SUFFIXES):
        raise FileError(f"The file {_SAVE_AS_CSV}")
    for signature, advice in _NOT_TEXT.items():
        if head.startswith(signature):
            raise FileError(f"The file {advice}")


def is_gzip(file: BinaryIO) -> bool:
    return _head(file).startswith(_GZIP)


def gunzip(packed: BinaryIO, into: BinaryIO, options: Options, max_bytes: int, *, may_cut: bool) -> Options:
    """Returns the options for the unpacked file. With `may_cut`, its head will do if it is too large."""
    packed.seek(0)
    is_cut = options.partial
    try:
        with gzip.GzipFile(fileobj=packed, mode="rb") as content:
            while into.tell() <= max_bytes and (chunk := content.read1(CHUNK_BYTES)):
                into.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        if not (is_cut and isinstance(error, EOFError)):
            raise FileError(f"The file is not a whole gzip file: {error}") from None
    if into.tell() > max_bytes:
        if not may_cut:
            raise TooLarge(f"A file may have {max_bytes:,} bytes at most, once it is unpacked")
        is_cut = True
    name = PurePath(options.name)
    return replace(options, name=name.stem if name.suffix.lower() == ".gz" else options.name, partial=is_cut)

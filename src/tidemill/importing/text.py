"""A seekable file of bytes as text that can be read from the start any number of times."""

import codecs
import io
from collections.abc import Iterator
from typing import BinaryIO

from tidemill.importing.model import FileError

CHUNK_BYTES = 256 * 1024
MAX_RECORD_CHARS = 32 * 1024 * 1024
"""Above the largest document, to leave room for quoting and base64."""


def too_long(line: int) -> FileError:
    return FileError(f"The record on line {line} is longer than {MAX_RECORD_CHARS:,} characters")


class Text:
    """Decodes `file` in chunks. With `partial`, the file is a head whose last line may be cut."""

    def __init__(self, file: BinaryIO, encoding: str, *, partial: bool = False) -> None:
        try:
            "".encode(encoding)  # Refuses codecs that are not text encodings, such as zlib.
            name = codecs.lookup(encoding).name
        except (LookupError, ValueError):
            raise FileError(f"Unknown text encoding {encoding!r}") from None
        self._file = file
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder("utf-8-sig" if name == "utf-8" else name)
        self.partial = partial

    def chunks(self) -> Iterator[str]:
        decoder = self._decoder()
        offset, line = 0, 1
        while True:
            self._file.seek(offset)
            data = self._file.read(CHUNK_BYTES)
            offset += len(data)
            try:
                chunk = decoder.decode(data, final=not data and not self.partial)
                chunk.encode()  # UTF-7 and others can give half a surrogate pair, which JSON cannot hold.
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object.count(b"\n", 0, error.start)
                raise FileError(
                    f"Line {line} is not {self._encoding} text. Save the file as UTF-8 CSV or JSON, "
                    "or name its encoding, as in --encoding cp1252"
                ) from None
            if chunk:
                line += chunk.count("\n")
                yield chunk
            if not data:
                return

    def lines(self) -> Iterator[list[str]]:
        """Lists of whole lines, each with its line end, whichever of the three kinds that is."""
        pending: list[str] = []
        pending_chars, line = 0, 1
        for chunk in self.chunks():
            pending.append(chunk)
            pending_chars += len(chunk)
            if "\n" not in chunk and "\r" not in chunk:
                if pending_chars > MAX_RECORD_CHARS:
                    raise too_long(line)
                continue
            lines = _split("".join(pending))
            # A line that ends in "\r" waits too: its "\n" may open the next chunk.
            pending = [] if lines[-1].endswith("\n") else [lines.pop()]
            pending_chars = sum(map(len, pending))
            line += len(lines)
            if lines:
                yield lines
        if pending and (not self.partial or line == 1):
            yield _split("".join(pending))


def _split(text: str) -> list[str]:
    # str.splitlines would also split at form feeds and U+2028, which are data.
    return io.StringIO(text, newline="").readlines()

"""Checks the files of a Tantivy index, which writes a checksum into each but never reads it.

A segment's file ends with a footer in JSON that has the CRC-32 of all before it, the footer's length, and a
magic number.
"""

import os
import zlib
from pathlib import Path

import msgspec

_SUFFIXES = ("idx", "pos", "term", "store", "fast", "fieldnorm")
_ENDING_BYTES = 8
_LONGEST_FOOTER = 1000
_BLOCK_BYTES = 1 << 20


class Damaged(Exception):
    """A file is not as it was written."""


class _Deletes(msgspec.Struct):
    opstamp: int


class _Segment(msgspec.Struct):
    segment_id: str
    deletes: _Deletes | None = None


class _Meta(msgspec.Struct):
    segments: list[_Segment]


class _Footer(msgspec.Struct):
    crc: int


class Verifier:
    """It reads a file once, and again only if the file is touched. Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[str, tuple[int, int]] = {}

    def verify(self, *, thoroughly: bool = False) -> None:
        """Raises Damaged. `thoroughly` reads every file, for faults of the disk that leave no other trace."""
        known, stamps = {} if thoroughly else self._stamps, {}
        for name in self._names():
            try:
                status = (self._folder / name).stat()
                stamps[name] = status.st_size, status.st_ctime_ns
                if stamps[name] != known.get(name) and not _is_intact(self._folder / name):
                    raise Damaged(f"{name} fails its checksum")
            except FileNotFoundError:
                if name in self._names():  # otherwise it has just been merged away
                    raise Damaged(f"{name} is missing") from None
        self._stamps = stamps

    def _names(self) -> list[str]:
        try:
            meta = msgspec.json.decode((self._folder / "meta.json").read_bytes(), type=_Meta)
        except (FileNotFoundError, ValueError) as error:
            raise Damaged(f"the list of segments cannot be read: {error}") from None
        names = []
        for segment in meta.segments:
            stem = segment.segment_id.replace("-", "")
            names += [f"{stem}.{suffix}" for suffix in _SUFFIXES]
            if segment.deletes:
                names.append(f"{stem}.{segment.deletes.opstamp}.del")
        return names


def _is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _LONGEST_FOOTER, 0))
        tail = file.read()
        length = int.from_bytes(tail[-_ENDING_BYTES:][:4], "little") + _ENDING_BYTES
        try:
            footer = msgspec.json.decode(tail[-length:-_ENDING_BYTES], type=_Footer)
        except ValueError:
            return False
        file.seek(0)
        checksum, end = 0, size - length
        for start in range(0, end, _BLOCK_BYTES):
            checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, end - start)), checksum)
    return checksum == footer.crc

"""Checks the files of a Tantivy index, which writes a checksum into each but never reads it.

A segment's file ends with a footer in JSON that has the CRC-32 of all before it, the footer's length, and a
magic number.

Tantivy maps its files into memory, where reading past the end of one that was cut short kills the process.
So a search first makes sure that no file of its snapshot has been touched.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import msgspec

_SUFFIXES = ("idx", "pos", "term", "store", "fast", "fieldnorm")
_ENDING_BYTES = 8
_LONGEST_FOOTER = 1000
_BLOCK_BYTES = 1 << 20


_Stamp: TypeAlias = tuple[int, int]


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
        self._stamps: dict[str, _Stamp] = {}  # by path, of the index's present files
        self._damage: str | None = None  # snapshots still map a damaged file after it is deleted

    def verify(self, *, thoroughly: bool = False) -> None:
        """Raises Damaged. `thoroughly` reads every file, for faults of the disk that leave no other trace."""
        known = {} if thoroughly else self._stamps
        self._visit(lambda path: self._checked(path, known.get(path)))

    def _visit(self, stamp_of: Callable[[str], _Stamp]) -> None:
        if self._damage:
            raise Damaged(self._damage)
        stamps = {}
        for name in self._names():
            path = f"{self._folder}/{name}"
            try:
                stamps[path] = stamp_of(path)
            except FileNotFoundError:
                if name in self._names():  # otherwise it has just been merged away
                    raise Damaged(f"{name} is missing") from None
        self._stamps = stamps

    def guard(self) -> Callable[[], None]:
        """Verifies new files, and gives a quick check of all the present ones. Both raise Damaged."""
        self._visit(lambda path: self._stamps.get(path) or self._checked(path, None))
        stamps = dict(self._stamps)

        def check() -> None:
            if self._damage:
                raise Damaged(self._damage)
            for path, known in stamps.items():
                try:
                    stamps[path] = self._checked(path, known)
                except FileNotFoundError:
                    continue  # deleting a file leaves its mapping whole

        return check

    def _checked(self, path: str, known: _Stamp | None) -> _Stamp:
        status = os.stat(path)  # noqa: PTH116 (a Path would double the cost of each search's check)
        stamp = status.st_size, status.st_ctime_ns
        if stamp != known and not _is_intact(Path(path)):
            self._damage = f"{Path(path).name} fails its checksum"
            raise Damaged(self._damage)
        return stamp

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

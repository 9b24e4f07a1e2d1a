"""One collection's column files. Each is written once, and a commit replaces the manifest that lists them.

    manifest      a CRC-32, then the `Manifest` as JSON
    NAME.rows     a segment: some documents' columns, with their positions in the feed
    NAME.keys     the segment's keys (keys.py)
    NAME.dead     the positions of replaced rows, which stay until their segment is rewritten

Nothing is synced: files that a crash left incomplete fail their checksums, and the copy is built again.
"""

import secrets
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from operator import le
from pathlib import Path
from typing import Any
from weakref import WeakSet

import msgspec

from tidemill import tuning
from tidemill.columns.duck import Instance, Instances, Parameters
from tidemill.columns.keys import BLOCK_KEYS, positions_of, write_keys
from tidemill.columns.schema import EXPIRY, Summary
from tidemill.columns.shredding import Documents
from tidemill.feed.local import PAGE_ROWS, LocalCheckpoint
from tidemill.store import Page
from tidemill.store.interface import PAGE_BYTES
from tidemill.values.json import dumps

DEAD_SHARE = 0.1
"""A segment is rewritten once this share of it has been replaced."""
# New rows are merged with the segments before them that are not this many times larger, up to a size.
MERGE_FACTOR = 8
MERGED_BYTES = 32 << 20
ALWAYS_MERGED_BYTES = 512 << 10
KEPT_VERSIONS = 4  # for statements whose snapshot is a little older than the last commit
WRITER_MEMORY_BYTES = 1 << 30
ROW_GROUP_ROWS = 122_880
ROW_GROUP_BYTES = 24 << 20
ROW_GROUP_VALUES = 8_000_000

_encode_lines = msgspec.json.Encoder().encode_lines


class Damaged(Exception):
    """A file is not as it was written."""


class Segment(msgspec.Struct):
    name: str
    rows: int
    size: int
    """About how many bytes its values take before compression."""
    dead: int = 0

    @property
    def live_size(self) -> int:
        return self.size * (self.rows - self.dead) // max(self.rows, 1)


class Manifest(msgspec.Struct):
    checkpoint: LocalCheckpoint | None = None
    summary: Summary = msgspec.field(default_factory=Summary)
    columns: dict[str, str] = {}
    """The SQL type of each column that some segment has."""
    has_expiries: bool = False
    segments: list[Segment] = []
    dead_file: str | None = None
    checksums: dict[str, int] = {}


@dataclass(eq=False)
class Version:
    """What one commit left. Its files stay for as long as somebody holds it."""

    folder: Path
    manifest: Manifest
    stamps: dict[str, tuple[int, int]]

    def verify(self) -> None:
        """Checksums are read once. From then on it is enough that no file has been touched."""
        for name, stamp in self.stamps.items():
            if not (self.folder / name).exists() or _stamp(self.folder / name) != stamp:
                raise Damaged(f"{name} was changed or deleted")

    def rows(self, parameters: Parameters) -> str:
        return _files(self.folder, self.manifest.segments, parameters)

    def dead(self, parameters: Parameters) -> list[str]:
        """A query for the segments and positions of replaced rows, if there are any."""
        if self.manifest.dead_file is None or not any(each.dead for each in self.manifest.segments):
            return []
        return [f"SELECT segment, position FROM {parameters.files([self.folder / self.manifest.dead_file])}"]

    def rows_with(self, keys: list[str]) -> list[tuple[str, int]]:
        """The segments and positions of the rows that have these keys."""
        keys = sorted(keys)
        return [
            (segment.name, position)
            for segment in self.manifest.segments
            for position in positions_of(self.folder / f"{segment.name}.keys", keys)
        ]


class ColumnFiles:
    """A local follower's copy."""

    def __init__(self, instances: Instances, folder: Path) -> None:
        self._instances, self._folder = instances, folder
        self._next = Manifest()
        self._versions = deque([Version(folder, Manifest(), {})], KEPT_VERSIONS)
        self._in_use = WeakSet(self._versions)
        self._staging = folder / "staging.json"
        self._waiting, self._changed = Documents(), list[str]()
        self._staged_rows = self._longest_line = 0

    def version_for(self, heads: list[int]) -> Version | None:
        """The newest that knows nothing beyond these heads."""
        for version in reversed(self._versions.copy()):
            if (checkpoint := version.manifest.checkpoint) and all(map(le, checkpoint.seen, heads)):
                return version
        return None

    def load(self) -> bytes | None:
        if (path := self._folder / "manifest").exists():
            content = path.read_bytes()
            if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
                raise Damaged("the manifest fails its checksum")
            self._next = msgspec.json.decode(content[4:], type=Manifest)
            for name, checksum in self._next.checksums.items():
                if _checksum(self._folder / name) != checksum:
                    raise Damaged(f"{name} fails its checksum")
        self._publish()
        return dumps(self._next.checkpoint) if self._next.checkpoint else None

    def count(self) -> int:
        return sum(segment.rows - segment.dead for segment in self._next.segments)

    def close(self) -> None:
        self._staging.unlink(missing_ok=True)

    def add(self, partition: int, page: Page) -> None:
        self._waiting.add(partition, page)
        if len(self._waiting.changed) >= PAGE_ROWS // 2 or self._waiting.size >= PAGE_BYTES // 2:
            self._stage()

    def _stage(self) -> None:
        """Append the waiting documents to the staging file: JSON Lines, with members named by number."""
        documents, self._waiting = self._waiting, Documents()
        self._changed += documents.changed
        if documents.values:
            columns = documents.columns(self._next.summary)
            self._next.columns.update(columns.keys())
            self._next.has_expiries |= any(columns[EXPIRY])
            members = {name: f"c{number}" for number, name in enumerate(self._next.columns)}
            fields = [(members[column.name], Any, None) for column in columns]
            row = msgspec.defstruct("Row", fields, omit_defaults=True, gc=False)
            with self._staging.open("ab") as staging:
                size = staging.write(_encode_lines(map(row, *columns.values())))
            self._staged_rows += len(documents.values)
            self._longest_line = max(self._longest_line, size)

    def commit(self, checkpoint: bytes) -> None:
        self._stage()
        manifest, last = self._next, self._versions[-1]
        last.verify()
        if self._changed:
            with self._writer() as duck:
                if replaced := last.rows_with(self._changed):
                    self._note_dead_rows(duck, last, replaced)
                if self._staged_rows:
                    self._write_staged(duck)
                self._compact(duck)
        self._changed, self._staged_rows, self._longest_line = [], 0, 0
        manifest.checkpoint = LocalCheckpoint.decode(checkpoint)
        names = [f"{segment.name}.{suffix}" for segment in manifest.segments for suffix in ("rows", "keys")]
        manifest.checksums = {
            name: manifest.checksums.get(name) or _checksum(self._folder / name)
            for name in filter(None, [*names, manifest.dead_file])
        }
        if (
            sum((self._folder / name).stat().st_size for name in manifest.checksums)
            > tuning.COLUMNS_DISK_BYTES
        ):
            raise OSError("the columns of this collection alone exceed TIDEMILL_COLUMNS_DISK_BYTES")
        content = dumps(manifest)
        (draft := self._folder / "manifest.new").write_bytes(zlib.crc32(content).to_bytes(4) + content)
        draft.replace(self._folder / "manifest")
        self._publish()

    def _publish(self) -> None:
        manifest = msgspec.json.decode(dumps(self._next), type=Manifest)
        known = self._versions[-1].stamps
        stamps = {name: known.get(name) or _stamp(self._folder / name) for name in manifest.checksums}
        self._versions.append(Version(self._folder, manifest, stamps))
        self._in_use.add(self._versions[-1])
        needed = {"manifest"}.union(*(version.stamps for version in self._in_use))
        for file in self._folder.iterdir():
            if file.name not in needed:
                file.unlink()

    def _writer(self) -> AbstractContextManager[Instance]:
        return self._instances.one(WRITER_MEMORY_BYTES, WRITER_MEMORY_BYTES, lambda: None, threads=1)

    def _note_dead_rows(self, duck: Instance, last: Version, replaced: list[tuple[str, int]]) -> None:
        manifest, parameters = self._next, Parameters()
        names = parameters.rows([segment.name for segment in manifest.segments], "VARCHAR")
        segments, positions = map(list, zip(*replaced, strict=True))
        new = f"SELECT {parameters.rows(segments, 'VARCHAR')} AS segment, "
        new += f"{parameters.rows(positions, 'BIGINT')} AS position"
        both = " UNION ".join([new, *last.dead(parameters)])
        manifest.dead_file = f"{secrets.token_hex(8)}.dead"
        query = f"SELECT * FROM ({both}) WHERE segment IN (SELECT {names})"
        self._write(duck, query, parameters, manifest.dead_file, ROW_GROUP_ROWS)
        written = parameters.files([self._folder / manifest.dead_file])
        counts = dict(duck.run(f"SELECT segment, count(*) FROM {written} GROUP BY 1", parameters).fetchall())
        for segment in manifest.segments:
            segment.dead = counts.get(segment.name, 0)

    def _write_staged(self, duck: Instance) -> None:
        parameters, columns = Parameters(), self._next.columns
        types = ", ".join(f"c{number}: '{sql_type}'" for number, sql_type in enumerate(columns.values()))
        named = ", ".join(f"c{number} AS {name}" for number, name in enumerate(columns))
        query = (
            f"SELECT {named} FROM read_json({parameters.bind(str(self._staging))}, columns = {{{types}}}, "
            f"format = 'newline_delimited', maximum_object_size = {self._longest_line:d}, "
            "hive_partitioning = false)"
        )
        size = self._staging.stat().st_size
        self._next.segments.append(self._write_segment(duck, query, parameters, self._staged_rows, size))

    def _compact(self, duck: Instance) -> None:
        manifest = self._next
        for due in list(_due(manifest.segments)):
            parameters = Parameters()
            query = f"SELECT * FROM {_files(self._folder, due, parameters)}"
            for dead in Version(self._folder, manifest, {}).dead(parameters):
                query += f" ANTI JOIN ({dead}) USING (position)"
            rows, size = sum(each.rows - each.dead for each in due), sum(each.live_size for each in due)
            written = self._write_segment(duck, query, parameters, rows, size)
            start = manifest.segments.index(due[0])
            manifest.segments[start : start + len(due)] = [written]

    def _write_segment(
        self, duck: Instance, query: str, parameters: Parameters, rows: int, size: int
    ) -> Segment:
        name = secrets.token_hex(8)
        group_rows = min(
            ROW_GROUP_ROWS,
            ROW_GROUP_VALUES // len(self._next.columns),
            ROW_GROUP_BYTES * rows // (size + 1) + 1,
        )
        self._write(duck, query, parameters, f"{name}.rows", group_rows)
        written = parameters.files([self._folder / f"{name}.rows"])
        in_order = duck.run(f"SELECT key, position FROM {written} ORDER BY key", parameters)
        write_keys(self._folder / f"{name}.keys", iter(partial(in_order.fetchmany, BLOCK_KEYS), []))
        return Segment(name, rows, size)

    def _write(self, duck: Instance, query: str, parameters: Parameters, name: str, group_rows: int) -> None:
        options = f"FORMAT parquet, COMPRESSION lz4_raw, PARQUET_VERSION v2, ROW_GROUP_SIZE {group_rows:d}"
        target = parameters.bind(str(self._folder / name))
        duck.run(f"COPY ({query}) TO {target} ({options})", parameters).fetchall()


def _due(segments: list[Segment]) -> Iterator[list[Segment]]:
    """Runs of neighbours that should each be written again as one segment."""
    start, size = len(segments), 0
    while start:
        before = segments[start - 1].live_size
        is_alike = not size or before <= max(MERGE_FACTOR * size, ALWAYS_MERGED_BYTES)
        if not is_alike or size + before > MERGED_BYTES:
            break
        start, size = start - 1, size + before
    if len(segments) - start > 1:
        yield segments[start:]
        segments = segments[:start]
    yield from ([segment] for segment in segments if segment.dead > DEAD_SHARE * segment.rows)


def _files(folder: Path, segments: list[Segment], parameters: Parameters) -> str:
    return parameters.files([folder / f"{segment.name}.rows" for segment in segments])


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_ctime_ns


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum

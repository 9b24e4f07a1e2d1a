"""One collection's column files. Each is written once, and a commit replaces the manifest that lists them.

    manifest      a CRC-32, then the `Manifest` as JSON
    NAME.rows     a segment: some documents' columns, with their positions in the feed
    NAME.keys     the segment's keys (keys.py)
    NAME.dead     the positions of replaced rows, which stay until their segment is rewritten

Nothing is synced: files that a crash left incomplete fail their checksums, and the copy is built again.
"""

import math
import secrets
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice, starmap
from operator import le
from pathlib import Path
from weakref import WeakSet

import msgspec

from tidemill import tuning
from tidemill.columns.duck import Instance, Instances, Parameters
from tidemill.columns.keys import positions_of, write_keys
from tidemill.columns.lens import Lens
from tidemill.columns.schema import Column, Summary
from tidemill.columns.shredding import Documents
from tidemill.columns.staging import Staging
from tidemill.feed.local import PAGE_ROWS, Check, LocalCheckpoint
from tidemill.store import Page
from tidemill.store.interface import PAGE_BYTES
from tidemill.values.json import dumps

FORMAT = 3
"""Files of another are built again."""
DEAD_SHARE = 0.1
"""A segment is rewritten once this share of it has been replaced."""
REWRITES_PER_COMMIT = 2  # Scattered writes wear all segments at once, and statements may wait for a commit.
# New rows are merged with the segments before them that are not this many times larger, up to a size.
MERGE_FACTOR = 8
MERGED_BYTES = 32 << 20
ALWAYS_MERGED_BYTES = 512 << 10
KEPT_VERSIONS = 4  # for statements whose snapshot is a little older than the last commit
STAGED_BYTES = 256 << 20
WRITER_MEMORY_BYTES = 1 << 30
WRITER_THREADS = 2
ROW_GROUP_ROWS = 122_880
ROW_GROUP_BYTES = 24 << 20
ROW_GROUP_VALUES = 8_000_000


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
    first_seen: list[int] = []
    """The heads at the first commit. No version up to those replaces a row, as it was the latest then."""
    summary: Summary = msgspec.field(default_factory=Summary)
    columns: dict[str, str] = {}
    """The SQL type of each column that some segment has."""
    has_expiries: bool = False
    segments: list[Segment] = []
    dead_file: str | None = None
    checksums: dict[str, int] = {}

    @staticmethod
    def read(folder: Path) -> "Manifest":
        content = (folder / "manifest").read_bytes()
        if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
            raise Damaged("the manifest fails its checksum")
        return msgspec.json.decode(content[4:], type=Manifest)


@dataclass(eq=False)
class Version:
    """What one commit left. Its files stay for as long as somebody holds it."""

    folder: Path
    manifest: Manifest
    stamps: dict[Path, tuple[int, int]]
    _replaced: dict[str, list[int]] = field(default_factory=dict)

    def verify(self) -> None:
        """Checksums are read once. From then on it is enough that no file has been touched."""
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise Damaged(f"{path.name} was changed")

    def rows(self, parameters: Parameters) -> str:
        return _files(self.folder, self.manifest.segments, parameters)

    def dead(self, parameters: Parameters) -> list[str]:
        """A query for the segments and positions of replaced rows, if there are any."""
        if self.manifest.dead_file is None or not any(each.dead for each in self.manifest.segments):
            return []
        return [f"SELECT segment, position FROM {parameters.files([self.folder / self.manifest.dead_file])}"]

    def rows_with(self, keys: Iterable[str]) -> Iterator[tuple[str, str, int]]:
        """The keys, segments and positions of the rows that have these keys."""
        keys = sorted(keys)
        for segment in self.manifest.segments if keys else ():
            for key, position in positions_of(self.folder / f"{segment.name}.keys", keys):
                yield key, segment.name, position

    def replaced_by(self, keys: list[str]) -> list[int]:
        """The same positions. Each statement asks for the keys of the last one and a few more."""
        found: dict[str, list[int]] = {key: [] for key in keys if key not in self._replaced}
        for key, _, position in self.rows_with(found):
            found[key].append(position)
        self._replaced.update(found)
        return [position for key in keys for position in self._replaced[key]]


class ColumnFiles:
    """A local follower's copy."""

    def __init__(self, instances: Instances, lens: Lens, give_way: Check, folder: Path) -> None:
        self._instances, self._lens, self._give_way, self._folder = instances, lens, give_way, folder
        self._next = Manifest()
        self._versions = deque([Version(folder, Manifest(), {})], KEPT_VERSIONS)
        self._in_use = WeakSet(self._versions)
        self._staging = Staging(folder)
        self._waiting, self._changed = Documents(), list[str]()
        self._staging_job: Future[None] | None = None

    def version_for(self, heads: list[int]) -> Version | None:
        """The newest that knows nothing beyond these heads."""
        for version in reversed(self._versions.copy()):
            if (checkpoint := version.manifest.checkpoint) and all(map(le, checkpoint.seen, heads)):
                return version
        return None

    def load(self) -> bytes | None:
        if (self._folder / "manifest").exists():
            self._next = Manifest.read(self._folder)
            for name, checksum in self._next.checksums.items():
                if _checksum(self._folder / name) != checksum:
                    raise Damaged(f"{name} fails its checksum")
        self._publish()
        return dumps(self._next.checkpoint) if self._next.checkpoint else None

    def count(self) -> int:
        return sum(segment.rows - segment.dead for segment in self._next.segments)

    def close(self) -> None:
        if self._staging_job is not None:
            wait([self._staging_job])
        self._staging.clear()

    def add(self, partition: int, page: Page) -> None:
        if self._next.first_seen and page.last_seq > self._next.first_seen[partition]:
            self._changed += page.keys
        self._waiting.add(partition, page)
        if self._waiting.count >= PAGE_ROWS // 2 or self._waiting.size >= PAGE_BYTES // 2:
            self._await_staging()
            documents, self._waiting = self._waiting, Documents()
            self._staging_job = self._instances.threads.submit(self._stage, documents)

    def _await_staging(self) -> None:
        """One batch is shredded on another thread while the store reads the next."""
        job, self._staging_job = self._staging_job, None
        if job is not None:
            job.result()
            if self._staging.size > STAGED_BYTES:
                with self._writer() as duck:
                    self._write_staged(duck)

    def _stage(self, documents: Documents) -> None:
        if documents.count:
            self._give_way()
            columns = documents.columns(self._next.summary, self._lens)
            self._next.columns.update(columns.keys())
            self._next.has_expiries |= documents.has_expiries
            self._staging.add(columns, documents.count)

    def commit(self, checkpoint: bytes) -> None:
        self._await_staging()
        self._stage(self._waiting)
        self._waiting = Documents()
        manifest, last = self._next, self._versions[-1]
        last.verify()
        replaced, self._changed = list(last.rows_with(self._changed)), []
        if replaced or self._staging.rows:
            with self._writer() as duck:
                if replaced:
                    self._note_dead_rows(duck, last, replaced)
                if self._staging.rows:
                    self._write_staged(duck)
                self._compact(duck)
        manifest.checkpoint = LocalCheckpoint.decode(checkpoint)
        manifest.first_seen = manifest.first_seen or manifest.checkpoint.seen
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
        paths = (self._folder / name for name in manifest.checksums)
        stamps = {path: known.get(path) or _stamp(path) for path in paths}
        self._versions.append(Version(self._folder, manifest, stamps))
        self._in_use.add(self._versions[-1])
        needed = {self._folder / "manifest"}.union(*(version.stamps for version in self._in_use))
        for file in self._folder.iterdir():
            if file not in needed:
                file.unlink()

    def _writer(self) -> AbstractContextManager[Instance]:
        return self._instances.one(WRITER_MEMORY_BYTES, WRITER_MEMORY_BYTES, lambda: None, WRITER_THREADS)

    def _note_dead_rows(self, duck: Instance, last: Version, replaced: list[tuple[str, str, int]]) -> None:
        manifest, parameters = self._next, Parameters()
        names = parameters.rows([segment.name for segment in manifest.segments], "VARCHAR")
        _, segments, positions = map(list, zip(*replaced, strict=True))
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
        parameters, staging = Parameters(), self._staging
        query = staging.select(list(starmap(Column, self._next.columns.items())), parameters)
        self._next.segments.append(self._write_segment(duck, query, parameters, staging.rows, staging.size))
        staging.clear()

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
        most_rows = min(
            ROW_GROUP_ROWS,
            ROW_GROUP_VALUES // len(self._next.columns),
            ROW_GROUP_BYTES * rows // (size + 1) + 1,
        )
        self._write(duck, query, parameters, f"{name}.rows", _group_rows(rows, most_rows))
        write_keys(self._folder / f"{name}.keys", duck, self._folder / f"{name}.rows")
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
    worn = ([segment] for segment in segments if segment.dead > DEAD_SHARE * segment.rows)
    yield from islice(worn, REWRITES_PER_COMMIT)


def _group_rows(rows: int, most: int) -> int:
    """A thread scans a group at a time, so groups of one size, and an even number, keep two threads level."""
    if rows <= most:
        return most
    return math.ceil(rows / (2 * math.ceil(rows / (2 * most))))


def _files(folder: Path, segments: list[Segment], parameters: Parameters) -> str:
    return parameters.files([folder / f"{segment.name}.rows" for segment in segments])


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError as error:
        raise Damaged(str(error)) from error
    return status.st_size, status.st_ctime_ns


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum

"""Collections as tables that equal a snapshot: the column files, and the *tail* of changes that they lack."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

from cachetools import LRUCache

from tidemill import tuning
from tidemill.columns.duck import Instances, Parameters
from tidemill.columns.files import FORMAT, ColumnFiles, Damaged, Manifest, Version
from tidemill.columns.lens import Lens
from tidemill.columns.schema import EXPIRY, POSITION, Column, FieldPath, Summary, Unsupported
from tidemill.columns.shredding import Documents, columns_of_field
from tidemill.feed.local import Check, LocalFollower, pages_between
from tidemill.feed.local_followers import LocalFollowers
from tidemill.store import WHOLE, CollectionGone, Reader, Store, StoreUnavailable
from tidemill.values.json import JsonError

log = logging.getLogger(__name__)

TAIL_CHANGES = 10_000
TAIL_BYTES = 8 << 20
CACHED_TAIL_BYTES = 128 << 20
_EMPTY_TAIL_BYTES = 256 << 10  # with the summary that it holds on to
_BYTES_PER_JSON_BYTE = 10
_VERSION_PREFIX = f"{FORMAT} "  # before a lens's own
AWAITED_SHARE = 1 / 3
"""A statement waits for the follower while that lacks less of what it reads. Otherwise a scan is quicker."""


class Tail:
    """Its fields are shredded as statements come to need them."""

    def __init__(self, documents: Documents, changed: list[str], files: Version) -> None:
        self.size = _EMPTY_TAIL_BYTES + _BYTES_PER_JSON_BYTE * documents.size
        self.count, self.columns = documents.count, documents.metadata()
        self.has_expiries = documents.has_expiries
        self.replaced = files.replaced_by(changed)
        """The positions of the rows in the files that it replaces."""
        self._documents, self._known = documents.parsed(), files.manifest.summary.fields
        self._summaries: dict[str, Summary] = {}

    def summary(self, name: str) -> Summary:
        if name not in self._summaries:
            summary = self._known.get(name, Summary()).outline()
            self.columns.update(columns_of_field(self._documents, name, summary))
            self._summaries[name] = summary
        return self._summaries[name]


@dataclass
class Table:
    files: Version
    tail: Tail

    def summaries(self, path: FieldPath) -> tuple[Summary, Summary]:
        return self.files.manifest.summary.find(path), self.tail.summary(str(path[0])).find(path[1:])

    def select(self, columns: list[Column], now: float, parameters: Parameters) -> str:
        """A query for these columns of the live documents."""
        manifest, tail = self.files.manifest, self.tail
        expires = manifest.has_expiries or tail.has_expiries
        columns = list(dict.fromkeys([POSITION, *columns, *([EXPIRY] if expires else [])]))
        live = f"WHERE expiry = 0 OR expiry > {parameters.bind(now)}"
        queries = []
        if manifest.segments:
            listed = ", ".join(n if n in manifest.columns else f"NULL::{sql} AS {n}" for n, sql in columns)
            query = f"SELECT {listed} FROM {self.files.rows(parameters)}"
            dead = [f"SELECT position FROM ({each})" for each in self.files.dead(parameters)]
            if tail.replaced:
                dead.append(f"SELECT {parameters.rows(tail.replaced, 'BIGINT')} AS position")
            if dead:
                query += f" ANTI JOIN ({' UNION ALL '.join(dead)}) USING (position)"
            queries.append(f"{query} {live}" if manifest.has_expiries else query)
        if tail.count or not queries:
            listed = ", ".join(
                f"{parameters.rows(tail.columns.get(c, []), c.type)} AS {c.name}" for c in columns
            )
            queries.append(f"SELECT * FROM (SELECT {listed}) {live}" if expires else f"SELECT {listed}")
        return " UNION ALL ".join(queries)


class Columns:
    """A node's columnar copies. Any thread may use it, while someone keeps `followers.run()` going."""

    def __init__(self, store: Store, folder: Path, give_way: Check) -> None:
        self.followers = LocalFollowers[ColumnFiles](
            store, folder.absolute(), tuning.COLUMNS_DISK_BYTES, give_way
        )
        self.instances = Instances(lambda: self.followers.folder)
        self.statements = Counter[str]()
        """How many DuckDB has `answered`, and how many it `failed` and left to the other operators."""
        self._tails = LRUCache[Hashable, Tail](CACHED_TAIL_BYTES, attrgetter("size"))
        self._lock, self._give_way = threading.Lock(), give_way

    def follow(self, collection: int, lens: Lens) -> LocalFollower[ColumnFiles]:
        make = partial(ColumnFiles, self.instances, lens, self._give_way)
        return self.followers.of(collection, make, lens.name, _VERSION_PREFIX + lens.version)

    def stored_version(self, collection: int, lens_name: str) -> str | None:
        """Of the lens whose columns are on disk, as they are after a restart."""
        with suppress(Damaged, OSError, JsonError):
            if self.followers.has(collection, lens_name):
                checkpoint = Manifest.read(self.followers.folder_of(collection, lens_name)).checkpoint
                if checkpoint and checkpoint.version.startswith(_VERSION_PREFIX):
                    return checkpoint.version.removeprefix(_VERSION_PREFIX)
        return None

    def table(self, reader: Reader, collection: int, lens: Lens, beside: int, check: Check) -> Table:
        """Raises `Unsupported` unless it has columns that are nearly current, or worth waiting for.

        `beside` is the size of the statement's other tables, which would be scanned for want of this one.
        """
        size = sum(reader.heads(collection))
        awaited = max(AWAITED_SHARE * (size + beside), TAIL_CHANGES)
        if lens.name:  # Applying it is most of the work, which a scan would do for one statement only.
            awaited = math.inf
        try:
            if TAIL_CHANGES < size <= awaited:
                self.follow(collection, lens)
            for catches_up in (False, True):
                files = self._files(reader, collection, lens, awaited, catches_up, check)
                if tail := self._tail(reader, collection, lens, files, check):
                    return Table(files, tail)
        except (Damaged, OSError, JsonError, CollectionGone, StoreUnavailable) as error:
            raise Unsupported(str(error)) from error
        raise Unsupported("the columns are too far behind")

    def _files(
        self, reader: Reader, collection: int, lens: Lens, awaited: float, catches_up: bool, check: Check
    ) -> Version:
        none, heads = Version(Path(), Manifest(), {}), reader.heads(collection)
        if not self.followers.has(collection, lens.name):
            return none
        follower = self.follow(collection, lens)
        if follower.backlog(reader, check) > awaited:
            return none
        copy = follower.catch_up(reader, check) if catches_up or not follower.is_trusted else follower.copy
        version = (copy and copy.version_for(heads)) or none
        try:
            version.verify()
        except Damaged as error:
            log.warning("Rebuilding %s: %s", follower.folder, error)
            follower.discard()
            return none
        return version

    def _tail(self, reader: Reader, collection: int, lens: Lens, files: Version, check: Check) -> Tail | None:
        heads, checkpoint = reader.heads(collection), files.manifest.checkpoint
        followed = checkpoint.followed if checkpoint else [0] * len(heads)
        if sum(heads) - sum(followed) > TAIL_CHANGES:
            return None
        key = collection, lens, tuple(followed), tuple(heads)
        with self._lock:
            if tail := self._tails.get(key):
                return tail
        documents, changed = Documents(), []
        for partition, page in pages_between(reader, collection, followed, heads, WHOLE):
            check()
            changed += page.keys
            documents.add(partition, lens.apply(page))
            if documents.size > TAIL_BYTES:
                return None
        tail = Tail(documents, changed, files)
        with self._lock, suppress(ValueError):  # One that is too large is not kept.
            self._tails[key] = tail
        return tail

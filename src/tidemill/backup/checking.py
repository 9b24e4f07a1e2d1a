"""Reading all of a backup or a data folder, to see that it is whole and consistent. Nothing is written."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

import apsw

from tidemill.backup import archive
from tidemill.backup.archive import Damaged, Entries, Feed, Header, Record, Versions
from tidemill.feed import checkpoints
from tidemill.store import DELETED, JSON, Document, StoreError
from tidemill.store.interface import DEFINITIONS_PREFIX, FORMAT_VERSION
from tidemill.store.sqlite.key_index import find_flaw
from tidemill.store.sqlite.reading import SqliteReader
from tidemill.store.sqlite.store import DATABASE_NAME
from tidemill.store.sqlite.upgrade import view_as_current
from tidemill.values.json import JsonError, loads


@dataclass
class Contents:
    taken_at: float = 0  # of a backup
    partitions: int = 1
    collections: int = 0
    documents: int = 0


def check_backup(path: Path, *, deep: bool = True) -> Contents:
    """Unless `deep`, it need only be a faithful copy, so that a store with a flaw can still be saved."""
    with path.open("rb") as file:
        return _check(archive.decode(file), deep)


def check_folder(folder: Path) -> Contents:
    """A server may be using the folder meanwhile."""
    path = folder / DATABASE_NAME
    if not path.is_file():
        raise StoreError(f"There is no Tidemill store in {folder}")
    try:
        with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as connection:
            connection.set_busy_timeout(5000)
            connection.execute("BEGIN")
            if (version := connection.pragma("user_version")) > FORMAT_VERSION:
                raise StoreError(f"{path} has format version {version}. Upgrade Tidemill to check it.")
            if (finding := connection.execute("PRAGMA integrity_check(1)").get) != "ok":
                raise Damaged(f"{path} is damaged: {finding}")
            if version == 1:
                view_as_current(connection)
            elif flaw := find_flaw(connection):
                raise Damaged(f"{path} is damaged: {flaw}")
            return _check(archive.records_of(SqliteReader(connection), Header(version, 0, 1, 0)), deep=True)
    except (apsw.CorruptError, apsw.NotADBError, ValueError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    except apsw.Error as error:
        raise StoreError(f"Cannot read {path}: {error}") from None


def _check(records: Iterable[Record], deep: bool) -> Contents:
    contents = Contents()
    heads: dict[tuple[int, int], int] = {}
    for record in records:
        match record:
            case Header():
                contents.taken_at, contents.partitions = record.taken_at, record.partitions
            case Feed(collection, seqs):
                heads |= {(collection, partition): seq for partition, seq in enumerate(seqs)}
                contents.collections += 1
            case Versions(collection, partition, versions, replaced):
                documents = list(starmap(Document, versions))
                contents.documents += sum(document.kind < DELETED for document in documents) - replaced
                for document in documents if deep else ():
                    if document.seq > heads.get((collection, partition), 0):
                        raise Damaged(f"The document {document.key!r} lies beyond the end of its feed")
                    if document.kind == JSON:
                        _check_json(document.body, "document", document.key)
            case Entries(checkpoints.SPACE, entries) if deep:
                for follower, feed_id, seq in starmap(checkpoints.parse, entries):
                    if seq > heads.get(feed_id, seq):
                        raise Damaged(f"The checkpoint of {follower} lies beyond the end of its feed")
            case Entries(space, entries) if deep and space.startswith(DEFINITIONS_PREFIX):
                for name, value in entries:
                    _check_json(value, "definition", f"{space}/{name.decode()}")
    return contents


def _check_json(text: bytes, what: str, name: str) -> None:
    try:
        loads(text)
    except (JsonError, UnicodeError) as error:
        raise Damaged(f"The {what} {name!r} is no longer JSON: {error}") from None

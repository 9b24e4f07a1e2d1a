"""Making a new store from a backup. Until all is there no server can use it, and it can be started over."""

from functools import partial
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

from tidemill.backup import archive
from tidemill.backup.archive import Entries, Feed, Header, Record, Versions
from tidemill.backup.checking import Contents, check_backup
from tidemill.store import Claims, Clock, Document, Store, StoreError, Transaction, Writes
from tidemill.store.files import replace_durably
from tidemill.store.sqlite.store import DATABASE_NAME, SqliteStore
from tidemill.streams.epochs import end_epoch


async def restore_folder(backup: Path, folder: Path) -> Contents:
    # A log left by another store would be replayed into this one.
    if any(folder.glob(DATABASE_NAME + "*")):  # noqa: ASYNC240
        raise StoreError(f"{folder} already holds a store. Restore into a new folder with --data.")
    contents = check_backup(backup, deep=False)
    if contents.partitions != SqliteStore.partitions:
        raise StoreError("This is a backup of a PostgreSQL store. Name an empty database with --store.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # noqa: ASYNC240
    with TemporaryDirectory(prefix="restoring-", dir=folder) as draft:
        store = SqliteStore(Path(draft), Clock())
        try:
            await _fill(store, backup)
        finally:
            await store.close()
        # Closing moves the log into the database, and says nothing if that fails.
        if store.path.with_name(DATABASE_NAME + "-wal").exists():
            raise StoreError(f"The store could not be written out. Is the disk of {folder} full?")
        publish(store.path, folder / DATABASE_NAME)
    return contents


async def restore_postgres(backup: Path, url: str) -> Contents:
    from tidemill.store.postgres import PostgresStore

    contents = check_backup(backup, deep=False)
    store = await PostgresStore.open(url, Clock(), contents.partitions, filling=True)
    try:
        await _fill(store, backup)
        await store.filled()
    finally:
        await store.close()
    return contents


def publish(draft: Path, path: Path) -> None:
    """Give a finished file its name, so that after a crash it is there whole or not at all."""
    if path.exists():
        raise FileExistsError(f"{path} exists")
    replace_durably(draft, path)


async def _fill(store: Store, backup: Path) -> None:
    heads = {}
    with backup.open("rb") as file:
        for record in archive.decode(file):
            # Nobody else is there, so nothing needs claiming.
            await store.transact(Claims(), partial(_put, record, store.clock))
            if isinstance(record, Feed):
                heads[record.collection] = record.heads
    await store.transact(Claims(), partial(end_epoch, heads))


def _put(record: Record, clock: Clock, transaction: Transaction) -> None:
    match record:
        case Header():
            clock.pass_cas(record.last_cas)
        case Feed(collection, heads, history_from):
            transaction.create_collection(collection)
            if history_from is not None:
                transaction.keep_history(collection)
                transaction.release_history(collection, history_from)
            transaction.set_heads(collection, heads)
        case Versions(collection, _, versions):
            documents = list(starmap(Document, versions))
            writes = Writes.of(documents)
            clock.pass_cas(max(writes.cas))
            transaction.put_documents(collection, writes, [document.seq for document in documents])
        case Entries(space, entries):
            transaction.put_entries(space, entries)

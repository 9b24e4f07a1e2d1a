"""Taking over a function that format 1 stored, whether in place or from a backup.

Format 1 kept one letter for each key, as JSON: in the space `letters/UID`, or as the payload of a retry.
"""

from collections.abc import Iterable
from itertools import islice

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.documents.database import Database
from tidemill.documents.rules import BINARY_FLAGS, JSON_FLAGS
from tidemill.feed import Checkpoints
from tidemill.functions.agenda import Item
from tidemill.functions.commit import is_coming
from tidemill.functions.ledger import LETTERS_AT_ONCE, KeyRecord, Ledger
from tidemill.functions.letters import TIMERS, Letter, timer_version
from tidemill.functions.lifecycle import Function
from tidemill.store import BINARY, DELETED, JSON, Document, Transaction
from tidemill.store.registry import stored_definitions


class _OldLetter(msgspec.Struct):
    event: str
    event_id: str
    key: str
    body: bytes
    error: str = ""
    stack: str = ""
    failed_at: float = 0
    attempts: int = 0
    keyspace: Keyspace | None = None
    collection: int = 0
    seq: int = 0
    binary: bool = False


_decode = msgspec.json.Decoder(_OldLetter).decode


def upgrade_functions(database: Database, transaction: Transaction) -> None:
    for function in stored_definitions(transaction, "functions", Function):
        _convert_letters(database, function, transaction)
        positions = Checkpoints(function.follower)
        sources = {
            feed_id.collection for feed_id in positions.load(transaction)
        } & database.catalog.by_id.keys()
        positions.begin(transaction, sources, every_change=function.gets_every_change)


def _convert_letters(database: Database, function: Function, transaction: Transaction) -> None:
    ledger, old_space = Ledger(database.store, function), f"letters/{function.uid}"
    entries = transaction.entries(old_space)
    while payloads := [payload for _, payload in islice(entries, LETTERS_AT_ONCE)]:
        ledger.keep(transaction, _converted(database, function, ledger, transaction, payloads, waiting=0))
    transaction.drop_space(old_space)
    old_retries = [item for item in ledger.retries.items(transaction) if item.payload]
    ledger.retries.schedule(transaction, [Item(item.key, None) for item in old_retries])
    for item in old_retries:
        [letter] = _converted(database, function, ledger, transaction, [item.payload], waiting=1)
        ledger.enqueue(transaction, [letter])
        ledger.schedule(transaction, letter.table, {letter.key: (item.due or 0) / 1000})


def _converted(
    database: Database,
    function: Function,
    ledger: Ledger,
    transaction: Transaction,
    payloads: Iterable[bytes],
    waiting: int,
) -> list[Letter]:
    letters, done = [], Checkpoints(function.follower).load(transaction)
    for old in map(_decode, payloads):
        table, version = old.collection, _version(old)
        if table in database.catalog.by_id:
            # Such a letter stood for the present document, unless a newer one was on its way.
            present = transaction.get(table, [old.key]).get(old.key)
            if present and (
                present.seq == old.seq or not is_coming(database.store, function, done, table, present)
            ):
                version = msgspec.structs.replace(present, origin=0)
        number = database.clock.reserve_cas()
        about = old.error, old.stack, old.failed_at, old.attempts
        letters.append(Letter(table, version, old.keyspace, number, old.event_id, *about))
        record = KeyRecord(function.instance, failed=number, missed=number, waiting=waiting)
        for earlier in ledger.records(transaction, table, [old.key]).values():
            record.waiting += earlier.waiting
        ledger.save(transaction, table, {old.key: record})
    return letters


def _version(old: _OldLetter) -> Document:
    if old.collection == TIMERS:
        return timer_version(old.key, old.body)
    kind, flags = (BINARY, BINARY_FLAGS) if old.binary else (JSON, JSON_FLAGS)
    return Document(
        old.key, old.seq, 0, 0, 0, flags, DELETED if old.event == "delete" else kind, 0, b"", old.body
    )

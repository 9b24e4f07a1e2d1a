"""Turning the queues that are due for another attempt back into events."""

from dataclasses import dataclass
from itertools import takewhile

from msgspec.structs import replace

from tidemill.documents.catalog import Catalog, Collection
from tidemill.functions.agenda import Due
from tidemill.functions.changes import ChangeEvents, Predecessors
from tidemill.functions.events import Events, TimerEvents
from tidemill.functions.ledger import Ledger, subject_of
from tidemill.functions.letters import TIMERS, Letter
from tidemill.functions.lifecycle import Function
from tidemill.store import WITHOUT_BODIES, Document, Page, Reader
from tidemill.store.interface import PAGE_BYTES, PAGE_ROWS


@dataclass
class Attempt:
    """The first keys of a batch, which share a table. It has no events if that collection is gone."""

    table: int
    keys: list[str]
    events: Events | None


def next_attempt(
    catalog: Catalog, function: Function, ledger: Ledger, batch: Due, per_key: int, reader: Reader
) -> Attempt:
    subjects = [subject_of(key.decode()) for key in batch.keys]
    table = subjects[0][0]
    keys, letters, size = [], list[Letter](), 0
    for _, key in takewhile(lambda subject: subject[0] == table, subjects):
        queue = ledger.queue(reader, table, key, 1 if table == TIMERS else per_key)
        keys.append(key)
        letters += queue
        if (size := size + sum(len(it.version.body) for it in queue)) > PAGE_BYTES or len(
            letters
        ) > PAGE_ROWS:
            break
    if not letters or (table != TIMERS and table not in catalog.by_id):
        return Attempt(table, keys, None)
    if table == TIMERS:
        names, contexts = [it.key for it in letters], [it.version.body for it in letters]
        timers = TimerEvents(batch.partition, names, contexts, [it.episode for it in letters], letters)
        return Attempt(table, keys, timers)
    changes = _changes(reader, function, ledger, catalog.by_id[table], batch.partition, letters)
    return Attempt(table, keys, changes)


def _changes(
    reader: Reader,
    function: Function,
    ledger: Ledger,
    collection: Collection,
    partition: int,
    letters: list[Letter],
) -> ChangeEvents:
    keys = list({letter.key for letter in letters})
    records = ledger.records(reader, collection.id, keys)
    stored = reader.get(collection.id, keys, WITHOUT_BODIES)
    last: dict[str, Document | None] = {key: record.previous for key, record in records.items()}
    versions, predecessors, superseded = [], [], []
    for index, letter in enumerate(letters):
        version, present = letter.version, stored.get(letter.key)
        if present is not None and present.cas == version.cas:
            version = replace(version, seq=present.seq)  # a move to another store changes seqs
        elif present is not None or letter.event == "update":
            superseded.append(index)
        versions.append(version)
        predecessors.append(last.get(letter.key))
        last[letter.key] = version
    page, before = Page.of(versions), Predecessors.of(predecessors)
    return ChangeEvents(function, collection, partition, page, before, superseded, records, letters)

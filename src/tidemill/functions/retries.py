"""Turning letters that are due for another attempt back into events."""

from dataclasses import dataclass
from itertools import takewhile

from tidemill.documents.database import Database
from tidemill.feed import Checkpoints
from tidemill.functions.agenda import Due
from tidemill.functions.commit import is_coming
from tidemill.functions.events import ChangeEvents, Events, TimerEvents
from tidemill.functions.lifecycle import Function
from tidemill.functions.records import Letter, decode_letter
from tidemill.store import DELETED, WITHOUT_BODIES, Document, Page, Reader


@dataclass
class Attempt:
    """The first letters of a batch. Without events they are superseded: the feed brings their documents."""

    letters: list[Letter]
    events: Events | None


def next_attempt(reader: Reader, database: Database, function: Function, batch: Due) -> Attempt:
    """As many letters as can go to a worker together."""
    first = decode_letter(batch.payloads[0])
    letters = list(
        takewhile(lambda letter: letter.collection == first.collection, map(decode_letter, batch.payloads))
    )
    if first.event == "timer":
        keys, contexts = [letter.key for letter in letters], [letter.body for letter in letters]
        ids = [bytes.fromhex(letter.event_id) for letter in letters]
        return Attempt(letters, TimerEvents(batch.partition, keys, contexts, ids, again=True))
    collection = database.catalog.by_id.get(first.collection)
    if collection is None:
        return Attempt(letters, None)
    stored = reader.get(collection.id, [letter.key for letter in letters], WITHOUT_BODIES)
    done = Checkpoints(function.follower).load(reader)

    def stands(letter: Letter) -> bool:
        if (found := stored.get(letter.key)) is None:
            return letter.event == "delete"
        return not is_coming(database.store, function, done, collection.id, found)

    letters = list(takewhile(lambda letter: stands(letter) == stands(first), letters))
    if not stands(first):
        return Attempt(letters, None)
    stored = reader.get(collection.id, [letter.key for letter in letters])
    documents = [
        stored.get(it.key) or Document(it.key, it.seq, 0, 0, 0, 0, DELETED, 0, b"", b"") for it in letters
    ]
    return Attempt(letters, ChangeEvents(collection, batch.partition, Page.of(documents)))

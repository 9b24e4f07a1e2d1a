"""Which changes of a batch a handler gets, and what becomes of each afterwards. No I/O.

The rules are a function's, on the same ledger: changes wait behind a retry of their key, `previous` is the
document as the handler last left it, and its own writes do not come back to it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated

import msgspec

from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.functions.ledger import KeyRecord
from tidemill.functions.letters import Letter
from tidemill.functions.settings import Settings
from tidemill.store import NO_VERSION
from tidemill.streams.changes import Change
from tidemill.streams.subscriptions import Subscription

MAX_DEPTH = Settings().max_depth
LONGEST_RETRY_SECONDS = 30 * 24 * 3600
ERROR_CHARACTERS, STACK_CHARACTERS = 2000, 20_000


class Treatment(Enum):
    RUN = auto()
    SKIP = auto()
    OWN = auto()  # the handler wrote it
    WAIT = auto()
    TOO_DEEP = auto()


class Failure(msgspec.Struct, forbid_unknown_fields=True):
    index: int
    error: str
    stack: str = ""
    retry_after: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_RETRY_SECONDS)] | None = None


_TOO_DEEP = Failure(0, f"Not run: {MAX_DEPTH} handlers in a row have each triggered the next")


def _is_owed(record: KeyRecord | None) -> bool:
    """Whether the key's last change was dropped, so that the newer version must be run in its place."""
    return record is not None and record.missed > max(record.succeeded, record.failed)


def treat(
    changes: Sequence[Change], admitted: Sequence[bool], records: Mapping[str, KeyRecord], writer: int
) -> list[Treatment]:
    """Also gives the first change of each key the `previous` that the key's record has."""
    if not records and all(admitted) and not any(change.version.origin for change in changes):
        return [Treatment.RUN] * len(changes)
    treatments, seen, stopped = [], set(), set()
    for change, is_admitted in zip(changes, admitted, strict=True):
        key, origin, is_queued = change.version.key, change.version.origin, change.letter is not None
        record = None if key in seen else records.get(key)
        is_own = origins.writer_of(origin) == writer and not _is_owed(record)
        if not (is_admitted or is_queued):
            treatment = Treatment.SKIP
        elif key in stopped or (record and record.waiting and not is_queued):
            treatment = Treatment.WAIT
        elif is_own:
            treatment = Treatment.SKIP if record and record.has_letters else Treatment.OWN
        else:
            treatment = Treatment.TOO_DEEP if origins.depth_of(origin) >= MAX_DEPTH else Treatment.RUN
        treatments.append(treatment)
        if treatment in (Treatment.WAIT, Treatment.TOO_DEEP):
            stopped.add(key)
        if treatment is not Treatment.SKIP:
            seen.add(key)
            if record and treatment is not Treatment.WAIT:
                change.previous = record.previous or NO_VERSION
    return treatments


@dataclass
class Settlement:
    """The ledger's changes, gathered by giving `settle` each change of a batch in order."""

    collection: Collection
    subscription: Subscription
    records: dict[str, KeyRecord]
    numbers: Iterator[int]
    now: float
    queued: list[Letter] = field(default_factory=list)
    dequeued: list[Letter] = field(default_factory=list)
    dead: list[Letter] = field(default_factory=list)
    due: dict[str, float] = field(default_factory=dict)  # when a key's queue is to be run, if it has one
    handled: int = 0
    failed: int = 0
    _stopped: set[str] = field(default_factory=set)

    def settle(self, change: Change, treatment: Treatment, failure: Failure | None, is_dropped: bool) -> None:
        key = change.version.key
        record = self.records.get(key)
        if change.letter is not None:
            self.due.setdefault(key, self.now)
        if treatment is Treatment.SKIP:
            self._leave_queue(change)
        elif treatment is Treatment.WAIT or key in self._stopped:
            self._wait(change)
        elif treatment is Treatment.OWN and _is_owed(record):
            self._stop(key, self.now)
            self._wait(change)
        elif treatment is Treatment.TOO_DEEP or failure:
            self._fail(change, failure or _TOO_DEEP)
        elif is_dropped:
            record = self._record(change)
            record.missed = max(record.missed, self._number(change))
            self._leave_queue(change)
        else:
            if treatment is Treatment.RUN:
                self.handled += 1
            if record is not None:
                record.previous = change.version
                record.succeeded = max(record.succeeded, self._number(change))
                self._leave_queue(change)

    def schedule(self) -> dict[str, float | None]:
        return {key: moment if self.records[key].waiting else None for key, moment in self.due.items()}

    def _fail(self, change: Change, failure: Failure) -> None:
        record, letter = self._record(change), self._letter(change)
        letter.error, letter.stack = failure.error[:ERROR_CHARACTERS], failure.stack[-STACK_CHARACTERS:]
        letter.failed_at, letter.attempts = self.now, letter.attempts + 1
        self.failed += 1
        self._stop(letter.key, self.now + (failure.retry_after or 0))
        if failure.retry_after is None:
            self.dead.append(letter)
            record.failed, record.missed = (
                max(record.failed, letter.number),
                max(record.missed, letter.number),
            )
            self._leave_queue(change)
        elif change.letter is None:
            self._join_queue(letter)
        else:
            self.queued.append(letter)

    def _stop(self, key: str, until: float) -> None:
        self._stopped.add(key)
        self.due[key] = until

    def _wait(self, change: Change) -> None:
        if change.letter is None:
            self._join_queue(self._letter(change))

    def _join_queue(self, letter: Letter) -> None:
        record = self.records[letter.key]
        record.waiting, record.queued = record.waiting + 1, letter.number
        self.queued.append(letter)

    def _leave_queue(self, change: Change) -> None:
        if change.letter is not None:
            self.records[change.version.key].waiting -= 1
            self.dequeued.append(change.letter)

    def _record(self, change: Change) -> KeyRecord:
        return self.records.setdefault(
            change.version.key, KeyRecord(self.subscription.instance, change.previous)
        )

    def _letter(self, change: Change) -> Letter:
        collection = self.collection
        return change.letter or Letter(
            collection.id, change.version, collection.keyspace, self._number(change)
        )

    def _number(self, change: Change) -> int:
        if change.letter is not None:
            return change.letter.number
        # The key's last number may have come from a node whose clock is ahead.
        record = self.records[change.version.key]
        return max(next(self.numbers), record.succeeded + 1, record.missed + 1, record.queued + 1)

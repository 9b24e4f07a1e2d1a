"""Entering what became of a batch's events in the ledger. runtime/changes.js follows the same course.

outcome     the key's record                        the event
succeeded   `previous` is now this version          done, and earlier letters are overtaken
ignored     the same, unless a letter is still due  done
dropped     `previous` stays; an episode is open    done: the next version stands in for it
failed      `previous` stays                        at the head of the key's queue, or a dead letter
waits       unchanged                               at the end of the key's queue
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from tidemill.documents import origins
from tidemill.feed import Conflict
from tidemill.functions.changes import ChangeEvents
from tidemill.functions.effects import Effects, EventOutcome, Failure
from tidemill.functions.events import Events
from tidemill.functions.ledger import KeyRecord, Ledger
from tidemill.functions.letters import TIMERS, Letter
from tidemill.functions.settings import Settings
from tidemill.store import Clock, Document, Transaction

LONGEST_RETRY_DELAY_SECONDS = 3600
_UNFINISHED = (EventOutcome.FAILED, EventOutcome.DROPPED, EventOutcome.WAITS)


def first_unfinished(events: Events, effects: Effects) -> list[int]:
    """For each key that the batch leaves unfinished, the first such event."""
    if not any(outcome in effects.outcomes for outcome in _UNFINISHED):
        return []
    first: dict[str, int] = {}
    for index, outcome in enumerate(effects.outcomes):
        if outcome in _UNFINISHED:
            first.setdefault(events.keys[index], index)
    return list(first.values())


class Settlement:
    """`predecessors` has the version before each of the `first_unfinished`, if the function keeps those."""

    def __init__(
        self,
        ledger: Ledger,
        settings: Settings,
        clock: Clock,
        events: Events,
        effects: Effects,
        predecessors: Mapping[int, Document],
    ) -> None:
        self.counts = Counter[str]()
        self.failed: list[Letter] = []
        self.open_episodes: set[str] = set()  # as event ids
        self._ledger, self._settings, self._clock = ledger, settings, clock
        self._events, self._effects, self._predecessors = events, effects, predecessors
        self._failures = {failure.index: failure for failure in effects.failures}
        self._enqueued: list[Letter] = []
        self._dead: list[Letter] = []
        self._due: dict[str, float | None] = {}

    def apply(self, transaction: Transaction, due_keys: Sequence[str] = ()) -> None:
        """`due_keys` have just left the agenda of retries, and go back on it if any event still waits."""
        events, ledger = self._events, self._ledger
        keys = events.keys[: self._effects.handled]
        records = ledger.records(transaction, events.table, [*keys, *due_keys])
        if isinstance(events, ChangeEvents) and not events.queued:
            self._check(records, keys)
        if not records and not any(outcome in self._effects.outcomes for outcome in _UNFINISHED):
            return
        ledger.dequeue(transaction, events.queued[: len(keys)])
        last_index = {}
        for index, key, outcome in self._concerning(records):
            record = records[key]
            if record.waiting and self._replaces_queue(outcome):
                self.counts["retries_superseded"] += ledger.take_queue(
                    transaction, events.table, key, keep=False
                )
                record.waiting = 0
            self._enter(record, index, outcome)
            if not record.episode:
                record.replies = {}
            last_index[key] = index
        for key, index in last_index.items():
            if episode := records[key].episode:
                self.open_episodes.add(events.event_id(index, episode))
        for key in due_keys:
            if key in records and records[key].waiting:
                self._due.setdefault(key, 0)
        ledger.save(transaction, events.table, records)
        ledger.enqueue(transaction, self._enqueued)
        ledger.schedule(transaction, events.table, self._due)
        ledger.keep(transaction, self._dead)

    def _check(self, records: Mapping[str, KeyRecord], keys: Sequence[str]) -> None:
        """The batch ran on records that an earlier one, or a retry, may since have changed."""
        seen = self._events.records
        if records or seen:
            for key, outcome in zip(keys, self._effects.outcomes, strict=True):
                if outcome != EventOutcome.WAITS and records.get(key) != seen.get(key):
                    raise Conflict

    def _concerning(self, records: dict[str, KeyRecord]) -> Iterator[tuple[int, str, str]]:
        """The events whose keys have a record, or need one, which is then made."""
        for index, (key, outcome) in enumerate(zip(self._events.keys, self._effects.outcomes, strict=False)):
            record = records.get(key)
            if record is None or record.instance != self._ledger.instance:
                succeeded = record is not None and outcome in (
                    EventOutcome.SUCCEEDED,
                    EventOutcome.WROTE_BACK,
                )
                if not (succeeded or outcome in _UNFINISHED):
                    continue
                # This overtakes the letters of an earlier deployment.
                before = max(self._clock.reserve_cas(), record.missed if record else 0)
                records[key] = KeyRecord(
                    self._ledger.instance, self._predecessors.get(index), succeeded=before
                )
            yield index, key, outcome

    def _replaces_queue(self, outcome: str) -> bool:
        """A function that wants only the latest versions has no use for a retry of an older one."""
        is_newer_change = isinstance(self._events, ChangeEvents) and not self._events.queued
        return is_newer_change and self._settings.delivery == "latest" and outcome != EventOutcome.OWN

    def _enter(self, record: KeyRecord, index: int, outcome: str) -> None:
        letter = self._letter(record, index)
        if outcome == EventOutcome.WAITS:
            if not record.waiting:
                self._due[letter.key] = 0  # its queue has emptied since the batch was read
            self._enqueue(record, letter)
        elif outcome == EventOutcome.FAILED:
            self._fail(record, letter, self._failures[index], self._events.episode(index))
        elif outcome == EventOutcome.DROPPED:
            record.missed = max(record.missed, letter.number)
            record.episode = record.episode or self._events.episode(index)
            record.keep_replies(self._effects.replies.get(index, {}))
        elif outcome == EventOutcome.IGNORED and record.has_letters:
            record.episode = ""
        elif not (outcome == EventOutcome.OWN and record.is_behind):
            record.previous = letter.version if self._settings.delivery == "every" else None
            record.episode, record.succeeded = "", max(record.succeeded, letter.number)

    def _letter(self, record: KeyRecord, index: int) -> Letter:
        if self._events.queued:
            record.waiting -= 1
            return replace(self._events.queued[index])
        letter = self._events.letter(index)
        letter.number = max(
            self._clock.reserve_cas(), record.missed + 1, record.succeeded + 1, record.queued + 1
        )
        return letter

    def _fail(self, record: KeyRecord, letter: Letter, failure: Failure, episode: str) -> None:
        letter.episode, record.episode = record.episode or episode, ""
        letter.error, letter.stack, letter.failed_at = failure.error, failure.stack, self._clock.now()
        letter.attempts += 1
        if letter.table != TIMERS:
            # Even a write of the function's own has become an event that it owes an invocation.
            origin = origins.pack(origins.NOBODY, origins.depth_of(letter.version.origin))
            letter.version = replace(letter.version, origin=origin)
        record.failed, record.missed = max(record.failed, letter.number), max(record.missed, letter.number)
        self.failed.append(letter)
        settings = self._settings
        retries = max(settings.retry_attempts, settings.transient_retry_attempts if failure.transient else 0)
        if letter.attempts > retries:
            self._dead.append(letter)
            return
        delay = min(settings.retry_backoff * 2 ** (letter.attempts - 1), LONGEST_RETRY_DELAY_SECONDS)
        self._due[letter.key] = letter.failed_at + delay
        self._enqueue(record, letter)
        self.counts["retries_scheduled"] += 1

    def _enqueue(self, record: KeyRecord, letter: Letter) -> None:
        record.waiting += 1
        record.queued = max(record.queued, letter.number)
        self._enqueued.append(letter)


def overtake_timers(transaction: Transaction, ledger: Ledger, keys: Sequence[str]) -> None:
    """A timer that is replaced or cancelled must not run again, though it failed when it fired."""
    records = ledger.records(transaction, TIMERS, keys) if keys else {}
    for key, record in records.items():
        if record.waiting:
            ledger.take_queue(transaction, TIMERS, key, keep=True)
    if records:
        ledger.save(transaction, TIMERS, dict.fromkeys(records, KeyRecord(ledger.instance)))

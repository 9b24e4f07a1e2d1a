"""Committing a batch's effects: documents, timers, sends, letters, counters and log, in one transaction."""

from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress

import msgspec

from tidemill.documents import origins
from tidemill.documents.database import Database
from tidemill.documents.reads import TransactionConflict, seqs_of
from tidemill.feed import Checkpoints, Conflict, FeedId, Output
from tidemill.functions.agenda import Agenda
from tidemill.functions.changes import ChangeEvents
from tidemill.functions.collapsing import Collapsing
from tidemill.functions.contention import Contention, claimed
from tidemill.functions.effects import Effects, EventOutcome
from tidemill.functions.events import Events
from tidemill.functions.ledger import Ledger
from tidemill.functions.letters import Letter
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import Outbox
from tidemill.functions.own_writes import OwnWrites
from tidemill.functions.records import Records
from tidemill.functions.settlement import Settlement, first_unfinished, overtake_timers
from tidemill.store import DELETED, WITHOUT_BODIES, Claims, Document, Reader, Store, Transaction, Writes
from tidemill.store.fault_points import reach


@dataclass
class Destination:
    """Where a deployed function's effects go."""

    database: Database
    function: Function
    sources: Collection[int]
    timers: Agenda
    ledger: Ledger
    outbox: Outbox
    collapsing: Collapsing
    own_writes: OwnWrites
    # Told, after a commit, which events' requests need no longer be remembered.
    forget_requests: Callable[[set[str]], None]


class BatchCommit:
    """`due_keys` are those whose queues the batch took from the agenda of retries."""

    def __init__(
        self,
        to: Destination,
        events: Events,
        effects: Effects,
        contention: Contention,
        due_keys: Sequence[str] = (),
    ) -> None:
        self._to, self._events, self._effects, self._due_keys = to, events, effects, due_keys
        self._contention, self._held = contention, contention.held
        self._store, self._records = to.database.store, Records(to.function.uid)
        self._documents = to.database.begin(contention.holder)
        self._documents.reads = effects.reads
        self._documents.precedes_plain_writes = contention.precedes_plain_writes and effects.handled == 1
        for collection, writes in effects.writes.items():
            self._documents.stage(collection, writes)
        self._predecessors: dict[int, Document] = {}
        self._open_episodes: set[str] = set()
        self._feed_id, self._own_run = FeedId(events.table, events.partition), range(0)

    async def output(self) -> Output:
        events, effects = self._events, self._effects
        if isinstance(events, ChangeEvents) and events.keeps_previous:
            self._predecessors = await events.predecessors.at(first_unfinished(events, effects))
        with self._noting_conflicts():
            await self._documents.catch_up()
        handled = len(self._due_keys) or effects.handled
        return Output(self._apply, self._claims(), effects.seconds, handled, self._committed)

    def _claims(self) -> Claims:
        to, effects, partition = self._to, self._effects, self._events.partition
        timers = [item.key for item in effects.timers]
        names = [
            self._records.claim(partition),
            *to.timers.claims([*effects.timer_reads, *timers]),
            *to.ledger.claims(timers),
            to.ledger.retries.all_claims[partition],
            *to.outbox.claims(effects.sends),
        ]
        if effects.log or effects.failures:
            names.append(self._records.log_space)  # so that pieces commit in the order of their numbers
        return Claims.joined([self._documents.claims, Claims(claimed(self._held), names)])

    def _apply(self, transaction: Transaction) -> bool:
        to, effects, clock = self._to, self._effects, self._store.clock
        settings = to.function.definition.settings
        self._check_timers(transaction)
        to.collapsing.check(transaction, effects.writes)
        written_back = self._check_write_backs(transaction)
        outdates = not to.function.gets_every_change and self._unhide_changes(transaction, written_back)
        with self._noting_conflicts():
            self._documents.apply(transaction)
        self._contention.release(self._held, transaction)
        reach("handler's documents written, timers not")
        settlement = Settlement(to.ledger, settings, clock, self._events, effects, self._predecessors)
        settlement.apply(transaction, self._due_keys)
        self._open_episodes = settlement.open_episodes
        to.timers.schedule(transaction, effects.timers)
        overtake_timers(transaction, to.ledger, [item.key for item in effects.timers])
        to.outbox.enqueue(transaction, effects.sends)
        counts = effects.counts + settlement.counts
        counts.update(self._counts())
        log = effects.log + b"".join(map(failure_line, settlement.failed))
        room = settings.app_log_max_size // self._store.partitions
        self._records.add(transaction, self._events.partition, +counts, (clock.reserve_cas(), log), room)
        return self._pass_over_own_writes(transaction) or outdates

    def _pass_over_own_writes(self, transaction: Transaction) -> bool:
        to, events = self._to, self._events
        if not isinstance(events, ChangeEvents) or events.queued or not events.keeps_previous:
            return False
        for staged in self._documents.staged:
            if staged.collection.id == events.table:
                self._own_run = to.own_writes.run_with(self._feed_id, staged)
        # For a key with a record, even the function's own write has something to settle.
        if not self._own_run or to.ledger.has_records(transaction, events.table):
            return False
        return to.own_writes.pass_over(transaction, self._feed_id, self._own_run)

    def _committed(self) -> None:
        events, effects = self._events, self._effects
        self._contention.note_commit(
            effects.seconds, self._held, preceded_plain_writes=effects.reads.has_excused
        )
        if self._own_run:
            self._to.own_writes.note_committed(self._feed_id, self._own_run)
        finished = {event_id for index, event_id in effects.requests if index < effects.handled}
        if isinstance(events, ChangeEvents):
            finished |= events.take_inherited(effects.outcomes)
        self._to.forget_requests(finished - self._open_episodes)

    @contextmanager
    def _noting_conflicts(self) -> Iterator[None]:
        try:
            yield
        except TransactionConflict as conflict:
            effects = self._effects
            self._contention.note_conflict(conflict, effects.reads, effects.handled, effects.seconds)
            raise

    def _counts(self) -> dict[str, int]:
        effects, written, suppressed = self._effects, 0, list[int]()
        for staged in self._documents.staged:
            written += len(staged.writes) - sum(staged.writes.revisions)  # each is 0, or minus those left out
            if staged.collection.id in self._to.sources:
                own = {it for it in set(staged.writes.origins) if origins.writer_of(it) != origins.NOBODY}
                suppressed += compress(staged.writes.kinds, map(own.__contains__, staged.writes.origins))
        return {
            "documents_written": written,
            "deletions_suppressed": suppressed.count(DELETED),
            "suppressed": len(suppressed) - suppressed.count(DELETED),
            "write_backs_dropped": effects.outcomes.count(EventOutcome.DROPPED),
            "timeout_count": sum(failure.timed_out for failure in effects.failures),
        }

    def _check_timers(self, reader: Reader) -> None:
        if seen := self._effects.timer_reads:
            # Those that fired have just been removed, which checked them.
            unchecked = seen.keys() - self._events.fired(self._effects.handled)
            current = self._to.timers.versions(reader, unchecked)
            if any(current.get(key, 0) != seen[key] for key in unchecked):
                raise Conflict

    def _check_write_backs(self, transaction: Transaction) -> Set[str]:
        """A write-back never overwrites a newer write. Run again, the invocation will know of that one."""
        events, outcomes = self._events, self._effects.outcomes
        if not isinstance(events, ChangeEvents) or EventOutcome.WROTE_BACK not in outcomes:
            return set()
        wrote_back = map(EventOutcome.WROTE_BACK.__eq__, outcomes)
        triggers = dict(compress(zip(events.keys, events.page.seqs, strict=True), wrote_back))
        if events.keeps_previous and not events.queued and self._holds_history(transaction):
            # History tells which were replaced, with no look-up for each key, here or when they are stored.
            replaced = set(transaction.superseded(events.table, events.partition, events.page))
            if not replaced.isdisjoint(triggers.values()):
                raise Conflict
            writes = self._effects.writes.get(events.collection)
            if writes and events.page.all_json and all(map(triggers.__contains__, writes.keys)):
                transaction.note_stored(events.table, writes.keys, events.page)
        elif not seqs_of(transaction, events.table, list(triggers)).items() <= triggers.items():
            raise Conflict
        return triggers.keys()

    def _holds_history(self, reader: Reader) -> bool:
        """It may have let go since the batch was read, if its delivery was changed."""
        return self._feed_id in Checkpoints(self._to.function.follower).holds(reader)

    def _unhide_changes(self, reader: Reader, written_back: Set[str]) -> bool:
        """Among latest versions, the function's write to its source must not hide a change that is to come.

        The function gets its own version instead. Says whether that happened.
        """
        owes_any = False
        for staged in self._documents.staged:
            if (collection := staged.collection.id) in self._to.sources:
                handled = written_back if collection == self._events.table else set()
                owes_any |= self._unhide(reader, collection, staged.writes, handled)
        return owes_any

    def _unhide(self, reader: Reader, collection: int, writes: Writes, handled: Set[str]) -> bool:
        function = self._to.function
        done = Checkpoints(function.follower).load(reader)
        stored = reader.get(collection, list(set(writes.keys) - handled), WITHOUT_BODIES).values()
        owed = {found.key for found in stored if is_coming(self._store, function, done, collection, found)}
        if owed:
            writes.origins = [
                origins.pack(origins.NOBODY, origins.depth_of(origin)) if key in owed else origin
                for key, origin in zip(writes.keys, writes.origins, strict=True)
            ]
        return bool(owed)


def is_coming(
    store: Store, function: Function, done: dict[FeedId, int], collection: int, version: Document
) -> bool:
    """Whether the feed has yet to give the function this version, given its checkpoints."""
    feed_id = FeedId(collection, store.partition_of(version.key))
    return origins.writer_of(version.origin) != function.writer and version.seq > done.get(feed_id, 0)


def log_line(moment: float, value: object) -> bytes:
    stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return b"%b [ERROR] %b\n" % (stamp.encode(), msgspec.json.encode(value))


def failure_line(letter: Letter) -> bytes:
    about = {"event": letter.event, "key": letter.key, "attempt": letter.attempts}
    return log_line(letter.failed_at, {"exception": letter.error, **about, "stack": letter.stack})

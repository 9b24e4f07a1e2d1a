"""Committing a batch's effects: its reads are checked, then everything is written in one transaction."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, compress, starmap

import msgspec

from tidemill.feed import Checkpoints, Conflict, FeedId, Output
from tidemill.functions.agenda import Agenda, Item
from tidemill.functions.contention import Contention, Keys
from tidemill.functions.effects import TIMERS, Effects
from tidemill.functions.events import ChangeEvents, Events
from tidemill.functions.lifecycle import Function
from tidemill.functions.records import Letter, Records, letter_id, retry_key
from tidemill.store import DELETED, WITHOUT_BODIES, Claims, Document, Reader, Store, Transaction, Writes
from tidemill.store.fault_points import reach

LONGEST_RETRY_DELAY_SECONDS = 3600


@dataclass
class Destination:
    """Where a deployed function's effects go."""

    store: Store
    function: Function
    sources: Collection[int]
    timers: Agenda
    retries: Agenda


class Commit:
    def __init__(
        self,
        to: Destination,
        events: Events,
        effects: Effects,
        failed: list[Letter],
        contention: Contention,
        held: Keys,
    ) -> None:
        self._to, self._events, self._effects = to, events, effects
        self._contention, self._held = contention, held
        self._records = Records(to.function.uid)
        self._letters, self._retries = self._sort_out(failed)
        self._log = effects.log + b"".join(map(_log_line, failed))

    @property
    def output(self) -> Output:
        effects = self._effects
        return Output(self._apply, self._claims(), effects.seconds, effects.handled)

    def _sort_out(self, failed: list[Letter]) -> tuple[list[Letter], list[Item]]:
        settings = self._to.function.definition.settings
        dead, retries = [], {}
        for letter in failed:
            if letter.attempts > settings.retry_attempts:
                dead.append(letter)
            else:
                delay = min(settings.retry_backoff * 2 ** (letter.attempts - 1), LONGEST_RETRY_DELAY_SECONDS)
                retries[letter.id] = letter.retry_at(letter.failed_at + delay)
        return dead, list(retries.values())

    def _claims(self) -> Claims:
        effects = self._effects
        keys: dict[int, list[str]] = {}
        for table, its_keys in chain[tuple[int, Iterable[str]]](
            effects.reads.items(),
            self._held.items(),
            ((table, w.keys) for table, w in effects.writes.items()),
        ):
            keys.setdefault(table, []).extend(its_keys)
        names = [
            self._records.claim(self._events.partition),
            *self._to.timers.claims([*keys.pop(TIMERS, []), *(item.key for item in effects.timers)]),
            *self._to.retries.claims(item.key for item in self._retries),
            self._to.retries.all_claims[self._events.partition],
        ]
        if self._log:
            names.append(self._records.log_space)  # so that pieces commit in the order of their numbers
        return Claims(keys, names)

    def _apply(self, transaction: Transaction) -> bool:
        to, effects = self._to, self._effects
        self._check_reads(transaction)
        written = {collection: writes.keys for collection, writes in effects.writes.items()}
        self._contention.check_and_release(transaction, written, self._held)
        counts, outdates = effects.counts.copy(), False
        for collection, writes in effects.writes.items():
            if DELETED in writes.kinds:
                writes = self._without_idle_deletes(transaction, collection, writes)
            if collection in to.sources:
                outdates |= self._check_write_back(transaction, collection, writes)
                suppressed = list(compress(writes.kinds, writes.origins))
                counts["deletions_suppressed"] += suppressed.count(DELETED)
                counts["suppressed"] += len(suppressed) - suppressed.count(DELETED)
            if writes:
                transaction.put_documents(collection, writes)
            counts["documents_written"] += len(writes)
        reach("handler's documents written, timers not")
        to.timers.schedule(transaction, effects.timers)
        counts["retries_superseded"] += self._clear_earlier_failures(transaction)
        to.retries.schedule(transaction, self._retries)
        self._records.keep(transaction, self._letters)
        cancelled = sum(item.due is None for item in effects.timers)
        counts.update(
            timer_create_counter=len(effects.timers) - cancelled,
            timer_cancel_counter=cancelled,
            timeout_count=sum(failure.timed_out for failure in effects.failures),
            retries_scheduled=len(self._retries),
        )
        room = to.function.definition.settings.app_log_max_size // to.store.partitions
        self._records.add(
            transaction, self._events.partition, +counts, (to.store.clock.reserve_cas(), self._log), room
        )
        return outdates

    def _clear_earlier_failures(self, transaction: Transaction) -> int:
        """Once a document's newer change is handled, running its failed one would repeat or undo that."""
        events, retries, letters = self._events, self._to.retries, self._records.letter_space
        if not isinstance(events, ChangeEvents):
            return 0
        if not (retries.size(transaction, events.partition) or transaction.entry_page(letters, b"", None, 1)):
            return 0
        keyspace = str(events.collection.keyspace)
        ids = {key: letter_id(keyspace, key) for key in events.page.keys[: self._effects.handled]}
        waiting = retries.versions(transaction, starmap(retry_key, ids.items()))
        retries.schedule(transaction, [Item(key, None) for key in waiting])
        return len(waiting) + transaction.delete_entries(letters, [it.encode() for it in ids.values()])

    def _check_reads(self, reader: Reader) -> None:
        for table, seen in self._effects.reads.items():
            if table == TIMERS:
                # Those that fired have just been removed, which checked them.
                fired = self._events.fired(self._effects.handled)
                current = self._to.timers.versions(reader, seen) | {
                    key: seen[key] for key in seen.keys() & fired
                }
            elif reader.heads(table) == self._effects.heads.get(table):
                continue
            else:
                current = _seqs(reader, table, list(seen))
            if stale := {key for key, seq in seen.items() if current.get(key, 0) != seq}:
                if table != TIMERS:
                    self._contention.note_conflict(table, stale, self._effects.seconds)
                raise Conflict

    def _without_idle_deletes(self, reader: Reader, collection: int, writes: Writes) -> Writes:
        """Deleting what is not there is no change, and must not reach anyone's OnDelete."""
        deleted = [key for key, kind in zip(writes.keys, writes.kinds, strict=True) if kind == DELETED]
        now = self._to.store.clock.now()
        live = {
            key
            for key, found in reader.get(collection, deleted, WITHOUT_BODIES).items()
            if found.is_live(now)
        }
        return writes.only(
            [n for n, key in enumerate(writes.keys) if writes.kinds[n] != DELETED or key in live]
        )

    def _check_write_back(self, reader: Reader, collection: int, writes: Writes) -> bool:
        """A write to the function's source may neither undo a newer write nor hide one from it.

        Says whether it replaces a change that was still to be delivered.
        """
        function, store = self._to.function, self._to.store
        triggers = self._events.triggers(collection, self._effects.handled)
        others = [key for key, _ in _seqs(reader, collection, list(writes.keys)).items() - triggers.items()]
        if not triggers.keys().isdisjoint(others):
            raise Conflict
        if not others:
            return False
        done = Checkpoints(function.follower).load(reader)
        stored = reader.get(collection, others, WITHOUT_BODIES).values()
        owed = {found.key for found in stored if is_coming(store, function, done, collection, found)}
        # The function still owes these keys an invocation, which it now gets for its own version.
        writes.origins = [0 if k in owed else o for k, o in zip(writes.keys, writes.origins, strict=True)]
        return bool(owed)


def is_coming(
    store: Store, function: Function, done: dict[FeedId, int], collection: int, version: Document
) -> bool:
    """Whether the feed has yet to give the function this version, given its checkpoints."""
    feed_id = FeedId(collection, store.partition_of(version.key))
    return version.origin != function.instance and version.seq > done.get(feed_id, 0)


def _seqs(reader: Reader, collection: int, keys: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for page in reader.fetch(collection, keys, WITHOUT_BODIES):
        found.update(zip(page.keys, page.seqs, strict=True))
    return found


def log_line(moment: float, value: object) -> bytes:
    stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return b"%b [ERROR] %b\n" % (stamp.encode(), msgspec.json.encode(value))


def _log_line(letter: Letter) -> bytes:
    about = {"event": letter.event, "key": letter.key, "attempt": letter.attempts}
    return log_line(letter.failed_at, {"exception": letter.error, **about, "stack": letter.stack})

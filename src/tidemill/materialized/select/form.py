"""What one step of a SELECT view does: the base's next changes, and then the references'.

The entry "w" holds the sweep under way and "c" its cause, which the first build has none of. "b" holds any
backlog.
"""

import asyncio
import math
import random
import secrets
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence

import msgspec

from tidemill.indexes.index import IndexRecord, SecondaryIndex
from tidemill.materialized.records import Build
from tidemill.materialized.select.backlog import Backlog, Joiner
from tidemill.materialized.select.filings import ByKey, ByValue
from tidemill.materialized.select.first_totals import add_first_totals
from tidemill.materialized.select.planning import Plan
from tidemill.materialized.select.references import Reference, Refiled
from tidemill.materialized.select.results import Collector
from tidemill.materialized.select.stages import Finder, Pass, RowCache
from tidemill.materialized.select.sweeps import Cause, Sweep
from tidemill.materialized.step import Step, Taken
from tidemill.query.compiler.layout import Batch
from tidemill.query.engine import Engine
from tidemill.query.run import Stop
from tidemill.query.snapshot import Snapshot
from tidemill.store import Reader, Store, StoreUnavailable, Transaction
from tidemill.store.interface import Topic

BASE = "base"
# Nobody reads the view while its references are first copied, so that comes in large steps.
COPIED_DOCUMENTS = 32_768
_SWEEP, _CAUSE, _BACKLOG = b"w", b"c", b"b"


def indexes_for(build_id: str, plan: Plan) -> list[IndexRecord]:
    """One on the base for each value that its documents look up. Each is named after its reference."""
    return [
        IndexRecord(f"{build_id}-{each.name}", each.name, 0, plan.base, None, deferred=False)
        for each in plan.references
        if each.tracer and not each.parent
    ]


class SelectForm:
    def __init__(self, store: Store, engine: Engine, build: Build, plan: Plan) -> None:
        self.store, self.engine, self.build, self.plan = store, engine, build, plan
        self.indexes: dict[str, SecondaryIndex] = {}  # by reference, once they run
        self.positions: tuple[str, Sequence[int] | None] = "", None  # a sweep's id, and where it has to go
        self.caches: dict[str, tuple[list[int], RowCache]] = {}  # by reference, with its checkpoint
        self.may_read_at_length = True
        self._is_built = False

    def begin(self, transaction: Transaction) -> None:
        self.build.checkpoints(BASE).begin(transaction, [self.plan.base], from_now=True, every_change=True)
        for reference in self.plan.references:
            self.build.checkpoints(reference.name).begin(
                transaction, [reference.collection], every_change=True
            )
        for record in self.build.indexes:
            record.begin(transaction)

    def topics(self) -> list[Topic]:
        return list(self.build.basis.sources)

    async def run(self) -> None:
        """The indexes start once the view is built, which they would only slow down."""
        with self.store.watch([self.build.space]) as stepped:
            while self.build.indexes and not await self._has_been_built():
                await stepped.wait()
                stepped.clear()
        async with asyncio.TaskGroup() as tasks:
            for record in self.build.indexes:
                tracer = self.plan.references[int(record.name)].tracer
                index = SecondaryIndex(self.store, record, tracer, is_seldom_read=True)
                self.indexes[record.name] = index
                tasks.create_task(index.run())

    async def _has_been_built(self) -> bool:
        try:
            state = await self.store.read(self.build.state)
        except StoreUnavailable:
            return False
        return state is not None and state.is_built

    async def step(self, limit: int) -> Step:
        stop = Stop(time.monotonic(), math.inf)

        def compute(reader: Reader) -> Step:
            return _Work(self, Step(self.build, reader, limit), stop.check).run()

        def compute_at_length() -> Step:
            with self.store.snapshot() as reader:
                return compute(reader)

        if self._is_built:
            return await self.store.read(compute)
        try:
            step = await asyncio.to_thread(compute_at_length)
        except StoreUnavailable:
            self.may_read_at_length = False  # Heavy writes can end a long read, and would again.
            raise
        finally:
            stop.requested = True
        self._is_built = step.state_before.is_built
        return step


class _Work:
    def __init__(self, form: SelectForm, step: Step, check: Callable[[], None]) -> None:
        self._form, self._plan, self._step, self._check = form, form.plan, step, check
        self._collector = Collector(form.plan.rows, form.plan.results, step)
        self._stored = stored = step.entries.get([_SWEEP, _CAUSE, _BACKLOG])
        self._sweep = msgspec.msgpack.decode(stored[_SWEEP], type=Sweep) if _SWEEP in stored else None
        self._cause = msgspec.msgpack.decode(stored[_CAUSE], type=Cause) if _CAUSE in stored else None
        self._backlog = Backlog.decode(stored[_BACKLOG]) if _BACKLOG in stored else Backlog()
        self._room = step.limit  # for sweeping
        self._now = form.store.clock.now()

    def run(self) -> Step:
        step = self._step
        if self._backlog.joins:
            self._work_off_backlog()
        elif step.state.is_built or self._sweep or self._start():
            base = self._follow_base()
            if self._sweep and not self._backlog.joins:
                self._go_on(self._sweep, base)
            references = self._plan.references
            # In turn by the count of steps, one whose sweeps took as many could keep the others waiting.
            for reference in random.sample(references, len(references)):
                if self._sweep or self._backlog.joins:
                    break
                self._follow(reference, base)
        self._collector.finish()
        self._keep_unfinished()
        return step

    def _start(self) -> bool:
        """Copy the references. Once they are all here, begin the first build and say so."""
        step, plan = self._step, self._plan
        done = total = 0
        for reference in plan.references:
            taken = step.take(reference.name, reference.collection, COPIED_DOCUMENTS)
            for _, page, is_backfill in taken.pages:
                reference.refile(step, page, None, is_backfill=is_backfill)
            step.advance(reference.name, reference.collection, taken.reached)
            done, total = done + sum(taken.reached), total + sum(taken.heads)
        heads = step.reader.heads(plan.base)
        step.advance(BASE, plan.base, heads)
        if done < total:
            step.state.progress = done, total + sum(heads)
            return False
        groups = self._collector.groups
        if groups and not groups[0].grouping.keys:
            groups[0].difference([])  # It has a row even when it has no members.
        if groups and self._form.may_read_at_length and self._have_no_expired(self._form.build.basis.sources):
            snapshot = Snapshot(step.reader, self._now, None)
            step.state.is_built = add_first_totals(plan, groups[0], self._form.engine, snapshot, self._check)
        if not step.state.is_built:
            self._sweep = Sweep(secrets.token_hex(8), heads)
        return True

    def _have_no_expired(self, collections: Iterable[int]) -> bool:
        """A view counts a document until its expiry is in the feed, but queries do not."""
        soonest = (expiry for each in collections for expiry, _ in self._step.reader.expiring(each, 1))
        return all(expiry > self._now for expiry in soonest)

    def _work_off_backlog(self) -> None:
        reached = self._backlog.reached
        passes = self._passes_of_sweep() if reached is None else self._passes_of_changes()
        joiner = self._joiner(passes, is_sweep=reached is None)
        joiner.go_on()
        self._step.note_work(self._step.limit, is_unfinished=True)
        self._conclude(joiner, reached)

    def _conclude(self, joiner: Joiner, reached: list[int] | None) -> None:
        """Once no rows wait, the base's changes up to `reached` are done with, or else the sweep's last."""
        step, sweep, cause = self._step, self._sweep, self._cause
        if self._backlog.joins:
            self._backlog.reached, step.is_unfinished = reached, True
            if sweep is None or sweep.is_done:
                step.state.progress = joiner.progress()
        elif reached is not None:
            step.advance(BASE, self._plan.base, reached)
        elif sweep and sweep.is_done:
            if cause:
                reference = self._plan.references[cause.reference]
                step.advance(reference.name, reference.collection, cause.reached)
            step.state.is_built = True
            self._sweep = self._cause = None
            self._form.positions = "", None

    def _follow_base(self) -> Taken:
        step, sweep, chain = self._step, self._sweep, self._plan.rows
        taken = step.take(BASE, self._plan.base)
        if not taken.pages:
            step.advance(BASE, self._plan.base, taken.reached)
            return taken
        passes = self._passes_of_changes()
        removed, undone = list[Batch](), list[Batch]()
        for partition, page in taken.replaced(step.reader, chain.parts._replace(seqs=True)):
            if sweep is None:
                removed.append(chain.decode(page, passes[0], None))
                continue
            is_behind = [sweep.has_yet_to_reach(partition, seq) for seq in page.seqs]
            removed.append(chain.decode(page, passes[0], [n for n, it in enumerate(is_behind) if not it]))
            if self._cause:
                undone.append(chain.decode(page, passes[2], [n for n, it in enumerate(is_behind) if it]))
        added = (chain.decode(page, passes[1], None) for _, page, _ in taken.pages)
        joiner = self._joiner(passes, is_sweep=False)
        joiner.run([removed, added, undone] if self._cause else [removed, added])
        self._conclude(joiner, taken.reached)
        return taken

    def _follow(self, reference: Reference, base: Taken) -> None:
        step, refiled = self._step, Refiled()
        taken = step.take(reference.name, reference.collection)
        for _, page, _ in taken.pages:
            reference.refile(step, page, refiled)
        if not refiled.undo:
            step.advance(reference.name, reference.collection, taken.reached)
            return
        self._cause = Cause(reference.number, taken.reached, refiled.undo, list(refiled.spans))
        self._sweep = Sweep(secrets.token_hex(8), base.reached)
        self._go_on(self._sweep, base)

    def _go_on(self, sweep: Sweep, base: Taken) -> None:
        step, cause, room = self._step, self._cause, max(self._room, 1)
        positions = self._positions(sweep, cause) if cause and base.reached == base.heads else None
        if positions is None:
            pieces = sweep.scan(step.reader, base.collection, base.reached, room)
        else:
            pieces = sweep.skip(step.reader, base.collection, positions, room, self._plan.rows.parts)
        passes = self._passes_of_sweep()
        # With a cause, a document that cannot be decoded has been counted as a failure, and stays one.
        decoding, batches = Pass(step.entries) if cause else passes[0], []
        for page, wanted in pieces:
            self._room -= len(page)
            batches.append(self._plan.rows.decode(page, decoding, wanted))
        joiner = self._joiner(passes, is_sweep=True)
        joiner.run([batches] * len(passes))
        step.note_work(step.limit - self._room, is_unfinished=not sweep.is_done)
        step.state.progress = (
            (bisect_right(positions, sweep.cursor), len(positions)) if positions else sweep.progress()
        )
        self._conclude(joiner, None)

    def _positions(self, sweep: Sweep, cause: Cause) -> Sequence[int] | None:
        """Those of the base versions that the changes may reach, if an index can tell."""
        form, step = self._form, self._step
        if form.positions[0] == sweep.id:
            return form.positions[1]
        reached = self._plan.references[cause.reference].reach(cause.spans, step.entries, cause.undo)
        positions = None
        if reached is not None:
            running = form.indexes.get(reached[0].name)
            index = running.view(step.reader) if running else None
            if index is None:
                return None  # Ask again at the next step.
            positions = sweep.positions_in(index, reached[1])
        form.positions = sweep.id, positions
        return positions

    def _joiner(self, passes: list[Pass], *, is_sweep: bool) -> Joiner:
        plan, cause = self._plan, self._cause
        changed = cause.undo if cause else {}
        swept = plan.references[cause.reference].filing if cause and is_sweep else None
        return Joiner(plan.rows, passes, self._collector, self._step, self._backlog.joins, changed, swept)

    def _passes_of_changes(self) -> list[Pass]:
        """For replaced versions, for new ones, and for replaced ones that the sweep had yet to reach."""
        return [self._pass(-1), self._pass(1), *([self._undoing(self._cause)] if self._cause else [])]

    def _passes_of_sweep(self) -> list[Pass]:
        """Matches that did not change would cancel, so a join with many need not see them.

        An outer join still has to know whether there are any, unless the change is to a later join.
        """
        if (cause := self._cause) is None:
            return [self._pass(1)]
        passes, reference = [self._undoing(cause), self._pass(1)], self._plan.references[cause.reference]
        if isinstance(filing := reference.filing, ByValue) and not (
            reference.is_outer and reference.has_condition
        ):
            keys = list(cause.undo)
            if reference.is_outer:
                keys += filing.witnesses(cause.spans, self._step.entries, cause.undo)
            for on in passes:
                on.narrowed[filing] = on.entries.only(keys)
        for parent, keys in reference.leading_to(cause.spans, self._step.entries):
            for on in passes:
                on.narrowed[parent] = on.entries.only(keys)
        return passes

    def _pass(self, sign: int) -> Pass:
        return Pass(self._step.entries, sign, self._collector.failures, caches=self._caches())

    def _undoing(self, cause: Cause) -> Pass:
        entries = self._step.entries.but_with(cause.undo)
        return Pass(entries, -1, self._collector.failures, caches=self._caches())

    def _caches(self) -> dict[Finder, RowCache]:
        """A reference's rows follow from its checkpoint, except while a sweep for it is under way."""
        kept, found = self._form.caches, dict[Finder, RowCache]()
        for each in self._plan.references:
            if isinstance(each.filing, ByKey) and not (self._cause and self._cause.reference == each.number):
                checkpoint = self._step.position(each.name, each.collection, self._form.store.partitions)
                cached = kept.get(each.name)
                if cached is None or cached[0] != checkpoint:
                    cached = kept[each.name] = checkpoint, RowCache()
                found[each.filing] = cached[1]
        return found

    def _keep_unfinished(self) -> None:
        step, encode = self._step, msgspec.msgpack.encode
        kept = {
            _SWEEP: encode(self._sweep) if self._sweep else None,
            _CAUSE: encode(self._cause) if self._cause else None,
            _BACKLOG: self._backlog.encode() if self._backlog.joins else None,
        }
        step.entries.update({key: value for key, value in kept.items() if value != self._stored.get(key)})
        if step.state.is_built and not any(kept.values()):
            step.state.progress = None

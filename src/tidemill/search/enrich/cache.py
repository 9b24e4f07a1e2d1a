"""Look-ups in a worker, and the batching of those that miss its cache.

A pipeline is ordinary blocking code. So each document runs in a greenlet, which steps aside at a miss and
lets the next document start. When none can go on, all that they want is fetched in one question.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

from greenlet import getcurrent, greenlet

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.painless.watchdog import watchdog
from tidemill.pipelines import EnrichLookup
from tidemill.search.enrich.kinds import matcher_for
from tidemill.search.enrich.matchers import Matcher
from tidemill.search.enrich.table_view import CACHE_BYTES, Ask, TableView
from tidemill.search.ingest.protocol import CacheFigures
from tidemill.values.json import Json

MAX_WAITING_DOCUMENTS = 256

T = TypeVar("T")


@dataclass(slots=True)
class _Open:
    view: TableView
    matcher: Matcher
    progress: object  # how far a live table had followed its sources


class ReferenceCache:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._open: dict[str, _Open] = {}
        self._current: dict[str, _Open] = {}  # those that this job may use without asking
        self._failures: dict[str, ElasticError] = {}  # of this job
        self._lookups = 0

    def begin_job(self, *, policies_changed: bool) -> None:
        """A job asks about a live table when it first needs it, and so sees every write before that."""
        self._failures.clear()
        for policy, held in list(self._open.items()):
            if policies_changed and not held.view.table.policy.live:
                if self._ask("table", policy) != (held.view.table, None):
                    del self._open[policy], self._current[policy]
            elif held.view.table.policy.live:
                self._current.pop(policy, None)

    def lookup(self, policy: str, limit: int, relation: str) -> EnrichLookup:
        self._table(policy)
        tables = self._current

        def look_up(value: Json) -> list[dict[str, Json]]:
            held = tables.get(policy) or self._table(policy)
            self._lookups += 1
            try:
                return held.matcher.find(held.view, value, limit, relation)
            except ValueError as error:
                reason = f"cannot look up [{str(value)[:100]}] in the enrich policy [{policy}]: {error}"
                raise IllegalArgumentError(reason) from None

        return look_up

    def matcher(self, policy: str) -> Matcher:
        return self._table(policy).matcher

    def _table(self, policy: str) -> _Open:
        if policy not in self._current:
            with watchdog.watching(None):
                answer = self._failures.get(policy) or self._ask("table", policy)
                if isinstance(answer, ElasticError):
                    self._failures[policy] = answer
                    raise ElasticError(answer.reason, type=answer.type, status=answer.status)
                table, progress = answer
                held = self._open.pop(policy, None)
                if table is None:
                    raise ElasticError(f"no enrich index present for policy with name [{policy}]")
                if not held or (held.view.table, held.progress) != answer:
                    held = _Open(TableView(table, self._ask, self._wait), matcher_for(table), progress)
                self._open[policy] = self._current[policy] = held
        return self._current[policy]

    def interleave(self, count: int, work: Callable[[int], None]) -> None:
        """Call `work` for each number below `count`."""

        def take_turns(numbers: Iterator[int]) -> None:
            for number in numbers:
                work(number)

        self.share_out(iter(range(count)), take_turns)

    def share_out(self, items: Iterator[T], take_turns: Callable[[Iterator[T]], None]) -> None:
        """`take_turns` works through the items. Whenever it must wait, another call goes on with them."""
        runners: list[greenlet] = []
        while True:
            while len(runners) < MAX_WAITING_DOCUMENTS:
                (runner := greenlet(take_turns)).switch(items)
                if runner.dead:
                    break
                runners.append(runner)
            if not runners:
                return
            self._fetch()
            for runner in runners:
                runner.switch()
            runners = [runner for runner in runners if not runner.dead]

    def _wait(self) -> None:
        with watchdog.watching(None):
            if scheduler := getcurrent().parent:
                scheduler.switch()
            else:
                self._fetch()

    def _fetch(self) -> None:
        views = [held.view for held in self._open.values()]
        for view in views:
            if view.wanted:
                view.fetch(room=CACHE_BYTES * 7 // 8 - sum(view.reserved for view in views))
        while sum(view.size for view in views) > CACHE_BYTES and any(view.evictable_bytes for view in views):
            max(views, key=attrgetter("evictable_bytes")).evict()

    def take_figures(self) -> CacheFigures:
        figures = CacheFigures()
        for held in self._open.values():
            view = held.view
            figures.misses += view.misses
            figures.evictions += view.evictions
            figures.count += view.count
            figures.size += view.size
            view.misses = view.evictions = 0
        figures.hits = max(self._lookups - figures.misses, 0)
        self._lookups = 0
        return figures

"""Looking at functions: status, statistics, logs and pending timers."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tidemill.feed import Checkpoints
from tidemill.feed.history import usage
from tidemill.functions.agenda import Item
from tidemill.functions.deployment import retries_of_function
from tidemill.functions.invoker import timers_of_function
from tidemill.functions.ledger import Ledger
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import Outbox
from tidemill.functions.records import Records
from tidemill.functions.service import Functions
from tidemill.store import Reader

_IDLE_POLL_SECONDS = 0.002
_TIMER_PAGE_BYTES = 4 << 20


@dataclass
class Statistics:
    counters: Counter[str]
    backlog: int  # at most this many changes are waiting
    timers: int
    retries: int
    sends: int
    send_lag: float  # the age of the oldest that waits, in seconds
    dead_letters: int
    timer_lateness: float
    held_versions: int  # at most this many old versions are kept for it
    held_bytes: int


def status(functions: Functions, function: Function) -> str:
    """The state, or the step toward it that is still under way."""
    if function.state == "deployed":
        return "deploying" if function.start else "deployed"
    if function.uid in functions.running:
        return "pausing" if function.state == "paused" else "undeploying"
    return function.state


def problem(functions: Functions, function: Function) -> str:
    """Why the function stopped by itself, or is not making progress."""
    running = functions.running.get(function.uid)
    return (running and running.error) or function.error


def is_debugged(functions: Functions, function: Function) -> bool:
    """Whether its next invocation on this node waits for DevTools, or is halted there."""
    running = functions.running.get(function.uid)
    return bool(running and running.debugger and running.debugger.active)


async def statistics(functions: Functions, function: Function) -> Statistics:
    database, records = functions.database, Records(function.uid)
    sources = functions.sources(function) if function.state != "undeployed" else frozenset()
    running, ledger = functions.running.get(function.uid), Ledger(database.store, function)
    outbox = Outbox(database.store, function)
    return await database.store.read(
        lambda reader: Statistics(
            records.counters(reader),
            Checkpoints(function.follower).backlog(reader, sources),
            timers_of_function(database, function).size(reader),
            ledger.count_waiting(reader),
            outbox.size(reader),
            outbox.lag(reader),
            reader.count_entries(ledger.letter_space),
            running.timer_lateness if running else 0,
            *_held(reader, function),
        )
    )


def _held(reader: Reader, function: Function) -> tuple[int, int]:
    """The size is its share of what its sources keep."""
    versions = size = 0
    for kept in usage(reader).values():
        if held := kept.holders.get(function.follower):
            versions, size = versions + held, size + kept.bytes * held // kept.versions
    return versions, size


async def count_timers(functions: Functions, function: Function) -> int:
    return await functions.database.store.read(timers_of_function(functions.database, function).size)


async def pending_timers(functions: Functions, function: Function, limit: int) -> AsyncIterator[list[Item]]:
    """The soonest, a few at a time, since their contexts may be large."""
    timers = timers_of_function(functions.database, function)

    def read(after: bytes, count: int, reader: Reader) -> tuple[list[Item], bytes]:
        items, size, last = [], 0, after
        for last, item in islice(timers.items_after(reader, after), count):  # noqa: B007
            items.append(item)
            if (size := size + len(item.payload)) > _TIMER_PAGE_BYTES:
                break
        return items, last

    after = b""
    while limit:
        items, after = await functions.database.store.read(partial(read, after, limit))
        if not items:
            return
        limit -= len(items)
        yield items


async def wait_until_idle(functions: Functions) -> float:
    """Wait until no deployed function has anything due, and return when the next timer or attempt will be."""
    database = functions.database

    def next_work(function: Function, reader: Reader) -> float:
        if function.start or Checkpoints(function.follower).backlog(reader, functions.sources(function)):
            return 0
        agendas = (
            timers_of_function(database, function),
            retries_of_function(database, function),
            Outbox(database.store, function).heads,
        )
        dues = [item.due or 0 for agenda in agendas for item in islice(agenda.items(reader), 1)]
        return min(dues, default=math.inf) / 1000

    def soonest(reader: Reader) -> float:
        deployed = [function for function in functions.stored.values() if function.state == "deployed"]
        return min((next_work(function, reader) for function in deployed), default=math.inf)

    while (moment := await database.store.read(soonest)) <= database.clock.now():  # noqa: ASYNC110
        await asyncio.sleep(_IDLE_POLL_SECONDS)
    return moment

"""What watchers ask: whether the server is alive and ready, and its figures in Prometheus's format."""

import asyncio
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast, get_args

from aiohttp import web

from tidemill.api.kv.connection import KvService
from tidemill.api.listening import Listener
from tidemill.api.web import json_reply, principal, public
from tidemill.auth.users import Users
from tidemill.documents.catalog import Collection
from tidemill.documents.open_transactions import Ending, OpenTransactions
from tidemill.feed import checkpoints, history
from tidemill.feed.local_followers import LocalFollowers
from tidemill.functions import monitor
from tidemill.functions.service import Functions
from tidemill.materialized.service import MaterializedViews
from tidemill.search.lifecycle.keeper import Keeper
from tidemill.search.queries.selection import Selector
from tidemill.store import CollectionGone, Reader, StoreUnavailable
from tidemill.store.sqlite import SqliteStore
from tidemill.streams.service import Streams
from tidemill.streams.status import statuses

if TYPE_CHECKING:
    from prometheus_client import Metric

READY_SECONDS = 5
COMMIT_BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)

# Each metric's type and meaning, by its name without the prefix `tidemill_`.
METRICS = {
    "http_requests": ("counter", "HTTP requests answered, by port and status."),
    "kv_requests": ("counter", "Key-value requests received."),
    "connections": ("gauge", "Open connections, by port."),
    "connections_refused": ("counter", "Connections over the limit, by port."),
    "login_failures": ("counter", "Wrong names or passwords."),
    "commit_seconds": ("histogram", "From asking for a transaction until it is on disk."),
    "commit_failures": ("counter", "Transactions that the store could not take, as when its disk is full."),
    "transactions": ("counter", "Applications' transactions that have ended, by outcome."),
    "transactions_open": ("gauge", "Applications' transactions that are open."),
    "transactions_open_bytes": ("gauge", "About how much memory they keep."),
    "store_bytes": ("gauge", "The size of each file of the embedded store."),
    "changes": ("counter", "Writes and deletions in a collection."),
    "backlog": ("gauge", "At most this many changes wait for a function, view, index or enrich table."),
    "history_versions": ("gauge", "Old versions that a collection keeps for its followers."),
    "history_bytes": ("gauge", "The size of those old versions."),
    "history_held": ("gauge", "At most this many old versions are kept for the follower."),
    "searches": ("counter", "Searches and counts through the Elasticsearch API."),
    "search_seconds": ("counter", "The time that they took, without sending the replies."),
    "search_contexts": ("gauge", "Open scrolls and points in time."),
    "text_index_backlog": ("gauge", "At most this many changes wait for a collection's text index."),
    "text_index_rebuilds": (
        "counter",
        "Times that a collection's text index was started again from nothing.",
    ),
    "text_index_bytes": ("gauge", "The disk space of this node's text indexes."),
    "text_index_wait_seconds": ("counter", "The time that searches waited for a text index to catch up."),
    "column_backlog": ("gauge", "At most this many changes wait for a collection's columns."),
    "column_rebuilds": ("counter", "Times that a collection's columns were started again from nothing."),
    "column_bytes": ("gauge", "The disk space of this node's columns."),
    "column_statements": ("counter", "Parts of statements that were handed to DuckDB, by outcome."),
    "lifecycles_failing": ("gauge", "Indices and data streams whose rollover or deletion is held up."),
    "stream_readers": ("gauge", "Open change streams, and handlers' requests that wait for a batch."),
    "stream_changes": ("counter", "Changes sent in change streams."),
    "subscription_backlog": ("gauge", "At most this many changes wait for the subscription."),
    "subscription_held_bytes": ("gauge", "The size of the old versions that are kept for the subscription."),
    "subscription_consumers": ("gauge", "The processes that run the handler."),
    "subscription_handled": ("counter", "Changes that the handler has handled."),
    "subscription_retries": ("gauge", "Changes that wait for another attempt by the handler."),
    "subscription_dead_letters": (
        "gauge",
        "The handler's failed changes that wait to be replayed or discarded.",
    ),
    "materialized_view_ready": ("gauge", "1 if the materialized view is built and has no error."),
    "materialized_view_lag": ("gauge", "The changes of its sources that the view does not reflect yet."),
    "materialized_view_failures": ("gauge", "Documents that are left out of the view because they fail."),
    "function_running": ("gauge", "1 if the function is deployed and has no problem."),
    "function_invocations": ("counter", "Invocations, by handler and outcome."),
    "function_backlog": ("gauge", "At most this many changes wait for the function."),
    "function_held_bytes": ("gauge", "The size of the old versions that are kept for the function."),
    "function_timers": ("gauge", "Pending timers."),
    "function_timer_lateness_seconds": ("gauge", "How late the latest timers fired on this node."),
    "function_retries": ("gauge", "Events that wait for another attempt."),
    "function_sends": ("gauge", "Sends that wait to be accepted."),
    "function_send_lag_seconds": ("gauge", "The age of the oldest of them."),
    "function_send_attempts": ("counter", "Attempts to deliver a send, by outcome."),
    "function_dead_letters": ("gauge", "Failed events and sends that wait to be replayed or discarded."),
}

Sample = tuple[str, dict[str, str], float]  # a metric, its labels and its value


class Monitoring:
    """Counts in plain integers, so that the Prometheus library is loaded only if somebody scrapes."""

    def __init__(
        self,
        users: Users,
        functions: Functions,
        streams: Streams,
        transactions: OpenTransactions,
        kv: KvService,
        selector: Selector,
        lifecycles: Keeper,
        views: MaterializedViews,
    ) -> None:
        self._views = views
        self.listeners: dict[str, Listener] = {}
        self._users, self._functions, self._kv, self._streams = users, functions, kv, streams
        self._store, self._catalog = functions.database.store, functions.database.catalog
        self._transactions, self._selector, self._lifecycles = transactions, selector, lifecycles
        self._replies = Counter[tuple[str, int]]()
        self._commits = [0] * (len(COMMIT_BOUNDS_SECONDS) + 1)
        self._commit_seconds, self._commit_failures = 0.0, 0
        self._store.on_transaction = self._count_transaction

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/tidemill/health", self.health),
            web.get("/tidemill/ready", self.ready),
            web.get("/metrics", self.metrics),
        ]

    def counting(self, name: str, app: web.Application) -> web.Application:
        async def count(_: web.Request, reply: web.StreamResponse) -> None:
            self._replies[name, reply.status] += 1

        app.on_response_prepare.append(count)
        return app

    def _count_transaction(self, seconds: float | None) -> None:
        if seconds is None:
            self._commit_failures += 1
        else:
            self._commits[bisect_left(COMMIT_BOUNDS_SECONDS, seconds)] += 1
            self._commit_seconds += seconds

    @public
    async def health(self, request: web.Request) -> web.Response:
        return json_reply({"status": "alive"})

    @public
    async def ready(self, request: web.Request) -> web.Response:
        """The cause of a failure is not told, as anybody may ask."""
        try:
            async with asyncio.timeout(READY_SECONDS):
                await self._store.read(lambda reader: reader.get_entry(checkpoints.SPACE, b""))
        except (StoreUnavailable, TimeoutError):
            return json_reply({"status": "store unavailable"}, 503)
        return json_reply({"status": "ready"})

    async def metrics(self, request: web.Request) -> web.Response:
        principal(request).require("monitor")
        samples = list(self._node_samples())
        with suppress(StoreUnavailable):  # the node's own figures matter most just then
            collections = dict(self._catalog.by_id)
            samples += await self._store.read(lambda reader: list(_feed_samples(reader, collections)))
            samples += await self._store.read(lambda reader: list(self._local_samples(reader, collections)))
            samples += await self._store.read(lambda reader: list(self._view_samples(reader)))
            samples += await self._function_samples()
            samples += await self._subscription_samples()
        body = await asyncio.to_thread(self._exposition, samples, list(self._commits), self._commit_seconds)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    def _node_samples(self) -> Iterator[Sample]:
        for (name, status), count in self._replies.items():
            yield "http_requests", {"port": name, "status": str(status)}, count
        for name, listener in self.listeners.items():
            yield "connections", {"port": name}, len(listener.connections)
            yield "connections_refused", {"port": name}, listener.refused
        yield "stream_readers", {}, len(self._streams.readers)
        yield "stream_changes", {}, self._streams.changes_sent
        yield "kv_requests", {}, self._kv.requests
        yield "login_failures", {}, self._users.throttle.failures
        for ending in get_args(Ending):
            yield "transactions", {"outcome": ending}, self._transactions.endings[ending]
        yield "transactions_open", {}, len(self._transactions)
        yield "transactions_open_bytes", {}, self._transactions.bytes
        yield "searches", {}, self._selector.searches
        yield "search_seconds", {}, self._selector.seconds
        yield "search_contexts", {}, len(self._selector.contexts.open)
        yield "lifecycles_failing", {}, len(self._lifecycles.failures)
        yield "commit_failures", {}, self._commit_failures
        if isinstance(self._store, SqliteStore):
            for path in self._store.path.parent.glob(self._store.path.name + "*"):
                yield "store_bytes", {"file": path.name}, path.stat().st_size

    def _local_samples(self, reader: Reader, collections: dict[int, Collection]) -> Iterator[Sample]:
        texts, columns = self._selector.sources.texts, self._selector.sources.engine.columns
        yield "text_index_wait_seconds", {}, texts.waited_seconds
        for outcome in ("answered", "failed"):
            yield "column_statements", {"outcome": outcome}, columns.statements[outcome]
        yield from _follower_samples("text_index", texts.followers, reader, collections)
        yield from _follower_samples("column", columns.followers, reader, collections)

    async def _subscription_samples(self) -> list[Sample]:
        samples: list[Sample] = []
        for found in await statuses(self._streams, self._streams.subscriptions.all()):
            labels = {"subscription": found.name, "keyspace": found.keyspace}
            samples += [
                ("subscription_backlog", labels, found.backlog),
                ("subscription_held_bytes", labels, found.held_bytes),
            ]
            if found.handler:
                samples += [
                    ("subscription_consumers", labels, len(found.consumers)),
                    ("subscription_handled", labels, found.handled),
                    ("subscription_retries", labels, found.retries),
                    ("subscription_dead_letters", labels, found.dead_letters),
                ]
        return samples

    def _view_samples(self, reader: Reader) -> Iterator[Sample]:
        for view in self._views.all():
            found, labels = self._views.describe(view, reader), {"keyspace": str(view.keyspace)}
            yield "materialized_view_ready", labels, found["state"] != "building" and not found["error"]
            yield "materialized_view_lag", labels, found["lag"]
            yield "materialized_view_failures", labels, found["failures"]

    async def _function_samples(self) -> list[Sample]:
        samples: list[Sample] = []
        for function in list(self._functions.stored.values()):
            try:
                found = await monitor.statistics(self._functions, function)
            except CollectionGone:
                continue
            labels = {"function": str(function.definition.identity)}
            running = function.state == "deployed" and not monitor.problem(self._functions, function)
            samples += [
                ("function_running", labels, running),
                ("function_backlog", labels, found.backlog),
                ("function_held_bytes", labels, found.held_bytes),
                ("function_timers", labels, found.timers),
                ("function_timer_lateness_seconds", labels, found.timer_lateness),
                ("function_retries", labels, found.retries),
                ("function_sends", labels, found.sends),
                ("function_send_lag_seconds", labels, found.send_lag),
                ("function_send_attempts", labels | {"outcome": "success"}, found.counters["sends_accepted"]),
                (
                    "function_send_attempts",
                    labels | {"outcome": "failure"},
                    found.counters["send_attempts_failed"],
                ),
                ("function_dead_letters", labels, found.dead_letters),
            ]
            for handler in ("on_update", "on_delete", "timer_callback"):
                for outcome in ("success", "failure"):
                    which = labels | {"handler": handler, "outcome": outcome}
                    samples.append(("function_invocations", which, found.counters[f"{handler}_{outcome}"]))
        return samples

    @staticmethod
    def _exposition(samples: list[Sample], commits: list[int], commit_seconds: float) -> bytes:
        from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

        families = {name: Metric(f"tidemill_{name}", text, kind) for name, (kind, text) in METRICS.items()}
        for name, labels, value in samples:
            family = families[name]
            suffix = "_total" if family.type == "counter" else ""
            family.add_sample(family.name + suffix, labels, value)
        _fill_histogram(families["commit_seconds"], commits, commit_seconds)
        everything = [*families.values(), *PROCESS_COLLECTOR.collect()]
        return generate_latest(cast(Any, SimpleNamespace(collect=lambda: everything)))


def _fill_histogram(family: "Metric", counts: list[int], total_seconds: float) -> None:
    for bound, count in zip([*map(str, COMMIT_BOUNDS_SECONDS), "+Inf"], accumulate(counts), strict=True):
        family.add_sample(family.name + "_bucket", {"le": bound}, count)
    family.add_sample(family.name + "_count", {}, sum(counts))
    family.add_sample(family.name + "_sum", {}, total_seconds)


def _follower_samples(
    kind: str, followers: LocalFollowers[Any], reader: Reader, collections: dict[int, Collection]
) -> Iterator[Sample]:
    """A collection may have several followers of one kind, which are added up."""
    yield f"{kind}_bytes", {}, followers.bytes_on_disk
    totals = Counter[tuple[str, str]]()
    for follower in followers.all():
        with suppress(CollectionGone, KeyError):
            keyspace = str(collections[follower.collection].keyspace)
            totals["backlog", keyspace] += max(
                sum(reader.heads(follower.collection)) - sum(follower.followed), 0
            )
            totals["rebuilds", keyspace] += follower.rebuilds
    for (name, keyspace), total in totals.items():
        yield f"{kind}_{name}", {"keyspace": keyspace}, total


def _feed_samples(reader: Reader, collections: dict[int, Collection]) -> Iterator[Sample]:
    heads = {}
    for collection in collections.values():
        with suppress(CollectionGone):
            heads[collection.id] = reader.heads(collection.id)
            yield "changes", {"keyspace": str(collection.keyspace)}, sum(heads[collection.id])
    for number, usage in history.usage(reader).items():
        if number in collections:
            labels = {"keyspace": str(collections[number].keyspace)}
            yield "history_versions", labels, usage.versions
            yield "history_bytes", labels, usage.bytes
            for follower, count in usage.holders.items():
                yield "history_held", labels | {"follower": follower}, count
    waiting = Counter[tuple[str, int]]()
    for follower, feed_id, seq in checkpoints.everyone(reader):
        if feed_id.collection in heads:
            waiting[follower, feed_id.collection] += heads[feed_id.collection][feed_id.partition] - seq
    for (follower, number), count in waiting.items():
        yield "backlog", {"follower": follower, "keyspace": str(collections[number].keyspace)}, count

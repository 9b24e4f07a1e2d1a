"""Saving functions and moving them between states. What runs follows from what is stored, on every node."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Self, TypeVar

from msgspec.structs import replace

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.services import ViewSources
from tidemill.feed import Checkpoints, Output
from tidemill.functions.commit import log_line
from tidemill.functions.definition import ANY, Definition, Identity, covers
from tidemill.functions.deployment import START_POLL_SECONDS, Deployment
from tidemill.functions.endpoints import Network
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.invoker import timers_of_function
from tidemill.functions.ledger import Ledger
from tidemill.functions.lifecycle import Function, Start, State, Step, check_edit, state_after
from tidemill.functions.outbox import Outbox
from tidemill.functions.records import Records
from tidemill.functions.recursion import check_recursion, cycle_of_new_views
from tidemill.functions.script import Script, compile_script
from tidemill.functions.settings import Config, merged
from tidemill.functions.source_map import without_source_map
from tidemill.query.engine import Engine
from tidemill.store import Reader, Registry, StoreError, Transaction
from tidemill.store.revisions import UNCONDITIONAL, Precondition

log = logging.getLogger(__name__)

# How long batches under way get to commit when a function is paused or the server stops.
STOP_GRACE_SECONDS = 3
# A deploy call waits this long for the function to start, so that a quick start needs no polling.
START_WAIT_SECONDS = 3

Stored = dict[str, Function]
T = TypeVar("T")


class Functions:
    def __init__(
        self, database: Database, queries: Engine, stored: Registry[Function], config: Registry[Config]
    ) -> None:
        self.database, self.queries, self.stored = database, queries, stored
        self.running: dict[int, Deployment] = {}  # by function uid
        self.network = Network(lambda: self.config.enable_curl)
        self._config = config
        self._followed_catalog = -1
        self._outdated, self._reconciling = asyncio.Event(), asyncio.Lock()
        stored.on_change(self._outdated.set)
        database.catalog.on_change(self._outdated.set)
        database.catalog.on_new_collection(self._follow_new)
        database.functions = self

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database, queries: Engine) -> AsyncIterator[Self]:
        stored = await Registry.open(database.store, "functions", Function)
        service = cls(
            database, queries, stored, await Registry.open(database.store, "function-config", Config)
        )
        watching = asyncio.create_task(service._keep_reconciled())
        try:
            yield service
        finally:
            async with service._reconciling:
                watching.cancel()
                await asyncio.gather(
                    *(running.stop(STOP_GRACE_SECONDS) for running in service.running.values())
                )

    @property
    def config(self) -> Config:
        return self._config.get("config", Config())

    async def configure(self, changes: object) -> None:
        await self._config.update(
            lambda items, _: items.update(config=merged(items.get("config", Config()), changes))
        )

    def get(self, identity: Identity) -> Function:
        return _find(self.stored, identity)

    async def compile(self, definition: Definition) -> Script:
        if (size := len(without_source_map(definition.code).encode())) > self.config.function_size:
            message = f"A function's code may have {self.config.function_size:,} bytes, and this has {size:,}"
            raise FunctionError(Refusal.ERR_APPCODE_SIZE, message)
        return await compile_script(definition)

    async def save(
        self,
        definition: Definition,
        wanted: Callable[[State], State],
        *,
        in_place: bool = False,
        expected: Precondition = UNCONDITIONAL,
    ) -> Definition:
        """Create or replace a function, then move it to the state that `wanted` gives for its current one.

        `in_place` lets a deployed function be changed: it is paused, edited and resumed in one commit. If
        the new version then fails to start, the previous one runs on, and this raises.
        """
        self._check_keyspaces(definition, bindings=False)
        known = self.stored.get(str(definition.identity))
        script = known.script if known and known.definition == definition else await self.compile(definition)

        def change(functions: Stored, transaction: Transaction) -> Function:
            old = functions.get(str(definition.identity))
            expected.check(f"Function: {definition.identity}", old and old.definition)
            fresh = Function(definition, script, uid=self.database.clock.reserve_cas())
            function = functions.setdefault(str(definition.identity), fresh)
            state = wanted(function.state)
            new = replace(definition, wiring=definition.wiring.with_secrets_of(function.definition.wiring))
            previous = function.previous
            if in_place and function.state == "deployed" and new != function.definition:
                if function.start is None:
                    previous = function.definition, function.script
                self._move(functions, function, "paused", transaction)
            check_edit(function, new)
            function.definition, function.script, function.previous = new, script, previous
            # The export of a paused function says "paused", but there is no position here to pause at.
            if (function.state, state) != ("undeployed", "paused"):
                self._move(functions, function, state, transaction)
            function.previous = previous if function.state == "deployed" else None
            return function

        saved = await self._change(definition.identity, change)
        if saved.previous:
            await self._await_redeploy(saved)
        return saved.definition

    async def _await_redeploy(self, saved: Function) -> None:
        """OnDeploy has a time limit, and any node may be the one that runs it."""
        while (now := self.get(saved.definition.identity)).run == saved.run and now.start:  # noqa: ASYNC110
            await asyncio.sleep(START_POLL_SECONDS)
        await self._reconcile()
        if now.run != saved.run and now.error:
            raise FunctionError(Refusal.ERR_REDEPLOY_FAILED, now.error)

    async def step(self, identity: Identity, step: Step) -> None:
        def change(functions: Stored, transaction: Transaction) -> None:
            function = _find(functions, identity)
            self._move(functions, function, state_after(function, step), transaction)

        await self._change(identity, change)

    async def delete(self, identity: Identity, expected: Precondition = UNCONDITIONAL) -> None:
        def change(functions: Stored, transaction: Transaction) -> None:
            function = _find(functions, identity)
            expected.check(f"Function: {identity}", function.definition)
            if function.state != "undeployed":
                message = f"Function: {identity.name} is {function.state}. Undeploy it before deleting it."
                raise FunctionError(Refusal.ERR_APP_NOT_UNDEPLOYED, message)
            Records(function.uid).drop(transaction)
            Ledger(self.database.store, function).drop(transaction)
            del functions[str(identity)]

        await self._change(identity, change)

    def sources(self, function: Function) -> frozenset[int]:
        source = function.definition.wiring.source
        return frozenset(c.id for c in self.database.catalog.by_id.values() if covers(source, c.keyspace))

    async def _change(self, identity: Identity, change: Callable[[Stored, Transaction], T]) -> T:
        result = await self.stored.update(change)
        await self._reconcile()
        function = self.stored.get(str(identity))
        if function is not None and function.start is not None and function.uid in self.running:
            await self.running[function.uid].started(START_WAIT_SECONDS)
        return result

    def _move(self, functions: Stored, function: Function, state: State, transaction: Transaction) -> None:
        if state == function.state:
            return
        clock = self.database.clock
        if state == "deployed":
            self._check_keyspaces(function.definition, bindings=True)
            function.definition.wiring.check_secrets()
            if not self.config.allow_interbucket_recursion:
                others = (f for f in functions.values() if f.state != "undeployed" and f is not function)
                check_recursion(function, others, self.database.view_sources())
            function.run, function.error = clock.reserve_cas(), ""
            if function.state == "undeployed":
                function.instance, function.start = function.run, Start("Deploy", 0)
                from_now = function.definition.settings.dcp_stream_boundary == "from_now"
                _follow(function, self.sources(function), transaction, from_now=from_now)
                Records(function.uid).reset_counters(transaction)
            else:
                _follow(function, self.sources(function), transaction)  # its delivery may have changed
                # One that was paused before its first OnDeploy had run still has that to do.
                function.start = function.start or Start(
                    "Resume", int((clock.now() - function.paused_at) * 1000)
                )
        elif state == "paused":
            function.paused_at = clock.now()
        else:
            self._forget(function, transaction)
        function.state, function.previous = state, None

    def cycle_closed_by(self, views: ViewSources, reader: Reader) -> str | None:
        if not views or self.config.allow_interbucket_recursion:
            return None
        running = [each for each in self.stored.stored(reader).values() if each.state != "undeployed"]
        return cycle_of_new_views(running, self.database.view_sources(), views)

    def _forget(self, function: Function, transaction: Transaction) -> None:
        """Drop the feed position and timers. Events and sends that wait are kept as dead letters."""
        function.start = None
        Checkpoints(function.follower).forget(transaction)
        timers_of_function(self.database, function).drop(transaction)
        Ledger(self.database.store, function).end_deployment(transaction)
        Outbox(self.database.store, function).end_deployment(transaction)

    def _check_keyspaces(self, definition: Definition, *, bindings: bool) -> None:
        wiring, owner = definition.wiring, definition.identity
        keyspaces = [wiring.source, wiring.metadata, *(b.keyspace for b in wiring.buckets if bindings)]
        if owner.bucket != ANY:
            keyspaces.append(Keyspace(owner.bucket, owner.scope, ANY))
        catalog = self.database.catalog
        for keyspace in filter(None, keyspaces):
            if keyspace.bucket not in catalog.buckets:
                raise FunctionError(Refusal.ERR_BUCKET_MISSING, f"Bucket {keyspace.bucket} does not exist")
            scopes = catalog.buckets[keyspace.bucket].scopes
            if keyspace not in catalog.collections and (
                keyspace.collection != ANY or keyspace.scope not in (ANY, *scopes)
            ):
                raise FunctionError(Refusal.ERR_COLLECTION_MISSING, f"Keyspace {keyspace} does not exist")

    async def _finish_start(self, started: Function, result: Output | tuple[str, bytes]) -> None:
        def change(functions: Stored, transaction: Transaction) -> None:
            function = functions.get(str(started.definition.identity))
            if (
                function is None
                or (function.run, function.state) != (started.run, "deployed")
                or not function.start
            ):
                return
            if isinstance(result, Output):
                result.apply(transaction)
                function.start = function.previous = None
                _follow(function, self.sources(function), transaction)
            elif function.previous:
                # Its own OnDeploy has run before, and the failed one left nothing behind.
                function.definition, function.script = function.previous
                function.start = function.previous = None
                function.run = self.database.clock.reserve_cas()
                _follow(function, self.sources(function), transaction)
                error = f"The new version did not start, so the previous one runs on. {result[0]}"
                self._report(function, error, result[1], transaction)
            else:
                fallback: State = "undeployed" if function.start.reason == "Deploy" else "paused"
                function.start = None
                self._stop_with(functions, function, fallback, *result, transaction)

        await self.stored.update(change)

    def _stop_with(
        self,
        functions: Stored,
        function: Function,
        state: State,
        error: str,
        lines: bytes,
        transaction: Transaction,
    ) -> None:
        self._move(functions, function, state, transaction)
        self._report(function, error, lines, transaction)

    def _report(self, function: Function, error: str, lines: bytes, transaction: Transaction) -> None:
        clock = self.database.clock
        function.error = error
        lines += log_line(clock.now(), {"exception": error})
        room = function.definition.settings.app_log_max_size
        Records(function.uid).add(transaction, 0, {}, (clock.reserve_cas(), lines), room)

    async def _keep_reconciled(self) -> None:
        while True:
            self._outdated.clear()
            try:
                await self._reconcile()
            except StoreError as error:
                log.error("Starting and stopping functions is retrying after: %s", error)
                await asyncio.sleep(1)
            else:
                await self._outdated.wait()

    async def _reconcile(self) -> None:
        async with self._reconciling:
            await self._follow_catalog()
            wanted = {
                function.uid: function for function in self.stored.values() if function.state == "deployed"
            }
            instances = {
                function.instance for function in self.stored.values() if function.state != "undeployed"
            }
            outdated = [
                running
                for uid, running in self.running.items()
                if uid not in wanted
                or (wanted[uid].run, self.sources(wanted[uid])) != (running.function.run, running.sources)
            ]
            await asyncio.gather(
                *(
                    running.stop(STOP_GRACE_SECONDS if running.function.instance in instances else 0)
                    for running in outdated
                )
            )
            for running in outdated:
                del self.running[running.function.uid]
            for uid, function in wanted.items():
                if uid in self.running:
                    self.running[uid].update(function)
                else:
                    self.running[uid] = Deployment(
                        self.database,
                        self.queries,
                        function,
                        self.sources(function),
                        self.network,
                        self._finish_start,
                    )

    def _follow_new(self, collection: Collection, transaction: Transaction) -> None:
        for function in self.stored.values():
            if function.state != "undeployed" and covers(
                function.definition.wiring.source, collection.keyspace
            ):
                _follow(function, [collection.id], transaction)

    async def _follow_catalog(self) -> None:
        """Undeploy functions whose keyspaces are gone, and follow collections that are new to a source."""

        def change(functions: Stored, transaction: Transaction) -> None:
            for function in functions.values():
                if function.state != "undeployed":
                    try:
                        self._check_keyspaces(function.definition, bindings=False)
                        _follow(function, self.sources(function), transaction)
                    except FunctionError as error:
                        self._stop_with(functions, function, "undeployed", str(error), b"", transaction)

        version = self.database.catalog.buckets.version
        if self._followed_catalog != version and self.stored:
            await self.stored.update(change)
        self._followed_catalog = version


def _follow(
    function: Function, collections: Iterable[int], transaction: Transaction, *, from_now: bool = False
) -> None:
    Checkpoints(function.follower).begin(
        transaction, collections, from_now=from_now, every_change=function.needs_history
    )


def _find(functions: Stored | Registry[Function], identity: Identity) -> Function:
    if str(identity) not in functions:
        raise FunctionError(Refusal.ERR_APP_NOT_FOUND_TS, f"Function: {identity} not found")
    return functions[str(identity)]

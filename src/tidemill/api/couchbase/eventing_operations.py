"""The Eventing REST API: status, logs, timers, the outbox, dead letters, dry runs and the debugger."""

from functools import partial
from itertools import islice
from typing import Any, TypeVar, get_args

import msgspec
from aiohttp import web

from tidemill.api.streaming import Stream
from tidemill.api.web import integer, json_reply, principal, read_json
from tidemill.functions import monitor
from tidemill.functions.dead_letters import DeadLetters
from tidemill.functions.debugger import Debugger
from tidemill.functions.definition import ANY, Definition, Identity
from tidemill.functions.deployment import Deployment
from tidemill.functions.dry_run import Trial, dry_run
from tidemill.functions.effects import Incident
from tidemill.functions.errors import FunctionError, Refusal, invalid
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import Outbox
from tidemill.functions.presentation import letter_fields, send_fields, timer_fields
from tidemill.functions.records import LogSpan, Records
from tidemill.functions.service import Functions
from tidemill.functions.targets import query_targets
from tidemill.store import Claims, Reader

FUNCTION = "/api/v1/functions/{name}"
LETTERS = FUNCTION + "/dead-letters"

DEFAULT_LOG_BYTES = 40_960
MAX_LISTED = 1000

F = TypeVar("F")

_FOR_WATCHERS: set[object] = set()


def for_watchers(handler: F) -> F:
    """Mark a handler as open to the role `eventing_monitor`. It must show only the `watched` functions."""
    _FOR_WATCHERS.add(handler)
    return handler


def is_for_watchers(handler: object) -> bool:
    return getattr(handler, "__func__", handler) in _FOR_WATCHERS


def watched(request: web.Request, functions: Functions) -> list[Function]:
    caller = principal(request)
    return [it for it in functions.stored.values() if caller.may("watch", *it.definition.wiring.source)]


def identity_of(request: web.Request) -> Identity:
    query = request.query
    name = request.match_info.get("name") or query.get("name") or query.get("appName", "")
    return Identity(name, query.get("bucket") or ANY, query.get("scope") or ANY)


def acknowledge(info: str, **more: Any) -> web.Response:
    return json_reply({"code": 0, "info": info, **more})


class OperationsApi:
    def __init__(self, functions: Functions) -> None:
        self._functions, self._store = functions, functions.database.store

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/status", self.all_statuses),
            web.get("/api/v1/status/{name}", self.one_status),
            web.get("/api/v1/stats", self.all_stats),
            web.get("/api/v1/stats/{name}", self.one_stats),
            web.get("/resetStatsCounters", self.reset_stats),
            web.get("/getAppLog", self.log_text),
            web.get(FUNCTION + "/log", self.log_lines),
            web.get(FUNCTION + "/timers", self.timers),
            web.get(FUNCTION + "/outbox", self.outbox),
            web.get(LETTERS, self.list_letters),
            web.post(LETTERS + "/replay", self.replay),
            web.delete(LETTERS, self.discard),
            web.get(LETTERS + "/{id:[0-9a-f]+}", self.get_letter),
            web.post(LETTERS + "/{id}/replay", self.replay),
            web.delete(LETTERS + "/{id:[0-9a-f]+}", self.discard),
            web.post("/api/v1/try", self.try_function),
            web.route("*", "/startDebugger", self.start_debugger),
            web.route("*", "/getDebuggerUrl", self.debugger_url),
            web.route("*", "/stopDebugger", self.stop_debugger),
        ]

    @for_watchers
    async def all_statuses(self, request: web.Request) -> web.Response:
        return json_reply(
            {
                "apps": list(map(self._status, watched(request, self._functions))),
                "num_eventing_nodes": self._nodes,
            }
        )

    @for_watchers
    async def one_status(self, request: web.Request) -> web.Response:
        return json_reply({"app": self._status(self._function(request)), "num_eventing_nodes": self._nodes})

    @for_watchers
    async def all_stats(self, request: web.Request) -> web.Response:
        return json_reply([await self._stats(function) for function in watched(request, self._functions)])

    @for_watchers
    async def one_stats(self, request: web.Request) -> web.Response:
        return json_reply(await self._stats(self._function(request)))

    async def reset_stats(self, request: web.Request) -> web.Response:
        records = Records(self._function(request).uid)
        claims = Claims(names=list(map(records.claim, range(self._store.partitions))))
        await self._store.transact(claims, records.reset_counters)
        return acknowledge("Reset the counters")

    @for_watchers
    async def log_text(self, request: web.Request) -> web.StreamResponse:
        """Newest first."""
        records, span = await self._log_span(request)
        stream = Stream(request, "text/plain; charset=utf-8")
        while span.last > span.after:
            text, span = await self._store.read(partial(records.log_part, span, newest=True))
            await stream.write(b"".join(line + b"\n" for line in reversed(text.split(b"\n")[:-1])))
        return await stream.finish()

    @for_watchers
    async def log_lines(self, request: web.Request) -> web.StreamResponse:
        records, span = await self._log_span(request)
        stream = Stream(request)
        await stream.write(b'{"lines":[')
        while span.after < span.last:
            text, span = await self._store.read(partial(records.log_part, span, newest=False))
            await stream.write_elements(line.decode() for line in text.split(b"\n")[:-1])
        return await stream.finish(b'],"cursor":"%d"}' % span.last)

    async def timers(self, request: web.Request) -> web.StreamResponse:
        limit = integer(request.query, "limit", 100, 0, MAX_LISTED)
        function, stream = self._function(request), Stream(request)
        await stream.write(b'{"total":%d,"timers":[' % await monitor.count_timers(self._functions, function))
        async for timers in monitor.pending_timers(self._functions, function, limit):
            await stream.write_elements(map(timer_fields, timers))
        return await stream.finish(b"]}")

    async def outbox(self, request: web.Request) -> web.Response:
        outbox = Outbox(self._store, self._function(request))
        limit = integer(request.query, "limit", 100, 0, MAX_LISTED)
        try:
            after = bytes.fromhex(request.query.get("after", ""))
        except ValueError:
            raise invalid("`after` must be the id of a send") from None

        def read(reader: Reader) -> dict[str, Any]:
            sends = [send_fields(*each) for each in islice(outbox.waiting(reader, after), limit)]
            return {"total": outbox.size(reader), "lag_seconds": outbox.lag(reader), "sends": sends}

        return json_reply(await self._store.read(read))

    async def list_letters(self, request: web.Request) -> web.Response:
        letters, after = self._letters(request), request.query.get("after", "")
        limit, listed = integer(request.query, "limit", 100, 0, MAX_LISTED), list[dict[str, Any]]()
        while len(listed) < limit and (page := await letters.page(after, limit - len(listed))):
            listed += [letter_fields(letter, overtaken, whole=False) for letter, overtaken in page]
            after = listed[-1]["id"]
        return json_reply({"total": await letters.count(), "dead_letters": listed})

    async def get_letter(self, request: web.Request) -> web.Response:
        letter, overtaken = await self._letters(request).get(request.match_info["id"])
        return json_reply(letter_fields(letter, overtaken, whole=True))

    async def replay(self, request: web.Request) -> web.Response:
        count = await self._letters(request).replay(request.match_info.get("id"))
        return acknowledge(f"Queued {count} for replay", count=count)

    async def discard(self, request: web.Request) -> web.Response:
        count = await self._letters(request).discard(request.match_info.get("id"))
        return acknowledge(f"Discarded {count}", count=count)

    async def try_function(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        if not isinstance(body, dict):
            raise invalid("A dry run takes a JSON object with the definition in `function`")
        definition = Definition.parse(body.pop("function", None))
        try:
            trial = msgspec.convert(body, Trial)
        except msgspec.ValidationError as error:
            raise invalid(f"The dry run is not valid: {error}") from None
        return json_reply(await dry_run(self._functions, definition, trial))

    async def start_debugger(self, request: web.Request) -> web.Response:
        running = self._debuggable(request)
        await running.stop_debugger()
        running.debugger = debugger = await Debugger.start()
        where = " on this node" if self._nodes > 1 else ""
        return acknowledge(
            f"The next invocation{where} waits for DevTools",
            url=debugger.devtools_url,
            websocket=debugger.address,
        )

    async def debugger_url(self, request: web.Request) -> web.Response:
        debugger = self._debuggable(request).debugger
        return web.Response(text=debugger.devtools_url if debugger and debugger.active else "")

    async def stop_debugger(self, request: web.Request) -> web.Response:
        if running := self._functions.running.get(self._function(request).uid):
            await running.stop_debugger()
        return acknowledge("Stopped the debugger")

    @property
    def _nodes(self) -> int:
        return self._store.leases.nodes

    def _function(self, request: web.Request) -> Function:
        function = self._functions.get(identity_of(request))
        principal(request).require("watch", *function.definition.wiring.source)
        return function

    def _letters(self, request: web.Request) -> DeadLetters:
        return DeadLetters(self._functions, self._function(request))

    def _debuggable(self, request: web.Request) -> Deployment:
        if not self._functions.config.enable_debugger:
            raise FunctionError(
                Refusal.ERR_DEBUGGER_DISABLED, "The debugger is off: set enable_debugger in /api/v1/config"
            )
        function = self._function(request)
        if function.uid not in self._functions.running:
            raise FunctionError(
                Refusal.ERR_APP_NOT_DEPLOYED, f"Function: {function.definition.identity} is not deployed"
            )
        return self._functions.running[function.uid]

    async def _log_span(self, request: web.Request) -> tuple[Records, LogSpan]:
        records = Records(self._function(request).uid)
        if "after" in request.query:
            after = integer(request.query, "after", 0, 0, 2**63)
            return records, await self._store.read(partial(records.log_since, after))
        size = integer(request.query, "size", DEFAULT_LOG_BYTES, 0, 2**63)
        return records, await self._store.read(partial(records.log_tail, size))

    def _status(self, function: Function) -> dict[str, Any]:
        identity, status = function.definition.identity, monitor.status(self._functions, function)
        problem = monitor.problem(self._functions, function)
        return {
            "name": identity.name,
            "composite_status": status,
            "function_scope": {"bucket": identity.bucket, "scope": identity.scope},
            **function.flags,
            "num_deployed_nodes": self._nodes if status == "deployed" else 0,
            "num_bootstrapping_nodes": self._nodes if status == "deploying" else 0,
            "redeploy_required": False,
            "source": function.definition.wiring.source._asdict(),
            "query_targets": [keyspace._asdict() for keyspace in query_targets(function.script)],
            "debugging": monitor.is_debugged(self._functions, function),
            **({"error": problem} if problem else {}),
        }

    async def _stats(self, function: Function) -> dict[str, Any]:
        found, identity = await monitor.statistics(self._functions, function), function.definition.identity
        counts = found.counters
        handlers = ("on_update", "on_delete", "timer_callback")
        outcomes = [f"{handler}_{outcome}" for handler in handlers for outcome in ("success", "failure")]
        updates, deletes, timers = (
            counts[f"{name}_success"] + counts[f"{name}_failure"] for name in handlers
        )
        others = (
            "timer_create_counter",
            "timer_create_failure",
            "timer_cancel_counter",
            "documents_written",
            "write_backs_dropped",
            "sends_accepted",
        )
        failures = (
            *get_args(Incident),
            "timeout_count",
            "retries_scheduled",
            "retries_superseded",
            "send_attempts_failed",
            "sends_given_up",
        )
        return {
            "function_name": identity.name,
            "function_scope": {"bucket": identity.bucket, "scope": identity.scope},
            "function_id": function.uid % 2**32,
            "dcp_feed_boundary": function.definition.settings.dcp_stream_boundary,
            "events_remaining": {
                "dcp_backlog": found.backlog,
                "timers": found.timers,
                "retries": found.retries,
                "sends": found.sends,
            },
            "history": {"held_versions": found.held_versions, "held_bytes": found.held_bytes},
            "execution_stats": {
                **{name: counts[name] for name in (*outcomes, *others)},
                "dcp_mutation_msg_counter": updates,
                "dcp_delete_msg_counter": deletes,
                "timer_msg_counter": timers,
                "timer_lateness_ms": round(found.timer_lateness * 1000),
                "send_lag_seconds": found.send_lag,
            },
            "failure_stats": {
                "dead_letters": found.dead_letters,
                **{name: counts[name] for name in failures},
            },
            "event_processing_stats": {
                "dcp_mutation_sent_to_worker": updates,
                "dcp_deletion_sent_to_worker": deletes,
                "dcp_mutation_suppressed_counter": counts["suppressed"],
                "dcp_deletion_suppressed_counter": counts["deletions_suppressed"],
            },
        }

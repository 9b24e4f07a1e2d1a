"""Routes for pipelines, stored scripts, enrich policies and the analysis of files."""

import asyncio
from dataclasses import replace

import msgspec
from aiohttp import web

from tidemill.api.elastic.protocol import ACKNOWLEDGED, ID, INDEX, Call, Reply, routes
from tidemill.api.elastic.search_replies import ReplyWriter
from tidemill.api.elastic.tasks import Tasks
from tidemill.api.revisions import precondition, tell_revision
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.enrich.policy import Policy
from tidemill.search.ingest.protocol import Simulate, SimulateIngest
from tidemill.search.service import Ingest
from tidemill.search.wildcards import matching
from tidemill.values.json import Json

_PIPELINES, _POLICIES = "/_ingest/pipeline", "/_enrich/policy"
_EXECUTE_ACTION = "policy_execution"


class PipelineRoutes:
    def __init__(self, ingest: Ingest, tasks: Tasks) -> None:
        self._ingest, self._tasks = ingest, tasks
        self._definitions, self._policies = ingest.definitions, ingest.policies

    def routes(self) -> list[web.RouteDef]:
        simulate_paths = [f"{_PIPELINES}/_simulate", f"{_PIPELINES}{ID}/_simulate"]
        return [
            *routes("GET POST", simulate_paths, self.simulate, "verbose", manage=True),
            *routes(
                "GET POST",
                ["/_ingest/_simulate", f"/_ingest{INDEX}/_simulate"],
                self.simulate_ingest,
                "pipeline",
                manage=True,
            ),
            *routes("PUT", _PIPELINES + ID, self.put_pipeline, "if_version", manage=True),
            *routes("GET", [_PIPELINES, _PIPELINES + ID], self.get_pipelines, "summary", manage=True),
            *routes("DELETE", _PIPELINES + ID, self.delete_pipelines, manage=True),
            *routes("GET", "/_ingest/processor/grok", self.grok_patterns, "s ecs_compatibility"),
            *routes("PUT POST", f"/_scripts{ID}", self.put_script, manage=True),
            *routes("GET", f"/_scripts{ID}", self.get_script, manage=True),
            *routes("DELETE", f"/_scripts{ID}", self.delete_script, manage=True),
            *routes("PUT", _POLICIES + ID, self.put_policy, "replace", manage=True),
            *routes("GET", [_POLICIES, _POLICIES + ID], self.get_policies, manage=True),
            *routes("DELETE", _POLICIES + ID, self.delete_policy, manage=True),
            *routes(
                "PUT POST", f"{_POLICIES}{ID}/_execute", self.execute, "wait_for_completion", manage=True
            ),
            *routes("GET", "/_enrich/_stats", self.enrich_stats, manage=True),
            *routes("GET", "/_enrich/_status", self.policy_statuses, manage=True),
            *routes("POST", "/_text_structure/find_structure", self.find_structure, None),
        ]

    async def simulate(self, call: Call) -> web.StreamResponse:
        job = Simulate(await call.json(), call.path.get("id"), call.flag("verbose"))
        return await self._send_outcomes(call, job)

    async def simulate_ingest(self, call: Call) -> web.StreamResponse:
        job = SimulateIngest(await call.json(), call.path.get("index"), call.query.get("pipeline"))
        return await self._send_outcomes(call, job)

    async def _send_outcomes(self, call: Call, job: Simulate | SimulateIngest) -> web.StreamResponse:
        writer, done = ReplyWriter(call, "docs"), 0
        outcomes = await self._ingest.pool.run(job)  # which checks the whole request
        while True:
            for outcome in outcomes:
                await writer.write(msgspec.Raw(outcome))
            done += len(outcomes)
            if not (following := job.request["docs"][done : done + 2 * len(outcomes)]):
                return await writer.finish()
            outcomes = await self._ingest.pool.run(replace(job, request=job.request | {"docs": following}))

    async def put_pipeline(self, call: Call) -> Json:
        stored = await self._definitions.put_pipeline(
            call.path["id"], await call.json(), call.number("if_version"), precondition(call.request)
        )
        tell_revision(call.request, stored)
        return ACKNOWLEDGED

    async def get_pipelines(self, call: Call) -> Reply:
        stored, summary = self._definitions.pipelines, call.flag("summary")
        names = matching(stored, call.path.get("id", "*"))
        if names == [call.path.get("id")]:
            tell_revision(call.request, stored[names[0]].definition)
        return Reply(
            200 if names else 404, {name: {} if summary else stored[name].definition for name in names}
        )

    async def delete_pipelines(self, call: Call) -> Json:
        await self._definitions.remove_pipelines(call.path["id"], precondition(call.request))
        return ACKNOWLEDGED

    async def grok_patterns(self, call: Call) -> Json:
        from tidemill.pipelines.grok import builtin_patterns

        return {
            "patterns": dict(sorted(builtin_patterns(call.query.get("ecs_compatibility") == "v1").items()))
        }

    async def put_script(self, call: Call) -> Json:
        await self._definitions.put_script(call.path["id"], await call.json())
        return ACKNOWLEDGED

    async def get_script(self, call: Call) -> Reply:
        name = call.path["id"]
        if (source := self._definitions.scripts.get(name)) is None:
            return Reply(404, {"_id": name, "found": False})
        return Reply(200, {"_id": name, "found": True, "script": {"lang": "painless", "source": source}})

    async def delete_script(self, call: Call) -> Json:
        await self._definitions.remove_script(call.path["id"])
        return ACKNOWLEDGED

    async def put_policy(self, call: Call) -> Json:
        policy, expected = Policy.parse(await call.json()), precondition(call.request)
        await self._policies.put(call.path["id"], policy, replace=call.flag("replace"), expected=expected)
        tell_revision(call.request, policy)
        return ACKNOWLEDGED

    async def get_policies(self, call: Call) -> Json:
        records = self._policies.records
        names = matching(records, call.path.get("id", "*"))
        if names == [call.path.get("id")]:
            tell_revision(call.request, records[names[0]].policy)
        return {"policies": [{"config": records[name].policy.to_json(name)} for name in names]}

    async def delete_policy(self, call: Call) -> Json:
        await self._policies.remove(call.path["id"], precondition(call.request))
        return ACKNOWLEDGED

    async def execute(self, call: Call) -> Json:
        name = call.path["id"]
        self._policies.get(name)
        self._policies.check_idle(name)

        async def run() -> Reply:
            await self._policies.execute(name)
            return Reply(200, {"status": {"phase": "COMPLETE"}})

        return await self._tasks.run(call, _EXECUTE_ACTION, name, run())

    async def policy_statuses(self, call: Call) -> Json:
        records = list(self._policies.records.items())
        return {"policies": [await self._policies.status(name, record) for name, record in records]}

    async def enrich_stats(self, call: Call) -> Json:
        cache, reads, node = self._ingest.pool.cache_figures, self._ingest.reference_reads, self._tasks.node
        running = {task.description: task.info() for task in self._tasks.running(_EXECUTE_ACTION)}
        coordinator = {"queue_size": 0, "remote_requests_current": 0, "remote_requests_total": reads}
        counts = {
            "count": cache.count,
            "hits": cache.hits,
            "misses": cache.misses,
            "evictions": cache.evictions,
        }
        untimed = {"hits_time_in_millis": 0, "misses_time_in_millis": 0}
        return {
            "executing_policies": [{"name": name, "task": task} for name, task in running.items()],
            "coordinator_stats": [{"node_id": node, **coordinator, "executed_searches_total": cache.misses}],
            "cache_stats": [{"node_id": node, **counts, **untimed, "size_in_bytes": cache.size}],
        }

    async def find_structure(self, call: Call) -> Json:
        from tidemill.importing import STRUCTURE_PARAMETERS, FileError, find_structure

        call.check_parameters(STRUCTURE_PARAMETERS)
        parameters = {name: value for name, value in call.query.items() if name in STRUCTURE_PARAMETERS}
        try:
            return await asyncio.to_thread(find_structure, await call.body(), parameters)
        except FileError as error:
            raise IllegalArgumentError(str(error)) from None

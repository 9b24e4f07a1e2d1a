"""Routes for data streams, rollover and lifecycle policies."""

from aiohttp import web
from msgspec.structs import replace

from tidemill.api.elastic.indices import chosen_indices, wants_hidden
from tidemill.api.elastic.protocol import ACKNOWLEDGED, INDEX, NAME, Call, routes
from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.date_printer import date_printer
from tidemill.search.indices import settings, sizes
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.directory import Index
from tidemill.search.indices.templates import TIMESTAMP, Shape, parse_lifecycle
from tidemill.search.lifecycle import rollover
from tidemill.search.lifecycle.keeper import age_counts_from
from tidemill.search.lifecycle.policies import is_managed_by_policy
from tidemill.search.refusals import already_exists, members, no_index
from tidemill.search.service import Ingest
from tidemill.search.wildcards import matching
from tidemill.values.json import Json
from tidemill.values.time import UTC

_STREAM, _POLICIES = f"/_data_stream{INDEX}", "/_ilm/policy"


class StreamRoutes:
    def __init__(self, ingest: Ingest) -> None:
        self._directory, self._policies, self._keeper = ingest.directory, ingest.lifecycles, ingest.keeper
        self._store, self._now = ingest.store, ingest.store.clock.now

    def routes(self) -> list[web.RouteDef]:
        reading, lifecycle = "expand_wildcards include_defaults verbose", f"{_STREAM}/_lifecycle"
        rolling = [f"{INDEX}/_rollover", f"{INDEX}/_rollover{NAME}"]
        return [
            *routes("PUT", _STREAM, self.create, manage=True),
            *routes("GET HEAD", ["/_data_stream", _STREAM], self.get, reading),
            *routes("DELETE", _STREAM, self.delete, "expand_wildcards", manage=True),
            *routes("GET", lifecycle, self.get_lifecycle, reading),
            *routes("PUT DELETE", lifecycle, self.set_lifecycle, "expand_wildcards", manage=True),
            *routes("POST", rolling, self.roll_over, "dry_run", manage=True),
            *routes("PUT", _POLICIES + NAME, self.put_policy, manage=True),
            *routes("GET HEAD", [_POLICIES, _POLICIES + NAME], self.get_policies, manage=True),
            *routes("DELETE", _POLICIES + NAME, self.delete_policy, manage=True),
            *routes("GET", "/_ilm/status", self.status),
            *routes("GET", f"{INDEX}/_ilm/explain", self.explain, "only_managed only_errors"),
            *routes("POST", f"{INDEX}/_ilm/remove", self.remove_policy, manage=True),
        ]

    def _streams(self, call: Call) -> list[Index]:
        patterns = call.index_patterns()
        found = self._directory.expand(
            patterns, call.principal, hidden=wants_hidden(call), through_aliases=False
        )
        streams = {index.name: index for index in found if index.shape.is_stream}
        for name in patterns:
            if "*" not in name and not name.startswith(("-", "_")) and name not in streams:
                raise no_index(name)
        return list(streams.values())

    async def create(self, call: Call) -> Json:
        await self._directory.create_stream(call.path["index"])
        return ACKNOWLEDGED

    async def get(self, call: Call) -> Json:
        return {"data_streams": [self._described(stream) for stream in self._streams(call)]}

    def _described(self, stream: Index) -> Json:
        shape = stream.shape
        manager = "Data stream lifecycle" if shape.lifecycle and shape.lifecycle["enabled"] else "Unmanaged"
        manager = "Index Lifecycle Management" if is_managed_by_policy(shape) else manager
        managed: dict[str, Json] = {"prefer_ilm": shape.settings.get(settings.PREFER_POLICY) != "false"}
        if policy := shape.settings.get(settings.POLICY):
            managed["ilm_policy"] = policy
        backing = {"index_name": stream.name, "index_uuid": str(stream.collection.uid), "managed_by": manager}
        return {
            "name": stream.name,
            "timestamp_field": {"name": TIMESTAMP},
            "indices": [backing | managed],
            "generation": shape.generation,
            "status": "GREEN",
            "template": self._directory.templates.name_for(stream.name) or "",
            **({"lifecycle": shape.lifecycle} if shape.lifecycle else {}),
            **managed,
            "next_generation_managed_by": manager,
            "hidden": shape.settings.get(settings.HIDDEN) == "true",
            **dict.fromkeys(("system", "allow_custom_routing", "replicated", "rollover_on_write"), False),
        }

    async def delete(self, call: Call) -> Json:
        if any("*" in pattern or pattern == "_all" for pattern in call.index_patterns()):
            raise IllegalArgumentError("Wildcard expressions or all data streams are not allowed")
        for stream in self._streams(call):
            await self._directory.drop(stream)
        return ACKNOWLEDGED

    async def get_lifecycle(self, call: Call) -> Json:
        return {
            "data_streams": [
                {"name": stream.name}
                | ({"lifecycle": stream.shape.lifecycle} if stream.shape.lifecycle else {})
                for stream in self._streams(call)
            ]
        }

    async def set_lifecycle(self, call: Call) -> Json:
        lifecycle = parse_lifecycle(await call.json(required=False)) if call.request.method == "PUT" else None
        for stream in self._streams(call):
            await self._directory.edit(stream, lambda shape: replace(shape, lifecycle=lifecycle))
        return ACKNOWLEDGED

    async def roll_over(self, call: Call) -> Json:
        directory, name, now = self._directory, call.path["index"], self._now()
        body = await call.json(required=False)
        shape = Shape.parse(body, "conditions")
        conditions = rollover.Conditions.parse(body.get("conditions", {}))
        old = directory.get(directory.write_name(name))
        if old.shape.is_stream and (shape != Shape() or "name" in call.path):
            raise IllegalArgumentError(
                "a data stream's rollover takes no name, aliases, mappings or settings"
            )
        if not old.shape.is_stream and not directory.is_alias(name):
            raise IllegalArgumentError(f"rollover target [{name}] is neither an alias nor a data stream")
        new = old.name if old.shape.is_stream else call.path.get("name") or rollover.next_name(old)
        new_name = resolve_index_name(new)
        if not old.shape.is_stream and directory.find(new_name):
            raise already_exists(f"index [{new_name}]")
        size = await self._store.read(lambda reader: sizes.measure(reader, old.collection.id, now))
        rolls = conditions.are_met(old, size, now) and not call.flag("dry_run")
        if rolls and old.shape.is_stream:
            await rollover.start_generation(directory, old, size, now)
        elif rolls:
            await rollover.move_alias(directory, name, old, await directory.create(new, shape), now)
        results = conditions.each(old, size, now)
        return {
            **dict.fromkeys(("acknowledged", "shards_acknowledged", "rolled_over"), rolls),
            "old_index": old.name,
            "new_index": new_name,
            "dry_run": call.flag("dry_run"),
            "lazy": False,
            "conditions": {f"[{each}: {body['conditions'][each]}]": met for each, met in results.items()},
        }

    async def put_policy(self, call: Call) -> Json:
        definition = members(await call.json(), "lifecycle policy", ["policy"]).get("policy")
        await self._policies.put(call.path["name"], definition, self._now())
        return ACKNOWLEDGED

    async def get_policies(self, call: Call) -> Json:
        expression = call.path.get("name", "*")
        names = matching(self._policies.stored, expression) if "*" in expression else expression.split(",")
        return {name: self._policy_json(name) for name in names}

    def _policy_json(self, name: str) -> Json:
        policy, templates = self._policies.get(name), self._directory.templates.registries["index_template"]
        users = [
            i for i in self._directory.with_lifecycles() if i.shape.settings.get(settings.POLICY) == name
        ]
        return {
            "version": policy.version,
            "modified_date": date_printer("ISO8601")(int(policy.modified), 0, UTC),
            "policy": policy.definition,
            "in_use_by": {
                "indices": [index.name for index in users],
                "data_streams": [index.name for index in users if index.shape.is_stream],
                "composable_templates": [
                    title
                    for title, each in templates.items()
                    if each.shape.settings.get(settings.POLICY) == name
                ],
            },
        }

    async def delete_policy(self, call: Call) -> Json:
        await self._policies.remove(call.path["name"])
        return ACKNOWLEDGED

    async def status(self, call: Call) -> Json:
        return {"operation_mode": "RUNNING"}

    async def explain(self, call: Call) -> Json:
        found = {index.name: self._explained(index) for index in chosen_indices(self._directory, call)}
        needed = (
            "step_info" if call.flag("only_errors") else "policy" if call.flag("only_managed") else "index"
        )
        return {"indices": {name: each for name, each in found.items() if needed in each}}

    def _explained(self, index: Index) -> Json:
        if not is_managed_by_policy(index.shape):
            return {"index": index.name, "managed": False}
        policy, failure = index.shape.settings[settings.POLICY], self._keeper.failures.get(index.name)
        if policy not in self._policies.stored:
            failure = f"policy [{policy}] does not exist"
        began = age_counts_from(index, self._now())
        has_ended = index.shape.rolled_over and not index.shape.is_stream
        waits = self._policies.rules_for(index.shape).rollover and not has_ended
        return {
            "index": index.name,
            "managed": True,
            "policy": policy,
            "lifecycle_date_millis": int(began * 1000),
            "age": f"{int(self._now() - began)}s",
            "phase": "hot",
            "action": "rollover" if waits else "complete",
            "step": "ERROR" if failure else "check-rollover-ready" if waits else "complete",
            **({"step_info": {"type": IllegalArgumentError.type, "reason": failure}} if failure else {}),
        }

    async def remove_policy(self, call: Call) -> Json:
        for index in chosen_indices(self._directory, call):
            await self._directory.change_settings(
                index, dict.fromkeys((settings.POLICY, settings.ROLLOVER_ALIAS))
            )
        return {"has_failures": False, "failed_indexes": []}

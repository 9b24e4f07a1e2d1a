"""Ingest pipelines, and the stored scripts and enrich policies that they use."""

from collections.abc import Iterable

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.http import collection_path, path_segment
from tidemill.client.projects.kind import Files, Kind, Reference, objects_in, parsed
from tidemill.client.projects.kinds.search import ELASTIC, keyspace_of
from tidemill.client.projects.project import Project
from tidemill.pipelines import EnrichLookup, Environment, compile_pipeline
from tidemill.search.enrich.policy import Policy
from tidemill.search.indices.names import broken_rule
from tidemill.values.json import Json


class _AnyServer(Environment):
    """Has every policy and script. Whether they will really be there is a matter of `needs`."""

    def stored_script(self, name: str) -> str | None:
        return "return true"

    def enrich_lookup(self, policy: str, max_matches: int, shape_relation: str) -> EnrichLookup:
        return lambda key: []


class Pipelines(Kind):
    section, noun = "pipelines", "pipeline"

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        definition = project.inlined(entry)
        compile_pipeline(definition, _AnyServer(), name)
        return definition

    def stored(self) -> dict[str, Json]:
        return self.client.find(f"{ELASTIC}/_ingest/pipeline") or {}

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        for part in objects_in(definition):
            match part:
                case {"enrich": {"policy_name": str(policy)}}:
                    yield Policies.section, policy
                case {"script": {"id": str(script)}} | {"if": {"id": str(script)}}:
                    yield Scripts.section, script

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self.client.call("PUT", f"{ELASTIC}/_ingest/pipeline/{path_segment(name)}", json=wanted)

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", f"{ELASTIC}/_ingest/pipeline/{path_segment(name)}")


class _Script(msgspec.Struct, forbid_unknown_fields=True):
    source: Json


class Scripts(Kind):
    section, noun = "scripts", "stored script"

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        source = parsed(project.inlined(parsed(entry, _Script).source), str)
        compile_pipeline({"processors": [{"script": source}]}, Environment(), name)
        return {"source": source}

    def stored(self) -> dict[str, Json]:
        scripts = self.client.call("GET", "/tidemill/stored-scripts")
        return {name: {"source": source} for name, source in scripts.items()}

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        body = {"script": {"lang": "painless", **wanted}}
        self.client.call("PUT", f"{ELASTIC}/_scripts/{path_segment(name)}", json=body)

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", f"{ELASTIC}/_scripts/{path_segment(name)}")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return {"source": files.add(self.section, name, "painless", definition["source"])}


class Policies(Kind):
    section, noun = "policies", "enrich policy"

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        if rule := broken_rule(name):
            raise ClientError(f"Its name {rule}")
        return Policy.parse(project.inlined(entry)).to_json(name)

    def stored(self) -> dict[str, Json]:
        listed = [each["config"] for each in self.client.call("GET", f"{ELASTIC}/_enrich/policy")["policies"]]
        return {options["name"]: config for config in listed for options in config.values()}

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        policy = Policy.parse(definition)
        for index in policy.indices:
            if "*" not in index:
                keyspace = keyspace_of(index, self.client.buckets())
                yield "collections", str(keyspace)
                if not policy.live and self.client.find(collection_path(keyspace)) is None:
                    yield "mappings", str(keyspace)  # as it has no documents that could show the match field

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        path = f"{ELASTIC}/_enrich/policy/{path_segment(name)}"
        if wanted != current:
            self.client.call("PUT", path, params={"replace": "true"}, json=wanted)
        # Storing one executes it if it is live, or if it replaces one that was executed.
        if wanted == current or (current is None and not Policy.parse(wanted).live):
            self.client.call("POST", f"{path}/_execute")

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", f"{ELASTIC}/_enrich/policy/{path_segment(name)}")

"""Templates, and what the Elasticsearch API knows of a collection: its mappings and its pipelines."""

from collections.abc import Iterable
from typing import ClassVar

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.http import Client, path_segment
from tidemill.client.projects.kind import Files, Kind, Reference, parsed
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import DEFAULT, Keyspace
from tidemill.painless.errors import ElasticError
from tidemill.search.indices import mappings
from tidemill.search.indices.settings import NO_PIPELINE
from tidemill.search.indices.templates import Kind as TemplateKind
from tidemill.search.indices.templates import Template, check_name, check_priority, compete, parse_template
from tidemill.search.refusals import texts
from tidemill.values.json import Json

ELASTIC = "/_p/elastic"


class _Templates(Kind):
    route: ClassVar[TemplateKind]

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        check_name(name)
        definition = project.inlined(entry)
        parse_template(self.route, definition)
        return definition

    def stored(self) -> dict[str, Json]:
        listed = self.client.find(f"{ELASTIC}/_{self.route}") or {}
        return {each["name"]: each[self.route] for each in listed.get(self.section, [])}

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        return self._normalized(wanted), self._normalized(current)

    def _normalized(self, definition: Json) -> Json:
        template = parse_template(self.route, definition)
        shape: dict[str, Json] = msgspec.to_builtins(template.shape)
        return template.body | shape

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        body = parse_template(self.route, definition).body
        optional = texts(body.get("ignore_missing_component_templates", []), "component templates")
        return [
            (ComponentTemplates.section, part) for part in body.get("composed_of", []) if part not in optional
        ]

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self.client.call("PUT", f"{ELASTIC}/_{self.route}/{path_segment(name)}", json=wanted)

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", f"{ELASTIC}/_{self.route}/{path_segment(name)}")


class ComponentTemplates(_Templates):
    section, noun, route = "component_templates", "component template", "component_template"


class IndexTemplates(_Templates):
    section, noun, route, removed_first = "index_templates", "index template", "index_template", True

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        after = self._parsed({n: it for n, it in self.stored().items() if n not in removed} | changed)
        for name in changed:
            try:
                check_priority(name, after[name], after)
            except ElasticError as error:
                yield name, str(error)

    def prepare(self, changed: dict[str, Json]) -> None:
        """One whose priority another is to have, as in a swap, first moves up to the next that is free."""
        stored, wanted = self.stored(), self._parsed(changed)
        present = self._parsed(stored)

        def clashes(name: str, *among: dict[str, Template]) -> bool:
            return any(compete(present[name], it) for each in among for n, it in each.items() if n != name)

        for name in changed:
            if name in present and clashes(name, wanted):
                body = present[name].body
                while clashes(name, wanted, present):
                    body["priority"] = body.get("priority", 0) + 1
                self.put(name, stored[name] | {"priority": body["priority"]}, stored[name])

    def _parsed(self, definitions: dict[str, Json]) -> dict[str, Template]:
        return {name: parse_template(self.route, definition) for name, definition in definitions.items()}


class _OfIndex(Kind):
    """Named by its collection, which to the Elasticsearch API is an index."""

    goes_with_collection = True

    def named(self, key: str) -> str:
        return str(Keyspace.parse(key))

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        return [("collections", name)]

    def worth_pulling(self) -> dict[str, Json]:
        return without_data_streams(self.client, self.stored())

    def _indices(self) -> dict[str, Json]:
        buckets = self.client.buckets()
        listed = self.client.call("GET", f"{ELASTIC}/_all", params={"flat_settings": "true"})
        return {str(keyspace_of(name, buckets)): index for name, index in listed.items()}

    def _put(self, name: str, part: str, body: Json) -> None:
        keyspace = Keyspace.parse(name)
        index = keyspace.bucket if keyspace[1:] == (DEFAULT, DEFAULT) else ".".join(keyspace)
        self.client.call("PUT", f"{ELASTIC}/{path_segment(index)}/{part}", json=body)


class Mappings(_OfIndex):
    """Fields are only ever added to a mapping, also by documents."""

    section, noun, only_added_to = "mappings", "mapping", True

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        return mappings.normalized(project.inlined(entry))

    def stored(self) -> dict[str, Json]:
        return {
            name: mappings.normalized(it["mappings"])
            for name, it in self._indices().items()
            if it["mappings"]
        }

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        return mappings.merged(current, wanted), current

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self._put(name, "_mapping", wanted)

    def remove(self, name: str, current: Json) -> None:
        """The project lets go of it, which is all that can be done."""

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        return None if wanted else "its fields stay mapped for as long as the collection exists"


class _Attached(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    default: str | None = None
    final: str | None = None


class CollectionPipelines(_OfIndex):
    section, noun = "collection_pipelines", "pipelines of"

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        if not (attached := msgspec.to_builtins(parsed(entry, _Attached))):
            raise ClientError("Name a `default` or a `final` pipeline")
        return attached

    def stored(self) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for name, index in self._indices().items():
            for which in _Attached.__struct_fields__:
                if pipeline := index["settings"].get(f"index.{which}_pipeline"):
                    found.setdefault(name, {})[which] = pipeline
        return found

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        pipelines = [("pipelines", pipeline) for pipeline in definition.values() if pipeline != NO_PIPELINE]
        return [*super().needs(name, definition), *pipelines]

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self._put(
            name,
            "_settings",
            {f"{which}_pipeline": wanted.get(which) for which in _Attached.__struct_fields__},
        )

    def remove(self, name: str, current: Json) -> None:
        self.put(name, {}, current)

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return definition


def without_data_streams(client: Client, by_collection: dict[str, Json]) -> dict[str, Json]:
    """Templates make those. One that was declared as a collection would be an ordinary index."""
    streams = {
        str(Keyspace(each["name"])) for each in client.call("GET", f"{ELASTIC}/_data_stream")["data_streams"]
    }
    return {name: definition for name, definition in by_collection.items() if name not in streams}


def keyspace_of(index: str, buckets: Iterable[str]) -> Keyspace:
    """An index is a bucket's default collection, or else a collection by its full name."""
    parts = index.rsplit(".", 2)
    return Keyspace(index) if index in buckets or len(parts) < 3 else Keyspace(*parts)

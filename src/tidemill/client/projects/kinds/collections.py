"""Collections. Their buckets and scopes are made as needed, and never dropped."""

from typing import Annotated

import msgspec

from tidemill.client.http import BUCKETS, collection_path, path_segment
from tidemill.client.materialized import VIEWS
from tidemill.client.projects.kind import Files, Kind, parsed
from tidemill.client.projects.kinds.search import without_data_streams
from tidemill.client.projects.project import Project
from tidemill.documents.catalog import MAX_TTL_SECONDS, check_name
from tidemill.documents.keyspace import DEFAULT, Keyspace
from tidemill.values.json import Json


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    max_ttl: Annotated[int, msgspec.Meta(ge=-1, le=MAX_TTL_SECONDS)] = 0


class Collections(Kind):
    section, noun, holds_documents = "collections", "collection", True

    def named(self, key: str) -> str:
        return str(Keyspace.parse(key))

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        for level, part in zip(("Bucket", "Scope", "Collection"), Keyspace.parse(name), strict=True):
            if part != DEFAULT:
                check_name(level, part)
        return msgspec.to_builtins(parsed(entry, _Entry))

    def stored(self) -> dict[str, Json]:
        return {
            str(Keyspace(bucket, scope["name"], collection["name"])): {"max_ttl": collection["maxTTL"]}
            for bucket in self.client.buckets()
            for scope in self.client.call("GET", f"{BUCKETS}/{path_segment(bucket)}/scopes")["scopes"]
            for collection in scope["collections"]
        }

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self.client.ensure(name)
        if wanted != (current or {"max_ttl": 0}):
            self.client.call("PATCH", collection_path(name), data={"maxTTL": wanted["max_ttl"]})

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", collection_path(name))

    def worth_pulling(self) -> dict[str, Json]:
        views = {view["name"] for view in self.client.call("GET", VIEWS)["views"]}
        return without_data_streams(self.client, {n: it for n, it in self.stored().items() if n not in views})

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return definition if definition["max_ttl"] else {}

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        return None if wanted else "its documents are deleted"

"""Map/reduce views, by design document."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from tidemill.client.http import path_segment
from tidemill.client.projects.kind import Files, Kind, parsed, split
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import Keyspace
from tidemill.values.json import Json, dumps
from tidemill.views import designs, scripts
from tidemill.views.errors import InvalidDesign


class _View(msgspec.Struct, forbid_unknown_fields=True):
    map: Json
    reduce: Json = None


class Views(Kind):
    section, noun, in_collection = "views", "design document", True

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        designs.check_name("Design document", split(name)[1])
        return {
            view: _code({"map": project.inlined(code.map), "reduce": project.inlined(code.reduce)})
            for view, code in parsed(entry, dict[str, _View]).items()
        }

    def stored(self) -> dict[str, Json]:
        return {
            f"{Keyspace(design['bucket'], design['scope'], design['collection'])}/{design['name']}": {
                view: _code(code) for view, code in design["json"].get("views", {}).items()
            }
            for design in self.client.call("GET", "/_p/views/_designs")["designs"]
        }

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        for name, views in changed.items():
            try:
                code = designs.functions_of(designs.parse_design(dumps({"views": views}), 0))
                with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop of its own
                    thread.submit(asyncio.run, scripts.check(code, scripts.CALL_SECONDS)).result()
            except InvalidDesign as error:
                yield name, str(error)

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self.client.call("PUT", _path(name), json={"views": wanted})

    def remove(self, name: str, current: Json) -> None:
        self.client.call("DELETE", _path(name))

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        design = split(name)[1]
        return {
            view: {
                role: text
                if text.startswith("_")
                else files.add("views", f"{design}-{view}-{role}", "js", text)
                for role, text in code.items()
            }
            for view, code in definition.items()
        }


def _code(view: dict[str, Json]) -> dict[str, str]:
    return {
        role: parsed(view[role], str).replace("\r\n", "\n") for role in ("map", "reduce") if view.get(role)
    }


def _path(name: str) -> str:
    (bucket, scope, collection), design = split(name)
    parts = (bucket, "scopes", scope, "collections", collection, "_design", design)
    return "/_p/views/" + "/".join(map(path_segment, parts))

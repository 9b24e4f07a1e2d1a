"""Python handlers. The server has only their subscriptions; `tidemill run` runs their code."""

import ast
from typing import Literal

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.handlers.definition import Handler
from tidemill.client.handlers.loading import load_handlers
from tidemill.client.handlers.transaction import full_name
from tidemill.client.http import Client
from tidemill.client.projects.kind import STAYS_PAUSED, Files, Kind, parsed, split
from tidemill.client.projects.project import Project
from tidemill.client.subscriptions import Subscription, subscriptions_of
from tidemill.values.json import Json


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    file: str | None = None  # without one, the project only keeps the subscription
    since: Literal["start", "now"] = "start"


class Handlers(Kind):
    section, noun, in_collection = "handlers", "Python handler", True

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        """The file is not imported, as the packages that it needs may be only where it runs."""
        handler = parsed(entry, _Entry)
        try:
            if handler.file:
                ast.parse(project.path(handler.file).read_bytes(), handler.file)
        except (SyntaxError, ValueError) as error:
            raise ClientError(str(error)) from None
        return {"since": handler.since}

    def stored(self) -> dict[str, Json]:
        return {
            f"{it['keyspace']}/{it['name']}": {"paused": it["state"] == "paused"}
            for it in subscriptions_of(self.client)
            if it["handler"]
        }

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        return {}, {}  # `since` counts only at the start

    def notice(self, wanted: Json, current: Json) -> str | None:
        return STAYS_PAUSED if current["paused"] else None

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self._subscription(name).call("PUT", json=wanted | {"handler": True})

    def remove(self, name: str, current: Json) -> None:
        self._subscription(name).call("DELETE")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return {}

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        return None if wanted else "its place and its dead letters are deleted"

    def _subscription(self, name: str) -> Subscription:
        keyspace, handler = split(name)
        return Subscription(self.client, str(keyspace), handler)


def load_project(project: Project, client: Client | None = None) -> list[tuple[Client, Handler]]:
    """The handlers that the project lists. One that its file does not declare would never be run."""
    section = parsed(project.sections.get(Handlers.section, {}), dict[str, dict[str, _Entry]])
    listed = {
        (full_name(keyspace), name): it.file
        for keyspace, entries in section.items()
        for name, it in entries.items()
        if it.file
    }
    loaded = load_handlers([project.path(file) for file in listed.values()], project.folder, client)
    declared = {(handler.keyspace, handler.name) for _, handler in loaded}
    for keyspace, name in listed.keys() - declared:
        raise ClientError(f"{listed[keyspace, name]} declares no handler {name} on {keyspace}")
    return [(client, it) for client, it in loaded if (it.keyspace, it.name) in listed]

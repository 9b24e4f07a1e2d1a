"""What each project manages on this server, and what else a client needs to plan its changes."""

from typing import Any, TypeVar

import msgspec
from aiohttp import web

from tidemill.api.web import json_reply, principal, read_json
from tidemill.documents.errors import Invalid
from tidemill.functions.checking import faults_of
from tidemill.functions.service import Functions
from tidemill.store import Registry, Store, Transaction

T = TypeVar("T")

MAX_NAME_CHARACTERS = 100


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    applied: bool = False  # it is listed before it is made, so that an interruption loses track of nothing
    secrets: str = ""  # a digest, since the secrets themselves cannot be read back


class Inventory(msgspec.Struct, forbid_unknown_fields=True):
    revision: int
    definitions: dict[str, dict[str, Entry]]  # by kind and name


class _Proposal(msgspec.Struct, forbid_unknown_fields=True):
    deploying: dict[str, Any]
    stopping: list[str]


class Overtaken(Exception):
    http_status = 409


class ProjectApi:
    def __init__(
        self, inventories: Registry[Inventory], functions: Functions, scripts: Registry[str]
    ) -> None:
        self._inventories, self._functions, self._scripts = inventories, functions, scripts

    @staticmethod
    async def open(store: Store, functions: Functions, scripts: Registry[str]) -> "ProjectApi":
        return ProjectApi(await Registry.open(store, "projects", Inventory), functions, scripts)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/tidemill/projects", self.list_inventories),
            web.put("/tidemill/projects/{name}", self.put_inventory),
            web.post("/tidemill/function-check", self.check_functions),
            web.get("/tidemill/stored-scripts", self.list_scripts),
        ]

    async def list_inventories(self, request: web.Request) -> web.Response:
        principal(request).require("manage")
        return json_reply(dict(self._inventories))

    async def put_inventory(self, request: web.Request) -> web.Response:
        """The body's revision must follow the stored one, so of two that apply at once, one stops."""
        principal(request).require("manage")
        name, inventory = request.match_info["name"], await _body(request, Inventory)
        if len(name) > MAX_NAME_CHARACTERS:
            raise Invalid(f"A project's name may have {MAX_NAME_CHARACTERS} characters")

        def change(inventories: dict[str, Inventory], _: Transaction) -> None:
            if inventory.revision != 1 + (inventories[name].revision if name in inventories else 0):
                raise Overtaken(f"Someone else has applied {name} meanwhile. Plan again.")
            inventories[name] = inventory

        await self._inventories.update(change)
        return json_reply({})

    async def check_functions(self, request: web.Request) -> web.Response:
        principal(request).require("manage")
        proposal = await _body(request, _Proposal)
        return json_reply(await faults_of(self._functions, proposal.deploying, proposal.stopping))

    async def list_scripts(self, request: web.Request) -> web.Response:
        """The Elasticsearch API gives them only one by one."""
        principal(request).require("manage")
        return json_reply(dict(self._scripts))


async def _body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(await read_json(request), kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"The request's body is not valid: {error}") from None

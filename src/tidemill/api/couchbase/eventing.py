"""The Eventing REST API: definitions of functions, and their lifecycle."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from tidemill.api.couchbase.eventing_operations import (
    FUNCTION,
    OperationsApi,
    acknowledge,
    for_watchers,
    identity_of,
    is_for_watchers,
    watched,
)
from tidemill.api.revisions import precondition, tell_revision
from tidemill.api.streaming import array_reply
from tidemill.api.web import application, json_reply, message_of, principal, read_json
from tidemill.auth.users import Users
from tidemill.documents.errors import Invalid
from tidemill.functions.definition import Definition, Wiring
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.lifecycle import Function, State, Step, state_of_flags
from tidemill.functions.service import Functions
from tidemill.functions.settings import merged

VERSION = "evt-7.0.0-0000-ee"

_REFUSALS = {
    401: Refusal.ERR_UNAUTHENTICATED,
    403: Refusal.ERR_FORBIDDEN,
    405: Refusal.ERR_METHOD_NOT_ALLOWED,
    412: Refusal.ERR_REVISION_MISMATCH,
}


def eventing_application(users: Users, functions: Functions) -> web.Application:
    app = application(users, _error_reply)
    app.middlewares.append(_for_managers)
    for route in [*DefinitionApi(functions).routes(), *OperationsApi(functions).routes()]:
        app.router.add_route(route.method, route.path, route.handler)
        app.router.add_route(route.method, route.path + "/", route.handler)
    return app


@web.middleware
async def _for_managers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A function acts with the rights of an administrator, so only those may read or change one."""
    caller = principal(request)
    if not (caller.may_anywhere("watch") and is_for_watchers(request.match_info.handler)):
        caller.require("manage")
    return await handler(request)


def _error_reply(error: Exception, status: int) -> web.Response:
    reply = json_reply(body := _describe_error(error, status), status)
    reply.headers["status"] = str(body["code"])
    return reply


def _describe_error(error: Exception, status: int) -> dict[str, Any]:
    if isinstance(error, FunctionError):
        refusal, description = error.refusal, error.details or str(error)
    else:
        usual = Refusal.ERR_INTERNAL_SERVER if status >= 500 else Refusal.ERR_INVALID_REQUEST
        refusal, description = _REFUSALS.get(status, usual), message_of(error)
    return {
        "name": refusal.name,
        "code": refusal.value[0],
        "description": description,
        "reason": message_of(error),
    }


def _settings(function: Function) -> dict[str, Any]:
    return dict(msgspec.to_builtins(function.definition.settings)) | function.flags


def _exported(function: Function) -> dict[str, Any]:
    definition = function.definition
    return {
        "appname": definition.identity.name,
        "appcode": definition.code,
        "function_scope": {"bucket": definition.identity.bucket, "scope": definition.identity.scope},
        "depcfg": definition.wiring.exported(),
        "settings": _settings(function),
        "version": VERSION,
        "handleruuid": (function.instance or function.uid) % 2**32,
        "function_instance_id": f"{function.instance:x}",
        "enforce_schema": False,
    }


async def _body(request: web.Request) -> Any:
    try:
        return await read_json(request)
    except Invalid as error:
        raise FunctionError(Refusal.ERR_UNMARSHAL_PLD, str(error)) from None


class DefinitionApi:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(f"/api/v1/{path}", self.export) for path in ("functions", "export")),
            *(web.post(f"/api/v1/{path}", self.import_many) for path in ("functions", "import")),
            web.delete("/api/v1/functions", self.delete_undeployed),
            web.get("/api/v1/list/functions", self.names),
            web.get("/api/v1/config", self.get_config),
            web.post("/api/v1/config", self.set_config),
            web.get(FUNCTION, self.get),
            web.post(FUNCTION, self.save),
            web.put(FUNCTION, self.deploy_in_place),
            web.delete(FUNCTION, self.delete),
            web.post(FUNCTION + "/{step:deploy|undeploy|pause|resume}", self.step),
            web.get(FUNCTION + "/settings", self.get_settings),
            web.post(FUNCTION + "/settings", self.set_settings),
            web.get(FUNCTION + "/appcode", self.get_code),
            web.post(FUNCTION + "/appcode", self.set_code),
            web.get(FUNCTION + "/appcode/checksum", self.checksum),
            web.get(FUNCTION + "/config", self.get_wiring),
            web.post(FUNCTION + "/config", self.set_wiring),
        ]

    async def export(self, request: web.Request) -> web.StreamResponse:
        return await array_reply(request, map(_exported, list(self._functions.stored.values())))

    async def import_many(self, request: web.Request) -> web.Response:
        body = await _body(request)
        results = []
        for raw in body if isinstance(body, list) else [body]:
            try:
                definition = Definition.parse(raw, None)
                await self._functions.save(definition, partial(state_of_flags, raw.get("settings")))
                function = self._functions.get(definition.identity)
                results.append(
                    {"code": 0, "info": f"Function: {function.definition.identity} is {function.state}"}
                )
            except FunctionError as error:
                name = raw.get("appname") if isinstance(raw, dict) else None
                results.append({"code": error.code, "info": f"Function: {name} was not imported: {error}"})
        return json_reply(results)

    async def delete_undeployed(self, request: web.Request) -> web.Response:
        for function in list(self._functions.stored.values()):
            if function.state == "undeployed":
                await self._functions.delete(function.definition.identity)
        return acknowledge("Deleted the functions that were undeployed")

    @for_watchers
    async def names(self, request: web.Request) -> web.Response:
        functions = watched(request, self._functions)
        return json_reply({"functions": [str(function.definition.identity) for function in functions]})

    async def get_config(self, request: web.Request) -> web.Response:
        return json_reply(self._functions.config)

    async def set_config(self, request: web.Request) -> web.Response:
        await self._functions.configure(await _body(request))
        return acknowledge("Stored the configuration")

    async def get(self, request: web.Request) -> web.Response:
        return json_reply(_exported(self._function(request)))

    async def save(self, request: web.Request) -> web.Response:
        body = await _body(request)
        raw = body[0] if isinstance(body, list) and len(body) == 1 else body
        definition = Definition.parse(raw, identity_of(request))
        await self._save(request, definition, partial(state_of_flags, raw.get("settings")))
        return acknowledge("Stored the function")

    async def deploy_in_place(self, request: web.Request) -> web.Response:
        definition = Definition.parse(await _body(request), identity_of(request))
        await self._save(request, definition, lambda _: "deployed", in_place=True)
        return acknowledge("Deployed the function")

    async def delete(self, request: web.Request) -> web.Response:
        await self._functions.delete(identity_of(request), precondition(request))
        return acknowledge("Deleted the function")

    async def step(self, request: web.Request) -> web.Response:
        await self._functions.step(identity_of(request), cast(Step, request.match_info["step"]))
        return acknowledge(f"Accepted the request to {request.match_info['step']}")

    async def get_settings(self, request: web.Request) -> web.Response:
        return json_reply(_settings(self._function(request)))

    async def set_settings(self, request: web.Request) -> web.Response:
        changes = await _body(request)
        definition = self._function(request).definition
        edited = replace(definition, settings=merged(definition.settings, changes))
        await self._save(request, edited, partial(state_of_flags, changes))
        return acknowledge("Stored the settings")

    async def get_code(self, request: web.Request) -> web.Response:
        return web.Response(text=self._function(request).definition.code)

    async def set_code(self, request: web.Request) -> web.Response:
        code = (await request.read()).decode()
        await self._save(request, replace(self._function(request).definition, code=code), lambda state: state)
        return acknowledge("Stored the code")

    async def checksum(self, request: web.Request) -> web.Response:
        return web.Response(text=hashlib.sha256(self._function(request).definition.code.encode()).hexdigest())

    async def get_wiring(self, request: web.Request) -> web.Response:
        return json_reply(self._function(request).definition.wiring.exported())

    async def set_wiring(self, request: web.Request) -> web.Response:
        wiring = Wiring.parse(await _body(request))
        await self._save(
            request, replace(self._function(request).definition, wiring=wiring), lambda state: state
        )
        return acknowledge("Stored the keyspaces and bindings")

    def _function(self, request: web.Request) -> Function:
        function = self._functions.get(identity_of(request))
        tell_revision(request, function.definition)
        return function

    async def _save(
        self,
        request: web.Request,
        definition: Definition,
        wanted: Callable[[State], State],
        *,
        in_place: bool = False,
    ) -> None:
        stored = await self._functions.save(
            definition, wanted, in_place=in_place, expected=precondition(request)
        )
        tell_revision(request, stored)

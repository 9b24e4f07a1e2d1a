"""Users, groups and roles over REST, as the SDKs' user manager calls them."""

import logging
from collections.abc import Iterable
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from tidemill.api.web import json_reply, principal, read_form
from tidemill.auth.access import (
    LEVELS,
    ROLE_KINDS,
    Forbidden,
    InvalidAccount,
    Role,
    TooManyAttempts,
    Unauthenticated,
    UnknownAccount,
)
from tidemill.auth.users import Group, Users, find_group, find_user
from tidemill.documents.catalog import Catalog, Keyspace

log = logging.getLogger(__name__)

USERS, GROUPS = "/settings/rbac/users", "/settings/rbac/groups"
USER, GROUP = USERS + "/{domain}/{name}", GROUPS + "/{name}"
_PRESENT = "current_password"


class UserApi:
    def __init__(self, users: Users, catalog: Catalog) -> None:
        self._users, self._catalog = users, catalog

    def routes(self) -> list[web.RouteDef]:
        table = [
            web.get(USERS, self.list_users),
            web.get(USERS + "/{domain}", self.list_users),
            web.get(USER, self.get_user),
            web.put(USER, self.save_user),
            web.patch(USER, self.set_password),
            web.delete(USER, self.remove_user),
            web.get(GROUPS, self.list_groups),
            web.get(GROUP, self.get_group),
            web.put(GROUP, self.save_group),
            web.delete(GROUP, self.remove_group),
            web.get("/settings/rbac/roles", self.list_roles),
            web.post("/controller/changePassword", self.change_own_password),
            web.get("/whoami", self.who_am_i),
        ]
        return [web.route(route.method, route.path, _telling_unknown(route.handler)) for route in table]

    async def list_users(self, request: web.Request) -> web.Response:
        _managed(request)
        return json_reply(list(map(self._describe_user, self._users.registry)))

    async def get_user(self, request: web.Request) -> web.Response:
        return json_reply(self._describe_user(_managed(request)))

    async def save_user(self, request: web.Request) -> web.Response:
        name = _managed(request)
        form = await _fields(request, "name", "password", "roles", "groups", _PRESENT)
        await self._confirm(request, name, form)
        before = self._users.registry.get(name)
        roles = self._roles(form, before.roles if before else ())
        await self._users.save(
            name, form.get("password"), roles, _listed(form, "groups"), form.get("name", "")
        )
        return _done(request, "Saved a user", name)

    async def set_password(self, request: web.Request) -> web.Response:
        return await self._set_password(request, _managed(request))

    async def change_own_password(self, request: web.Request) -> web.Response:
        caller = principal(request)
        if caller.api_key:
            raise Forbidden("An API key cannot change its user's password")
        return await self._set_password(request, caller.name)

    async def remove_user(self, request: web.Request) -> web.Response:
        await self._users.remove(name := _managed(request))
        return _done(request, "Removed a user", name)

    async def list_groups(self, request: web.Request) -> web.Response:
        _managed(request)
        return json_reply(list(map(self._describe_group, self._users.groups)))

    async def get_group(self, request: web.Request) -> web.Response:
        return json_reply(self._describe_group(_managed(request)))

    async def save_group(self, request: web.Request) -> web.Response:
        name = _managed(request)
        form = await _fields(request, "description", "roles", "ldap_group_ref")
        if form.get("ldap_group_ref"):
            raise InvalidAccount("LDAP groups are not supported")
        before = self._users.groups.get(name)
        roles = self._roles(form, before.roles if before else ())
        await self._users.save_group(name, Group(roles, form.get("description", "")))
        return _done(request, "Saved a group", name)

    async def remove_group(self, request: web.Request) -> web.Response:
        await self._users.remove_group(name := _managed(request))
        return _done(request, "Removed a group", name)

    async def list_roles(self, request: web.Request) -> web.Response:
        _managed(request)
        return json_reply(
            [
                _describe_role(Role(name)) | {"name": kind.title, "desc": kind.description}
                for name, kind in ROLE_KINDS.items()
            ]
        )

    async def who_am_i(self, request: web.Request) -> web.Response:
        caller = principal(request)
        roles = list(map(_describe_role, dict.fromkeys(caller.roles)))
        return json_reply({"id": caller.name, "domain": "local", "roles": roles})

    async def _set_password(self, request: web.Request, name: str) -> web.Response:
        form = await _fields(request, "password", _PRESENT)
        await self._confirm(request, name, form)
        await self._users.set_password(name, form.get("password", ""))
        return _done(request, "Changed a password", name)

    async def _confirm(self, request: web.Request, name: str, form: dict[str, str]) -> None:
        """A session does not prove that whoever sits at the browser knows the password."""
        caller = principal(request)
        if "password" in form and caller.by_session and caller.name == name:
            if _PRESENT not in form:
                raise Forbidden("Changing your own password takes the present one")
            try:
                await self._users.log_in(name, form[_PRESENT], request.remote or "")
            except TooManyAttempts:
                raise
            except Unauthenticated:
                raise Forbidden("The present password is wrong") from None

    def _roles(self, form: dict[str, str], held: Iterable[Role]) -> tuple[Role, ...]:
        """A new role must name a keyspace that exists. One that is held outlasts its keyspace."""
        roles = dict.fromkeys(map(Role.parse, _listed(form, "roles")))
        for role in roles.keys() - held:
            if role.path and not self._exists(*role.path):
                missing = f"{LEVELS[len(role.path) - 1]} {'.'.join(role.path)!r}"
                raise InvalidAccount(f"Cannot give the role {role.name}: there is no {missing}")
        return tuple(roles)

    def _exists(self, bucket: str, scope: str = "", collection: str = "") -> bool:
        if collection:
            return Keyspace(bucket, scope, collection) in self._catalog.collections
        found = self._catalog.buckets.get(bucket)
        return found is not None and (not scope or scope in found.scopes)

    def _describe_user(self, name: str) -> dict[str, Any]:
        user = find_user(self._users.registry, name)
        origins = {role: [{"type": "user"}] for role in user.roles}
        for group in user.groups:
            for role in self._users.groups[group].roles:
                origins.setdefault(role, []).append({"type": "group", "name": group})
        return {
            "id": name,
            "domain": "local",
            "name": user.full_name,
            "groups": user.groups,
            "external_groups": [],
            "roles": [_describe_role(role) | {"origins": sources} for role, sources in origins.items()],
        }

    def _describe_group(self, name: str) -> dict[str, Any]:
        group = find_group(self._users.groups, name)
        return {"id": name, "description": group.description, "roles": list(map(_describe_role, group.roles))}


def _telling_unknown(handler: Any) -> Handler:
    """The SDKs recognise a missing user or group only by a reply that is a bare string."""

    async def serve(request: web.Request) -> web.StreamResponse:
        try:
            return cast(web.StreamResponse, await handler(request))
        except UnknownAccount as error:
            return json_reply(str(error), 404)

    return serve


def _managed(request: web.Request) -> str:
    """The name in the path, once the caller is known to be an administrator."""
    principal(request).require("manage")
    if request.match_info.get("domain", "local") != "local":
        raise InvalidAccount("Only the domain local is supported: Tidemill has no external users")
    return request.match_info.get("name", "")


async def _fields(request: web.Request, *known: str) -> dict[str, str]:
    form = await read_form(request)
    if form.keys() - known:
        # The stray field is not named, since it may be a piece of a password that was not encoded.
        raise InvalidAccount(f"This request takes a URL-encoded form with no fields but {', '.join(known)}")
    return {name: value.decode() for name, value in form.items()}


def _listed(form: dict[str, str], name: str) -> list[str]:
    return [item.strip() for item in form.get(name, "").split(",") if item.strip()]


def _describe_role(role: Role) -> dict[str, Any]:
    named = LEVELS[: ROLE_KINDS[role.name].depth]
    return {"role": role.name} | {f"{level}_name": getattr(role, level) for level in named}


def _done(request: web.Request, what: str, account: str) -> web.Response:
    log.info(what, extra={"account": account, "by": principal(request).name})
    return json_reply("")

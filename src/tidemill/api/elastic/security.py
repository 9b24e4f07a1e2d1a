"""Routes under `_security`: API keys, and who the caller is."""

import logging
from base64 import b64encode

from aiohttp import web

from tidemill.api.elastic.protocol import Call, routes
from tidemill.auth.access import EVERY, READER, WRITER, Role
from tidemill.auth.api_keys import ApiKeys, Owned
from tidemill.auth.users import Users
from tidemill.documents.catalog import Catalog
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices.names import find_collection
from tidemill.search.refusals import flag, invalid_request, members, texts, unsupported
from tidemill.search.units import seconds_in
from tidemill.search.wildcards import matches
from tidemill.values.json import Json

log = logging.getLogger(__name__)

_PATH = "/_security/api_key"
_REALM = {"name": "local", "type": "native"}
_PRIVILEGES = {READER: ["read"], WRITER: ["read", "write"]}
_IMPLIED_BY_READ = {"view_index_metadata"}


class SecurityRoutes:
    def __init__(self, users: Users, catalog: Catalog) -> None:
        self._keys, self._catalog = ApiKeys(users), catalog

    def routes(self) -> list[web.RouteDef]:
        return [
            *routes("POST PUT", _PATH, self.create, "refresh"),
            *routes("GET", _PATH, self.find, "id name username owner active_only"),
            *routes("DELETE", _PATH, self.invalidate),
            *routes("GET", "/_security/_authenticate", self.authenticate),
        ]

    async def create(self, call: Call) -> Json:
        body = members(await call.json(), "api key", ("name", "expiration", "role_descriptors", "metadata"))
        if not isinstance(name := body.get("name"), str) or not name:
            raise invalid_request("api key name is required")
        expiration = body.get("expiration")
        made, secret = await self._keys.create(
            call.principal,
            name,
            None if expiration is None else _lifetime(expiration),
            _limits(body.get("role_descriptors", {}), self._catalog),
            members(body.get("metadata", {}), "metadata"),
        )
        log.info("Made an API key", extra={"key": made.id, "by": made.user})
        encoded = b64encode(f"{made.id}:{secret}".encode()).decode()
        return {"id": made.id, "name": name, **_expiration(made), "api_key": secret, "encoded": encoded}

    async def find(self, call: Call) -> Json:
        found = self._chosen(call, dict(call.query) | {"owner": call.flag("owner")})
        return {"api_keys": list(map(_describe, found))}

    async def invalidate(self, call: Call) -> Json:
        choice = members(await call.json(), "api key", ("id", "ids", "name", "username", "owner"))
        choice["owner"] = flag(choice.get("owner", False), "owner")
        if not any(choice.values()):
            raise invalid_request("one of [ids, name, username] must be given, unless [owner] is true")
        ids = [owned.id for owned in self._chosen(call, choice)]
        if ids:
            await self._keys.invalidate(set(ids))
            log.info("Invalidated API keys", extra={"keys": ids, "by": call.principal.name})
        return {"invalidated_api_keys": ids, "previously_invalidated_api_keys": [], "error_count": 0}

    async def authenticate(self, call: Call) -> Json:
        caller = call.principal
        return {
            "username": caller.name,
            "roles": sorted({role.name for role in caller.roles}),
            "metadata": {},
            "enabled": True,
            "authentication_realm": _REALM,
            "lookup_realm": _REALM,
            "authentication_type": "api_key" if caller.api_key else "realm",
        }

    def _chosen(self, call: Call, choice: dict[str, Json]) -> list[Owned]:
        wanted = {
            field: texts(choice[field], field)
            for field in ("id", "ids", "name", "username")
            if field in choice
        }
        return [
            owned
            for owned in self._keys.visible_to(call.principal)
            if all(owned.id in wanted.get(field, [owned.id]) for field in ("id", "ids"))
            and matches(owned.key.name, wanted.get("name", ["*"]))
            and owned.user in wanted.get("username", [owned.user])
            and (owned.user == call.principal.name or not choice["owner"])
        ]


def _lifetime(expiration: Json) -> float:
    if (seconds := seconds_in(expiration)) is not None:
        return seconds
    raise IllegalArgumentError(f"[expiration] must be a time such as 12h or 30d, not [{expiration}]")


def _limits(descriptors: Json, catalog: Catalog) -> tuple[Role, ...] | None:
    """Privileges that no role matches are refused, so that a key never gets more than was asked for."""
    roles = []
    for name, descriptor in members(descriptors, "role_descriptors").items():
        members(descriptor, name, ("cluster", "indices", "index"))
        if descriptor.get("cluster"):
            raise unsupported("a cluster privilege in [role_descriptors]")
        grants = descriptor.get("indices", descriptor.get("index", []))
        for grant in grants if isinstance(grants, list) else [grants]:
            members(grant, "indices", ("names", "privileges"))
            privileges = sorted(set(texts(grant.get("privileges"), "privileges")) - _IMPLIED_BY_READ)
            role = next((role for role, known in _PRIVILEGES.items() if known == privileges), None)
            if role is None:
                raise IllegalArgumentError(f"[privileges] must be [read] or [read, write], not {privileges}")
            for index in texts(grant.get("names"), "names"):
                if index != EVERY and ("*" in index or "?" in index or index.startswith("/")):
                    raise unsupported(f"the pattern [{index}] in [role_descriptors]")
                named = find_collection(catalog, index)
                path = named.keyspace if named and named.keyspace.bucket != index else [index]
                roles.append(Role(role, *path))
    return tuple(roles) if descriptors else None


def _expiration(owned: Owned) -> dict[str, Json]:
    return {} if owned.key.expires is None else {"expiration": int(owned.key.expires * 1000)}


def _describe(owned: Owned) -> Json:
    key = owned.key
    grants = [
        {"names": [".".join(role.path) or EVERY], "privileges": _PRIVILEGES[role.name]}
        for role in key.limits or ()
    ]
    return {
        "id": owned.id,
        "name": key.name,
        "type": "rest",
        "creation": int(key.created * 1000),
        **_expiration(owned),
        "invalidated": False,
        "username": owned.user,
        "realm": _REALM["name"],
        "metadata": key.metadata,
        "role_descriptors": {} if key.limits is None else {"limits": {"cluster": [], "indices": grants}},
    }

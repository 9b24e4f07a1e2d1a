"""Signing in and out over HTTP, and the middleware by which a session stands in for a login.

Every request of the console carries `TOKEN_HEADER`. Another site's page cannot add a header without a CORS
grant, which the server never gives, so the cookie alone is worth nothing.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tidemill.api.console.sessions import Proof, Sessions
from tidemill.api.web import PRINCIPAL, json_reply, read_form
from tidemill.auth.access import ROLE_KINDS, Forbidden, Principal
from tidemill.auth.users import Users
from tidemill.store import StoreUnavailable

TOKEN_HEADER = "X-Tidemill-Token"
MAX_SIGN_IN_BYTES = 16 << 10

_SESSION = "/ui/session"
_VISITOR = Principal("", ())


class SignIn:
    def __init__(self, users: Users, sessions: Sessions) -> None:
        self._users, self._sessions = users, sessions

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_SESSION, self.who),
            web.post(_SESSION, self.sign_in),
            web.delete(_SESSION, self.sign_out),
        ]

    def middleware(self, public: Collection[web.AbstractRoute]) -> Middleware:
        """It goes in front of the usual login, which is left to deal with requests that have no token."""
        open_to_all = {route.resource for route in public}

        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.match_info.route.resource in open_to_all:
                request[PRINCIPAL] = _VISITOR
            elif TOKEN_HEADER in request.headers:
                try:
                    holder = await self._sessions.principal(proof_of(request))
                except StoreUnavailable as error:
                    return json_reply({"error": "server_error", "reason": str(error)}, 503)
                if holder is None:
                    return json_reply({"error": "signed_out", "reason": "The session has ended"}, 401)
                request[PRINCIPAL] = holder
            return await handler(request)

        return admit

    @staticmethod
    async def harden(request: web.Request, response: web.StreamResponse) -> None:
        if TOKEN_HEADER in request.headers:
            response.headers.popall("WWW-Authenticate", None)  # a browser would show its own login box
            response.headers["Cache-Control"] = "no-store"

    async def who(self, request: web.Request) -> web.Response:
        holder = await self._sessions.principal(proof_of(request))
        return json_reply(holder and _describe(holder))

    async def sign_in(self, request: web.Request) -> web.Response:
        proof_of(request)
        form = await read_form(request.clone(client_max_size=MAX_SIGN_IN_BYTES))
        name, password = (form.get(field, b"").decode() for field in ("user", "password"))
        holder = await self._users.log_in(name, password, request.remote or "")
        if name not in self._users.registry:
            raise Forbidden("The console takes a user's name and password, not a token")
        proof = await self._sessions.begin(name)
        reply = json_reply(_describe(holder) | {"token": proof.token})
        reply.set_cookie(
            _cookie_name(request), proof.cookie, httponly=True, samesite="Strict", secure=_is_https(request)
        )
        return reply

    async def sign_out(self, request: web.Request) -> web.Response:
        if await self._sessions.principal(proof := proof_of(request)):
            await self._sessions.end(proof)
        reply = json_reply(None)
        reply.del_cookie(_cookie_name(request))
        return reply


def proof_of(request: web.Request) -> Proof:
    if TOKEN_HEADER not in request.headers:
        raise Forbidden(f"Requests without the header {TOKEN_HEADER} are refused")
    return Proof(request.cookies.get(_cookie_name(request), ""), request.headers[TOKEN_HEADER])


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies among a host's ports, so two servers there would sign each other's users out."""
    return f"tidemill-{request.url.port}"


def _is_https(request: web.Request) -> bool:
    """The origin is the address that the browser sees, also when a proxy ends the TLS connection."""
    return request.secure or request.headers.get("Origin", "").startswith("https:")


def _describe(holder: Principal) -> dict[str, Any]:
    """The rights are the paths under which each action is allowed, so that screens offer only those."""
    rights = defaultdict(list)
    for role in holder.roles:
        for action in ROLE_KINDS[role.name].allows:
            rights[action].append(role.path)
    return {"user": holder.name, "manages": holder.may("manage"), "rights": rights}

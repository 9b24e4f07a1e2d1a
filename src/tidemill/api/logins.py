"""Who sent an HTTP request, by its `Authorization` header."""

from base64 import b64decode
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from aiohttp import web

from tidemill.auth.access import Forbidden, Principal, Unauthenticated
from tidemill.auth.api_keys import ApiKeys
from tidemill.auth.users import Users


class Logins:
    """A connection that repeats a right password is not checked again until some account changes."""

    def __init__(self, users: Users) -> None:
        self._users = users
        # By the task that serves the connection.
        self._accepted: WeakKeyDictionary[object, tuple[str, int, Principal]] = WeakKeyDictionary()

    def repeated(self, request: web.Request) -> Principal | None:
        header, version, known = self._accepted.get(request.task, ("", 0, None))
        headers = request.headers
        is_same = headers.get("Authorization") == header and version == self._users.version
        return known if is_same and "Origin" not in headers else None

    async def check(self, request: web.Request) -> Principal:
        # A browser repeats a remembered login even on requests that another site's page makes.
        if (origin := request.headers.get("Origin")) and urlsplit(origin).netloc != request.host:
            raise Forbidden("Requests from other web sites are refused")
        header, version = request.headers.get("Authorization", ""), self._users.version
        # Forgotten first, so that a connection that several people share cannot be used to guess at speed.
        self._accepted.pop(request.task, None)
        scheme, _, encoded = header.partition(" ")
        try:
            name, secret = b64decode(encoded.strip(), validate=True).decode().split(":", 1)
        except ValueError:
            scheme = ""
        match scheme.lower():
            case "basic":
                known = await self._users.log_in(name, secret, request.remote or "")
                self._accepted[request.task] = header, version, known
                return known
            case "apikey":
                return ApiKeys(self._users).log_in(name, secret)
        raise Unauthenticated("This request needs a user name and password, or an API key")

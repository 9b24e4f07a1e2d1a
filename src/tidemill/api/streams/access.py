"""Who may read a collection's changes and use its subscriptions."""

from typing import TypeVar

import msgspec
from aiohttp import web

from tidemill.api.console.sessions import Sessions
from tidemill.api.console.sign_in import proof_of
from tidemill.api.couchbase.management import COLLECTION, keyspace_of
from tidemill.api.logins import Logins
from tidemill.api.web import PRINCIPAL, parse_json, principal
from tidemill.auth.access import Forbidden, Principal, Unauthenticated
from tidemill.auth.users import Users
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import Invalid
from tidemill.store import StoreUnavailable
from tidemill.streams.service import Streams
from tidemill.streams.subscriptions import Subscription

T = TypeVar("T")

SUBSCRIPTION = COLLECTION + "/subscriptions/{name}"


class Access:
    def __init__(self, users: Users, streams: Streams) -> None:
        self._users, self._streams = users, streams
        self._logins, self._sessions = Logins(users), Sessions(users, streams.database.store)
        self._is_stopping = False
        users.registry.on_change(streams.wake_readers)
        users.groups.on_change(streams.wake_readers)

    def collection(self, request: web.Request) -> Collection:
        principal(request).require("read", *keyspace_of(request))
        return self._streams.database.catalog.collection(keyspace_of(request))

    def subscription(self, request: web.Request, name: str) -> tuple[Collection, Subscription]:
        collection = self.collection(request)
        subscription = self._streams.subscriptions.get(collection, name)
        if not may_use(principal(request), collection, subscription):
            raise Forbidden(f"Subscription {name} belongs to another user")
        return collection, subscription

    async def refresh(self, request: web.Request) -> None:
        """A request that lasts goes on only under the rights that its login has now."""
        if self._is_stopping:
            raise StoreUnavailable("The server is stopping")
        known = principal(request)
        if known.api_key:
            request[PRINCIPAL] = await self._logins.check(request)
        elif not known.by_session:
            request[PRINCIPAL] = self._users.principal(known.name, known.uid)
        elif holder := await self._sessions.principal(proof_of(request)):
            request[PRINCIPAL] = holder
        else:
            raise Unauthenticated("The session has ended")

    async def end_all(self, _: web.Application) -> None:
        """Or the server would wait for them as it stops."""
        self._is_stopping = True
        self._streams.wake_readers()


def may_use(caller: Principal, collection: Collection, subscription: Subscription) -> bool:
    """A reader could make another miss changes, so it takes the creator or a writer.

    A user owns what their API keys create, but a key owns only its own.
    """
    is_same_user = (caller.name, caller.uid) == (subscription.owner, subscription.owner_uid)
    is_owner = is_same_user and caller.api_key in (None, subscription.owner_key)
    return caller.may("read" if is_owner else "write", *collection.keyspace)


async def body_of(request: web.Request, kind: type[T]) -> T:
    body = await request.read() or b"{}"
    parse_json(body)  # Documents pass through as they are, so they are checked here.
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"The request's body is not valid: {error}") from None

"""The change stream, as JSON Lines or server-sent events, and the subscriptions that keep a place in it."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from aiohttp import web

from tidemill.api.couchbase.management import BUCKET, COLLECTION, error_reply
from tidemill.api.streaming import Stream as Reply
from tidemill.api.streams.access import SUBSCRIPTION, Access, body_of, may_use
from tidemill.api.web import boolean, integer, json_reply, principal, status_of
from tidemill.auth.access import Forbidden, Unauthenticated
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, Invalid
from tidemill.store import HistoryGone, StoreError
from tidemill.streams.changes import Heartbeat, Line
from tidemill.streams.errors import NoSuchSubscription
from tidemill.streams.service import Streams
from tidemill.streams.status import statuses
from tidemill.streams.stream import Stream
from tidemill.streams.subscriptions import Settings, Subscription
from tidemill.values.json import dumps, loads

HEARTBEAT_SECONDS = 30
LONGEST_HEARTBEAT_SECONDS = 60
EVENTS, LINES = "text/event-stream", "application/x-ndjson"

_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # for proxies
_PARAMETERS = ("since", "follow", "filter", "subscription", "heartbeat")
# JSON allows these in strings, and some libraries take them for the end of a line.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}
_encode_lines = msgspec.json.Encoder().encode_lines


class _Acknowledgement(msgspec.Struct, forbid_unknown_fields=True):
    cursor: str


class _Opened(NamedTuple):
    stream: Stream
    collection: Collection
    subscription: Subscription | None


class ChangeApi:
    def __init__(self, access: Access, streams: Streams) -> None:
        self._access, self._streams, self._subscriptions = access, streams, streams.subscriptions

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(BUCKET + "/changes", self.changes, allow_head=False),
            web.get(COLLECTION + "/changes", self.changes, allow_head=False),
            web.get("/tidemill/subscriptions", self.list_subscriptions),
            web.get(SUBSCRIPTION, self.get_subscription),
            web.put(SUBSCRIPTION, self.put_subscription),
            web.delete(SUBSCRIPTION, self.delete_subscription),
            web.post(SUBSCRIPTION + "/acknowledge", self.acknowledge),
        ]

    async def changes(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        if unknown := query.keys() - _PARAMETERS:
            raise Invalid(f"There is no parameter {min(unknown)[:100]!r}. They are {', '.join(_PARAMETERS)}")
        follow = boolean(query, "follow", True)
        seconds = integer(query, "heartbeat", HEARTBEAT_SECONDS, 1, LONGEST_HEARTBEAT_SECONDS)
        as_events = EVENTS in request.headers.get("Accept", "")
        reply = Reply(request, EVENTS if as_events else LINES, _UNBUFFERED)
        with self._streams.reader() as wake:
            opened = await self._open(request, wake)
            try:
                async with aclosing(opened.stream.pages(follow=follow, heartbeat_seconds=seconds)) as pages:
                    async for page in pages:
                        await self._check_still_allowed(request, opened)
                        if page:
                            await reply.write(_encoded(page, as_events))
                            await reply.flush()
                            self._streams.changes_sent += len(page) - isinstance(page[-1], Heartbeat)
            except (Unauthenticated, Forbidden, DocumentError, StoreError) as error:
                if not reply.has_begun:
                    raise
                await reply.write(_last_line(error, as_events))
        return await reply.finish()

    async def _open(self, request: web.Request, wake: asyncio.Event) -> _Opened:
        collection, caller = self._access.collection(request), principal(request)
        since = request.headers.get("Last-Event-ID") or request.query.get("since", "now")
        condition, name = request.query.get("filter"), request.query.get("subscription")
        if name is None:
            return _Opened(await self._streams.stream(collection, since, condition, wake), collection, None)
        if self._subscriptions.find(collection, name) is None:
            await self._subscriptions.save(collection, name, Settings(since, condition), caller)
        _, subscription = self._access.subscription(request, name)
        _refuse_handler(subscription)
        if condition not in (None, subscription.filter):
            raise Invalid(f"Subscription {name} has another filter. Leave it out here, or change it with PUT")
        stream = await self._streams.stream_of(collection, subscription, since, wake)
        return _Opened(stream, collection, subscription)

    async def _check_still_allowed(self, request: web.Request, opened: _Opened) -> None:
        await self._access.refresh(request)
        if self._access.collection(request).id != opened.collection.id:
            raise HistoryGone("The collection was flushed")
        if opened.subscription is not None:
            _, subscription = self._access.subscription(request, opened.subscription.name)
            if subscription.instance != opened.subscription.instance:
                raise NoSuchSubscription(subscription.name)

    async def list_subscriptions(self, request: web.Request) -> web.Response:
        caller = principal(request)
        visible = [
            (collection, subscription)
            for collection, subscription in self._subscriptions.all()
            if may_use(caller, collection, subscription) or caller.may("watch", *collection.keyspace)
        ]
        found = await statuses(self._streams, visible)
        return json_reply({"subscriptions": sorted(found, key=lambda it: (it.keyspace, it.name))})

    async def get_subscription(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        found = await statuses(self._streams, [self._access.subscription(request, name)])
        if not found:
            raise NoSuchSubscription(name)
        return json_reply(found[0])

    async def put_subscription(self, request: web.Request) -> web.Response:
        collection, caller, name = (
            self._access.collection(request),
            principal(request),
            request.match_info["name"],
        )
        settings = await body_of(request, Settings)
        if self._subscriptions.find(collection, name):
            self._access.subscription(request, name)
        await self._subscriptions.save(collection, name, settings, caller)
        return await self.get_subscription(request)

    async def delete_subscription(self, request: web.Request) -> web.Response:
        _, subscription = self._access.subscription(request, request.match_info["name"])
        await self._subscriptions.remove(subscription)
        return json_reply({})

    async def acknowledge(self, request: web.Request) -> web.Response:
        collection, subscription = self._access.subscription(request, request.match_info["name"])
        _refuse_handler(subscription)
        cursor = (await body_of(request, _Acknowledgement)).cursor
        return json_reply(
            {"cursor": str(await self._subscriptions.acknowledge(collection, subscription, cursor))}
        )


def _refuse_handler(subscription: Subscription) -> None:
    if subscription.handler:
        raise Invalid(f"Subscription {subscription.name} is a handler's, and only its commits move it")


def _encoded(page: Sequence[Line | Heartbeat], as_events: bool) -> bytes:
    if as_events:
        text = b"".join([b"id: %b\ndata: %b\n\n" % (line.cursor.encode(), dumps(line)) for line in page])
    else:
        text = _encode_lines(page)
    if not text.isascii():
        for character, escape in _LINE_BREAKS.items():
            text = text.replace(character, escape)
    return text


def _last_line(error: Exception, as_events: bool) -> bytes:
    status = status_of(error)
    body = dumps(loads(error_reply(error, status).text or "") | {"status": status})
    return b"event: error\ndata: %b\n\n" % body if as_events else body + b"\n"

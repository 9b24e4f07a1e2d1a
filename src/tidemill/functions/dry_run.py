"""Trying code on one event. It reads real documents, but commits nothing and sends no request."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.rules import JSON_FLAGS, check_key
from tidemill.feed import OneByOne
from tidemill.functions.changes import ChangeEvents, Predecessors
from tidemill.functions.definition import ANY, Definition
from tidemill.functions.effects import Effects, EventOutcome, Failure
from tidemill.functions.errors import invalid
from tidemill.functions.events import Events, TimerEvents
from tidemill.functions.invoker import Invoker
from tidemill.functions.lifecycle import Function
from tidemill.functions.loading import LoadError
from tidemill.functions.presentation import body_fields, timer_fields
from tidemill.functions.requests import CurlError, Request, build_request
from tidemill.functions.service import Functions
from tidemill.store import BINARY, DELETED, EXPIRED, JSON, Document, Page
from tidemill.values.json import dumps
from tidemill.workers import Message

# Someone is waiting for the answer, so a loop is stopped sooner than in a deployment.
LONGEST_SECONDS = 10


class Response(msgspec.Struct, forbid_unknown_fields=True):
    status: int = 200
    headers: dict[str, str] = {}
    body: Any = {}


class Trial(msgspec.Struct, forbid_unknown_fields=True):
    event: Literal["update", "delete", "expire", "timer"] = "update"
    id: str = "example"  # the document's key
    keyspace: str | None = None  # needed when the source has a wildcard
    doc: Any | UnsetType = UNSET  # without it, the stored document is used
    previous: Any | UnsetType = UNSET  # for meta.previous
    expiration: int = 0
    callback: str = ""
    context: Any = None
    responses: list[Response] = []  # what the calls of curl() get, in order


class _PretendCurl:
    def __init__(self, function: Function, responses: list[Response]) -> None:
        self.requests: list[dict[str, Any]] = []
        self._function, self._responses = function, responses

    async def call(self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes) -> Message:
        try:
            request = build_request(question, body)
        except CurlError as error:
            return Message({"error": str(error)})
        ordinal = len(self.requests)
        self.requests.append(_request_fields(self._function, request))
        response = self._responses[ordinal] if ordinal < len(self._responses) else Response()
        header = {"status": response.status, "headers": response.headers, "body_type": "object"}
        return Message(header, [dumps(response.body)])


async def dry_run(functions: Functions, definition: Definition, trial: Trial) -> dict[str, Any]:
    seconds = min(definition.settings.execution_timeout, LONGEST_SECONDS)
    settings = msgspec.structs.replace(definition.settings, execution_timeout=seconds)
    function = Function(
        msgspec.structs.replace(definition, settings=settings), await functions.compile(definition), 0
    )
    events = await _events(functions, function, trial)
    curl = _PretendCurl(function, trial.responses)
    invoker = Invoker(functions.database, functions.queries, function, curl)
    try:
        effects = await invoker.invoke(events)
    except (LoadError, OneByOne) as error:
        effects = Effects(EventOutcome.FAILED, [Failure(0, str(error))])
    finally:
        await invoker.close()
    return {
        "invoked": events.entry_point(0) if +effects.counts else None,
        "failure": next(({"error": f.error, "stack": f.stack} for f in effects.failures), None),
        "writes": [
            {"keyspace": str(collection.keyspace), "id": key, "expiration": expiry}
            | ({"deleted": True} if kind == DELETED else body_fields(body, kind == BINARY))
            for collection, writes in effects.writes.items()
            for key, kind, expiry, body in zip(
                writes.keys, writes.kinds, writes.expiries, writes.bodies, strict=True
            )
        ],
        "timers": list(map(timer_fields, effects.timers)),
        "requests": curl.requests,
        "sends": [_request_fields(function, send.request) for send in effects.sends],
        "log": effects.log.decode().split("\n")[:-1],
    }


def _request_fields(function: Function, request: Request) -> dict[str, Any]:
    urls = {binding.alias: binding.url for binding in function.definition.wiring.curl}
    return {
        "method": request.method,
        "url": str(request.url_below(urls[request.alias])),
        "headers": dict(request.headers),
        "body": request.body.decode(errors="replace") if request.body is not None else None,
    }


async def _events(functions: Functions, function: Function, trial: Trial) -> Events:
    if trial.event == "timer":
        return TimerEvents(0, [f"{trial.callback} {trial.id}"], [dumps(trial.context)], [""])
    check_key(trial.id)
    database = functions.database
    source = Keyspace.parse(trial.keyspace) if trial.keyspace else function.definition.wiring.source
    if ANY in source:
        raise invalid("The source has a wildcard, so give the document's `keyspace`")
    collection: Collection = database.catalog.collection(source)
    if trial.event == "update" and trial.doc is UNSET:
        document = await database.get(collection, trial.id)
    else:
        kind = {"update": JSON, "delete": DELETED, "expire": EXPIRED}[trial.event]
        body = dumps(trial.doc) if kind == JSON else b""
        document = Document(
            trial.id, 1, database.clock.reserve_cas(), 1, trial.expiration, JSON_FLAGS, kind, 0, b"", body
        )
    previous = None
    if trial.previous is not UNSET:
        previous = Document(trial.id, 0, 0, 0, 0, JSON_FLAGS, JSON, 0, b"", dumps(trial.previous))
    page = Page.of([msgspec.structs.replace(document, origin=0)])
    return ChangeEvents(function, collection, 0, page, Predecessors.of([previous]))

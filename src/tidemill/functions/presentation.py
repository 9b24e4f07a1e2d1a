"""Timers, sends, letters and bodies as the JSON that people are shown."""

import base64
from typing import Any

from msgspec import Raw

from tidemill.functions.agenda import Item
from tidemill.functions.letters import Letter
from tidemill.functions.outbox import Send
from tidemill.functions.requests import Request
from tidemill.store import BINARY


def body_fields(body: bytes, binary: bool) -> dict[str, Any]:
    return {"base64": base64.b64encode(body).decode()} if binary else {"doc": Raw(body)}


def timer_fields(timer: Item) -> dict[str, Any]:
    callback, _, reference = timer.key.partition(" ")
    if timer.due is None:
        return {"callback": callback, "reference": reference, "cancelled": True}
    return {
        "callback": callback,
        "reference": reference,
        "due": timer.due,
        "context": Raw(timer.payload or b"null"),
    }


def send_fields(send_id: bytes, send: Send) -> dict[str, Any]:
    return {
        "id": send_id.hex(),
        "keyspace": send.keyspace and str(send.keyspace),
        "key": send.key,
        **_request_summary(send.request),
        "created_at": send.created_at,
        "attempts": send.attempts,
        "error": send.error,
        "next_attempt_at": send.next_attempt_at or None,
    }


def _request_summary(request: Request) -> dict[str, Any]:
    return {
        "binding": request.alias,
        "method": request.method,
        "path": request.target,
        "idempotency_key": request.header("Idempotency-Key"),
    }


def _request_fields(request: Request) -> dict[str, Any]:
    fields = _request_summary(request) | {"headers": dict(request.headers)}
    try:
        return fields | {"body": None if request.body is None else request.body.decode()}
    except UnicodeDecodeError:
        return fields | body_fields(request.body or b"", binary=True)


def letter_fields(letter: Letter, overtaken: bool, *, whole: bool) -> dict[str, Any]:
    """A summary, or the whole letter with its stack and its document, context or request."""
    fields: dict[str, Any] = {
        "id": letter.id,
        "event": letter.event,
        "keyspace": letter.keyspace and str(letter.keyspace),
        "key": letter.key,
        "error": letter.error,
        "failed_at": letter.failed_at,
        "attempts": letter.attempts,
        "overtaken": overtaken,
    }
    if whole:
        fields["stack"] = letter.stack
        if letter.request is not None:
            fields["request"] = _request_fields(letter.request)
        elif letter.event == "update":
            fields |= body_fields(letter.version.body, letter.version.kind == BINARY)
        elif letter.event == "timer":
            fields["context"] = Raw(letter.version.body or b"null")
    return fields

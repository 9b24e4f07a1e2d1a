"""Timers, letters and bodies as the JSON that people are shown."""

import base64
from typing import Any

from msgspec import Raw

from tidemill.functions.agenda import Item
from tidemill.functions.letters import Letter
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


def letter_fields(letter: Letter, overtaken: bool, *, whole: bool) -> dict[str, Any]:
    """A summary, or the whole letter with its document or context and its stack."""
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
        if letter.event == "update":
            fields |= body_fields(letter.version.body, letter.version.kind == BINARY)
        elif letter.event == "timer":
            fields["context"] = Raw(letter.version.body or b"null")
    return fields

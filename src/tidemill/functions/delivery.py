"""One attempt at a send, and what its result means."""

import random
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from msgspec.structs import replace

from tidemill.functions.endpoints import Endpoints, NoReply, Reply
from tidemill.functions.outbox import Send
from tidemill.functions.requests import CurlError
from tidemill.functions.settings import Settings
from tidemill.functions.signing import signature_headers
from tidemill.store import Clock

TIMEOUT_SECONDS = 30
LONGEST_DELAY_SECONDS = 600
# Sends that failed together are not all tried again at the same moment.
JITTER = 0.1

_READ_BYTES = 64 << 10  # of a reply, so that its connection can be used again
_SHOWN_CHARACTERS = 300


class Verdict(Enum):
    ACCEPTED = auto()
    TRY_AGAIN = auto()
    GIVE_UP = auto()


async def attempt(send: Send, endpoints: Endpoints, settings: Settings, clock: Clock) -> Verdict:
    """Notes a failure in the send, with the time of the next attempt."""
    send.first_attempt_at = send.first_attempt_at or clock.now()
    asked_to_wait = 0.0
    try:
        reply = await _exchange(send, endpoints, clock.now())
    except CurlError as error:
        send.error, is_transient = str(error), isinstance(error, NoReply)
    else:
        if 200 <= reply.status < 300:
            return Verdict.ACCEPTED
        send.error = _describe(reply, endpoints)
        is_transient = reply.status in (408, 429) or reply.status >= 500
        asked_to_wait = retry_after(reply.header(b"retry-after"), clock.now())
    send.attempts += 1
    if not is_transient:
        return Verdict.GIVE_UP
    now, deadline = clock.now(), send.first_attempt_at + settings.send_retry_seconds
    if now + asked_to_wait >= deadline:
        send.error = f"Not accepted within {settings.send_retry_seconds:,g} s. {send.error}"
        return Verdict.GIVE_UP
    backoff = min(settings.retry_backoff * 2 ** min(send.attempts - 1, 64), LONGEST_DELAY_SECONDS)
    delay = max(backoff * random.uniform(1, 1 + JITTER), asked_to_wait)
    send.next_attempt_at = min(now + delay, deadline)
    return Verdict.TRY_AGAIN


def retry_after(header: str, now: float) -> float:
    """The seconds that the header asks for, as a number or a date. 0 if it makes no sense."""
    if (header := header.strip()).replace(".", "", 1).isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0)
    return 0


async def _exchange(send: Send, endpoints: Endpoints, now: float) -> Reply:
    request = send.request
    if not endpoints.is_enabled:
        raise NoReply("enable_curl is off on this server")
    if secret := endpoints.binding(request.alias).signing_secret:
        signed = signature_headers(secret, request.header("Idempotency-Key") or "", now, request.body or b"")
        own = [(name, value) for name, value in request.headers if name.lower() not in dict(signed)]
        request = replace(request, headers=own + signed)
    return await endpoints.exchange(request, request.timeout or TIMEOUT_SECONDS, _READ_BYTES, is_send=True)


def _describe(reply: Reply, endpoints: Endpoints) -> str:
    text = f"The endpoint answered {reply.status}"
    if location := reply.header(b"location"):
        text += f", to {location}"
    if wait := reply.header(b"retry-after"):
        text += f", with Retry-After {wait}"
    if content := " ".join(reply.content.decode(errors="replace").split()):
        text += f": {content}"
    return endpoints.without_secrets(text)[:_SHOWN_CHARACTERS]

"""What may be stored: limits on keys and bodies, and the meaning of flags and expiry."""

import re
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

from tidemill.documents import origins
from tidemill.documents.errors import Invalid, TooLarge
from tidemill.store import BINARY, JSON, Writes
from tidemill.values.json import JsonError, loads

MAX_KEY_BYTES = 250
MAX_ELASTIC_KEY_BYTES = 512
MAX_BODY_BYTES = 20 << 20
MAX_NESTING = 200
PLAIN_BODY_BYTES = 2 * MAX_NESTING  # no body this short fails `check_body`
MAX_EXPIRY = 2**32 - 1

# The flags by which Couchbase's SDKs choose a decoder.
JSON_FLAGS = 0x02000006
BINARY_FLAGS = 0x03000002

_LONGEST_RELATIVE_EXPIRY = 30 * 24 * 3600
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_key(key: str, limit: int = MAX_KEY_BYTES) -> None:
    try:
        size = len(key) if key.isascii() else len(key.encode())
    except UnicodeEncodeError:
        raise Invalid("A key must be valid Unicode text") from None
    if not 0 < size <= limit:
        raise Invalid(f"A key must be 1 to {limit} bytes long, and this one has {size}")
    if "\0" in key:
        raise Invalid("A key must not contain the character U+0000")


def are_plain_keys(keys: Sequence[str], limit: int = MAX_KEY_BYTES) -> bool:
    """Whether all are sure to pass `check_key`, as is quick to tell of many at once."""
    joined = "".join(keys)
    return joined.isascii() and "\0" not in joined and all(keys) and max(map(len, keys), default=0) <= limit


def check_body(body: bytes, kind: int) -> None:
    if len(body) > MAX_BODY_BYTES:
        raise TooLarge(f"A document may have {MAX_BODY_BYTES:,} bytes, and this one has {len(body):,}")
    if kind == JSON and len(body) > PLAIN_BODY_BYTES and _opening_brackets(body) > MAX_NESTING:
        brackets = _STRING.sub(b"", body).translate(None, _NOT_BRACKETS)
        if max(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0) > MAX_NESTING:
            raise Invalid(f"A JSON document may be nested {MAX_NESTING} levels deep at most")


def check_writes(writes: Writes, key_limit: int = MAX_KEY_BYTES) -> None:
    """Check every key and body, with no step in Python for those that are plainly valid."""
    if not are_plain_keys(writes.keys, key_limit):
        for key in writes.keys:
            check_key(key, key_limit)
    if max(map(len, writes.bodies), default=0) > PLAIN_BODY_BYTES:
        deque(map(check_body, writes.bodies, writes.kinds), 0)


def json_writes(keys: Sequence[str], bodies: Sequence[bytes], origin: int = origins.TRANSACTION) -> Writes:
    """Upserts of JSON that never expires. Stored system xattrs stay."""
    count = len(keys)
    same = ([value] * count for value in (0, 0, 0, JSON_FLAGS, JSON, origin))
    cas, revisions, expiries, flags, kinds, its_origins = same
    return Writes(keys, cas, revisions, expiries, flags, kinds, its_origins, [None] * count, bodies)


def _opening_brackets(body: bytes) -> int:
    # `replace` skips ahead with memchr, which makes this several times quicker than `count`.
    return 2 * len(body) - len(body.replace(b"[", b"")) - len(body.replace(b"{", b""))


def kind_of(body: bytes) -> int:
    """JSON if the body parses, else BINARY."""
    try:
        loads(body)
    except (JsonError, UnicodeDecodeError):
        return BINARY
    except RecursionError:
        check_body(body, JSON)
        return BINARY
    return JSON


def absolute_expiry(expiry: int, now: float) -> int:
    """Couchbase's expiry field is seconds from now up to 30 days, and Unix time above that."""
    if not 0 <= expiry <= MAX_EXPIRY:
        raise Invalid(f"An expiry must be from 0 to {MAX_EXPIRY}")
    return int(now) + expiry if 0 < expiry <= _LONGEST_RELATIVE_EXPIRY else expiry

"""Changes to bodies that are not read as JSON: counters, and adding bytes at either end.

Each is a pure function of the live document, fit for an `Edit`.
"""

import re

import msgspec

from tidemill.documents.errors import DocumentError, NotFound
from tidemill.documents.rules import kind_of
from tidemill.store import JSON, Document

_MODULUS = 2**64
_DIGITS = re.compile(rb"\s*([0-9]{1,20})\s*")


class NotACounter(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} is not an unsigned 64-bit number")


def count(key: str, delta: int, initial: int | None, expiry: int, current: Document | None) -> Document:
    """Add to a counter, which wraps at 2**64 and stops at 0. A missing one starts at `initial`, if given."""
    if current is None:
        if initial is None:
            raise NotFound(key)
        return Document(key, 0, 0, 0, expiry, 0, JSON, 0, b"", b"%d" % initial)
    digits = _DIGITS.fullmatch(current.body)
    if digits is None or int(digits[1]) >= _MODULUS:
        raise NotACounter(key)
    return msgspec.structs.replace(
        current, kind=JSON, body=b"%d" % (max(int(digits[1]) + delta, 0) % _MODULUS)
    )


def surround(key: str, before: bytes, after: bytes, current: Document | None) -> Document:
    if current is None:
        raise NotFound(key)
    body = b"".join([before, current.body, after])
    return msgspec.structs.replace(current, kind=kind_of(body), body=body)

"""Bytes to requests, and answers to bytes. Nothing here does I/O.

A packet is a 24-byte header, then frames, extras, a key and a value. Numbers are big-endian.
"""

import logging
import struct
from typing import Any

import msgspec

from tidemill.api.kv.codes import Refusal, Status, status_of
from tidemill.documents.errors import Invalid, detached
from tidemill.documents.paths import PathError
from tidemill.store import OutcomeUnknown
from tidemill.values.json import dumps

log = logging.getLogger(__name__)

REQUEST, FRAMED_REQUEST, RESPONSE = 0x80, 0x08, 0x81
JSON_DATATYPE = 0x01
MAX_PACKET_BYTES = 30 << 20

# Magic, opcode, key length, extras length, datatype, vbucket or status, body length, opaque, CAS.
HEADER = struct.Struct(">BBHBBHIIQ")
_pack_header = HEADER.pack
_FAILED_SPEC = struct.Struct(">BH")

_BARRIER_FRAME, _DURABILITY_FRAME, _PRESERVE_EXPIRY_FRAME = 0, 1, 5
_DURABILITY_LEVELS = (b"\x01", b"\x02", b"\x03")
_LONGEST_LEB128 = 5


class Malformed(Exception):
    """The bytes are not packets, so nothing after them can be trusted."""


class Request(msgspec.Struct, gc=False):
    opcode: int
    opaque: int
    cas: int
    datatype: int
    frames: bytes
    extras: bytes
    key: bytes
    value: bytes

    def fields(self, layout: struct.Struct) -> tuple[Any, ...]:
        """The extras, which must have that layout."""
        try:
            return layout.unpack(self.extras)
        except struct.error:
            raise Invalid(f"This request takes {layout.size} bytes of extras") from None


class Decoder:
    """Collects what arrives, in whatever pieces, and gives back whole requests."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._needed = HEADER.size
        self.buffered = 0

    @property
    def ready(self) -> bool:
        return self.buffered >= self._needed

    def feed(self, data: bytes) -> None:
        self._pieces.append(data)
        self.buffered += len(data)

    def take(self, limit: int = MAX_PACKET_BYTES) -> list[Request]:
        """The whole requests. A bad packet raises Malformed only once those before it have been taken."""
        data = b"".join(self._pieces)
        requests: list[Request] = []
        unpack, header_size = HEADER.unpack_from, HEADER.size
        start, size, needed = 0, len(data), header_size
        while (frames := start + header_size) <= size:
            magic, opcode, key_size, extras_size, datatype, _, length, opaque, cas = unpack(data, start)
            extras = frames
            if magic == FRAMED_REQUEST:
                extras, key_size, magic = frames + (key_size >> 8), key_size & 0xFF, REQUEST
            key = extras + extras_size
            value, end = key + key_size, frames + length
            if magic != REQUEST or value > end or length > limit:
                if requests:
                    break
                raise Malformed
            if end > size:
                needed = end - start
                break
            requests.append(
                Request(
                    opcode,
                    opaque,
                    cas,
                    datatype,
                    data[frames:extras],
                    data[extras:key],
                    data[key:value],
                    data[value:end],
                )
            )
            start = end
        self._pieces = [data[start:]] if start < size else []
        self.buffered, self._needed = size - start, needed
        return requests


def response(
    request: Request,
    value: bytes = b"",
    extras: bytes = b"",
    cas: int = 0,
    datatype: int = 0,
    status: int = 0,
) -> bytes:
    size = len(extras)
    header = _pack_header(
        RESPONSE, request.opcode, 0, size, datatype, status, size + len(value), request.opaque, cas
    )
    return header + extras + value


def refusal(request: Request, error: Exception, datatype: int) -> bytes:
    status = status_of(error)
    if status == Status.INTERNAL:
        bug = None if isinstance(error, OutcomeUnknown | Refusal) else error
        log.error("Request 0x%02x failed: %s", request.opcode, error, exc_info=bug)
    detached(error)
    if isinstance(error, PathError):
        return response(request, _FAILED_SPEC.pack(error.index, status), status=Status.SPEC_FAILED)
    return response(request, dumps({"error": {"context": str(error)}}), datatype=datatype, status=status)


def preserves_expiry(frames: bytes) -> bool:
    return _PRESERVE_EXPIRY_FRAME in _kinds_of(frames)


def is_durable(frames: bytes) -> bool:
    return _DURABILITY_FRAME in _kinds_of(frames)


def _kinds_of(frames: bytes) -> list[int]:
    """Check a mutation's frames. Every write is on disk when answered, which meets each durability level."""
    kinds, start = [], 0
    while start < len(frames):
        kind, size = divmod(frames[start], 16)
        start += 1 + size
        if start > len(frames):
            raise Invalid("A frame is cut short")
        if kind == _DURABILITY_FRAME:
            if frames[start - size : start][:1] not in _DURABILITY_LEVELS:
                raise Refusal(Status.DURABILITY_LEVEL_INVALID, "A durability level is 1, 2 or 3")
        elif kind not in (_BARRIER_FRAME, _PRESERVE_EXPIRY_FRAME):
            raise Refusal(Status.NOT_SUPPORTED, f"Frames of kind {kind} are not supported")
        kinds.append(kind)
    return kinds


def split_leb128(data: bytes) -> tuple[int, bytes]:
    """The number at the start, seven bits to a byte and lowest first, and what follows it."""
    if data and data[0] < 0x80:
        return data[0], data[1:]
    number = 0
    for position, byte in enumerate(data[:_LONGEST_LEB128]):
        number |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return number, data[position + 1 :]
    raise Invalid("A key must start with its collection's number")


def leb128(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)

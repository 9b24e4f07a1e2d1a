"""A bare client of the binary protocol, for sending what an SDK never would."""

import socket
import struct
from typing import NamedTuple

from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op
from tidemill.api.kv.packets import HEADER

NO_FLAGS_OR_EXPIRY = bytes(8)


class Reply(NamedTuple):
    status: int
    opaque: int
    cas: int
    extras: bytes
    value: bytes


def packet(opcode, key=b"", value=b"", extras=b"", *, frames=b"", opaque=0, cas=0, datatype=0):
    body = frames + extras + key + value
    magic, sizes = (0x08, len(frames) << 8 | len(key)) if frames else (0x80, len(key))
    return HEADER.pack(magic, opcode, sizes, len(extras), datatype, 0, len(body), opaque, cas) + body


def upsert(key, value, **options):
    return packet(Op.UPSERT, key, value, NO_FLAGS_OR_EXPIRY, **options)


def increment(key):
    return packet(Op.INCREMENT, key, extras=struct.pack(">QQI", 1, 1, 0))


class Wire:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._stream = self.socket.makefile("rb")

    def log_in(self, bucket, user=USER, password=PASSWORD):
        login = packet(Op.AUTHENTICATE, b"PLAIN", f"\0{user}\0{password}".encode())
        assert self.statuses(login, packet(Op.SELECT_BUCKET, bucket.encode())) == [0, 0]
        return self

    def read(self):
        """The next reply, or None if the server has closed the connection."""
        try:
            header = self._stream.read(HEADER.size)
        except ConnectionResetError:
            return None
        if not header:
            return None
        magic, _, _, extras_size, _, status, length, opaque, cas = HEADER.unpack(header)
        assert magic == 0x81
        body = self._stream.read(length)
        return Reply(status, opaque, cas, body[:extras_size], body[extras_size:])

    def exchange(self, *packets):
        self.socket.sendall(b"".join(packets))
        return [self.read() for _ in packets]

    def statuses(self, *packets):
        return [reply.status for reply in self.exchange(*packets)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

"""The requests of an SDK's transaction, as packets."""

import json
import struct

from kv.wire import Wire, packet

from tidemill.api.kv.codes import Op

RECORD = b"_txn:atr-0-#14"
DURABLE = b"\x11\x01"


def change(key, fields, **options):
    specs = [(path.encode(), json.dumps(value).encode()) for path, value in fields.items()]
    joined = b"".join(
        struct.pack(">BBHI", 0xC8, 0x05, len(path), len(text)) + path + text for path, text in specs
    )
    return packet(Op.MUTATE_IN, key, joined, frames=DURABLE, **options)


def look_up(key, path):
    return packet(Op.LOOKUP_IN, key, struct.pack(">BBH", 0xC5, 0x04, len(path)) + path)


def begin():
    return change(RECORD, {"attempts.one.st": "PENDING", "attempts.one.exp": 60_000})


def stage(key, kind):
    staged = {"id": {"atmpt": "one"}, "op": {"type": kind, "stgd": {"n": 1}}}
    return change(key, {"txn": staged, "txn.op.crc32": "0"})


def commit(bucket):
    fields = {
        "st": "COMMITTED",
        "p": 0,
        "ins": [{"id": "new", "bkt": bucket}],
        "rem": [{"id": "old", "bkt": bucket}],
    }
    return change(RECORD, {f"attempts.one.{name}": value for name, value in fields.items()})


def connected(server, bucket, client_id):
    wire = Wire(server.ports.kv)
    wire.exchange(packet(Op.HELLO, json.dumps({"i": f"{client_id}/{id(wire)}"}).encode()))
    return wire.log_in(bucket)


def one_by_one(wire, *packets):
    return [wire.statuses(each)[0] for each in packets]

import hashlib
import hmac
import random
import struct
from base64 import b64decode, b64encode

import psutil
import pytest
from kv.wire import Wire, increment, packet, upsert
from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op, Status
from tidemill.api.kv.operations import READS, WRITES
from tidemill.api.kv.packets import HEADER, leb128

HELLO_COLLECTIONS = packet(Op.HELLO, b"test", b"\x00\x12")


@pytest.fixture
def wire(server, bucket):
    with Wire(server.ports.kv) as opened:
        yield opened.log_in(bucket)


def test_nothing_but_the_handshake_works_before_login(server, bucket):
    guarded = [*READS, *WRITES, Op.GET_AND_LOCK, Op.UNLOCK, Op.GET_CONFIG, Op.GET_MANIFEST, Op.OBSERVE_SEQNO]
    guarded += [Op.GET_COLLECTION_ID, Op.SELECT_BUCKET, Op.SCAN_CREATE]
    with Wire(server.ports.kv) as wire:
        assert set(wire.statuses(*(packet(op, bucket.encode(), b"{}") for op in guarded))) == {
            Status.NO_ACCESS
        }
        assert wire.statuses(packet(Op.HELLO), packet(Op.LIST_MECHANISMS), packet(Op.NOOP)) == [0, 0, 0]


def test_a_failed_login_ends_the_one_before_it(wire):
    wrong = packet(Op.AUTHENTICATE, b"PLAIN", f"\0{USER}\0wrong".encode())
    assert wire.statuses(wrong, packet(Op.GET, b"k")) == [Status.AUTH_FAILED, Status.NO_ACCESS]


@pytest.mark.parametrize(
    ("algorithm", "user", "password", "status"),
    [
        ("sha1", USER, PASSWORD, Status.SUCCESS),
        ("sha256", USER, PASSWORD, Status.SUCCESS),
        ("sha512", USER, "wrong", Status.AUTH_FAILED),
        ("sha512", "nobody", PASSWORD, Status.AUTH_FAILED),
    ],
)
def test_scram(server, algorithm, user, password, status):
    mechanism, first = f"SCRAM-{algorithm.upper()}".encode(), f"n={user},r=nonce".encode()
    with Wire(server.ports.kv) as wire:
        [challenge] = wire.exchange(packet(Op.AUTHENTICATE, mechanism, b"n,," + first))
        assert challenge.status == Status.AUTH_CONTINUE
        nonce, salt, rounds = (field[2:] for field in challenge.value.split(b","))
        salted = hashlib.pbkdf2_hmac(algorithm, password.encode(), b64decode(salt), int(rounds))
        key, final = hmac.digest(salted, b"Client Key", algorithm), b"c=biws,r=" + nonce
        transcript = b",".join([first, challenge.value, final])
        signature = hmac.digest(hashlib.new(algorithm, key).digest(), transcript, algorithm)
        proof = b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
        step = packet(Op.AUTHENTICATE_STEP, mechanism, final + b",p=" + proof)
        assert wire.statuses(step, step) == [status, Status.AUTH_FAILED]


@pytest.mark.parametrize(
    "bad",
    [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        HEADER.pack(0x80, Op.UPSERT, 1, 8, 0, 0, (30 << 20) + 1, 0, 0),
        HEADER.pack(0x80, Op.GET, 5, 0, 0, 0, 4, 0, 0) + b"four",
    ],
)
def test_a_bad_packet_closes_only_its_own_connection(server, bucket, wire, bad):
    with Wire(server.ports.kv) as other:
        other.log_in(bucket).socket.sendall(upsert(b"before", b"1") + bad)
        assert (other.read().status, other.read()) == (Status.SUCCESS, None)
    assert wire.exchange(packet(Op.GET, b"before"))[0].value == b"1"


def test_a_large_packet_is_not_taken_before_login(server):
    with Wire(server.ports.kv) as wire:
        wire.socket.sendall(HEADER.pack(0x80, Op.HELLO, 0, 0, 0, 0, 1 << 20, 0, 0))
        assert wire.read() is None


def test_refusals_keep_the_connection(wire):
    cases = [
        (packet(0x7E), Status.UNKNOWN_COMMAND),
        (upsert(b"", b"1"), Status.INVALID),
        (upsert(b"k" * 251, b"1"), Status.INVALID),
        (upsert(b"\xff", b"1"), Status.INVALID),
        (packet(Op.UPSERT, b"k", b"1"), Status.INVALID),
        (upsert(b"k", b"1", datatype=2), Status.INVALID),
        (upsert(b"k", b"[" * 5000 + b"]" * 5000), Status.INVALID),
        (upsert(b"k", b"1", frames=b"\x11\x09"), Status.DURABILITY_LEVEL_INVALID),
        (upsert(b"k", b"1", frames=b"\x43bob"), Status.NOT_SUPPORTED),
        (upsert(b"k", bytes((20 << 20) + 1)), Status.TOO_LARGE),
        (packet(Op.GET, b"k"), Status.NOT_FOUND),
    ]
    assert wire.statuses(*(sent for sent, _ in cases)) == [status for _, status in cases]


def test_random_requests_each_get_an_answer(wire):
    chance = random.Random(7)
    opcodes = sorted(set(Op) - {Op.HELLO, Op.AUTHENTICATE, Op.AUTHENTICATE_STEP, Op.GET_AND_LOCK})

    def spec():
        path, value = (
            chance.choice([b"", b"a", b"[0]", b"$document", b"\xff"]),
            chance.choice([b"", b"1", b"{"]),
        )
        head = struct.pack(
            ">BBH", chance.choice([0, 1, 4, *range(0xC5, 0xD3)]), chance.choice([0, 1, 4, 20]), len(path)
        )
        return head + chance.choice([path, len(value).to_bytes(4) + path + value])

    for _ in range(30):
        packets = [
            packet(
                chance.choice(opcodes + [Op.LOOKUP_IN, Op.MUTATE_IN] * 5),
                chance.choice([b"a", b"b", b"c", chance.randbytes(2)]),
                chance.choice([b"", b"{}", b"5", chance.randbytes(9), spec(), spec(), spec() + spec()]),
                chance.choice([bytes, chance.randbytes])(chance.choice([0, 0, 1, 4, 8, 20, 28])),
                frames=chance.randbytes(chance.choice([0, 0, 0, 2])),
                opaque=opaque,
            )
            for opaque in range(200)
        ]
        replies = wire.exchange(*packets)
        assert [reply.opaque for reply in replies] == list(range(200))
        assert Status.INTERNAL not in {reply.status for reply in replies}


def test_pipelined_requests_take_effect_in_order(wire):
    chance, model, packets, expected = random.Random(1), {}, [], []
    for number in range(1500):
        key = b"k%d" % chance.randrange(40)
        kind = chance.choice(["get", "upsert", "remove", "increment"])
        if kind == "get":
            packets.append(packet(Op.GET, key))
            expected.append(b"%d" % model[key] if key in model else None)
        elif kind == "upsert":
            packets.append(upsert(key, b"%d" % number))
            model[key] = number
            expected.append(b"")
        elif kind == "remove":
            packets.append(packet(Op.REMOVE, key))
            expected.append(None if model.pop(key, None) is None else b"")
        else:
            packets.append(increment(key))
            model[key] = model.get(key, 0) + 1
            expected.append(model[key].to_bytes(8))
    assert [None if reply.status else reply.value for reply in wire.exchange(*packets)] == expected


def test_pipelined_writes_share_commits(wire):
    replies = wire.exchange(*(upsert(b"k%d" % number, b"1") for number in range(500)))
    # The writes of one commit have consecutive CAS values.
    assert len({reply.cas - position for position, reply in enumerate(replies)}) < 20


def test_a_client_that_does_not_read_is_made_to_wait(server, bucket, wire):
    body, count = bytes(1 << 20), 40
    assert not any(wire.statuses(*(upsert(b"k%d" % number, body) for number in range(count))))
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    with Wire(server.ports.kv) as greedy:
        greedy.log_in(bucket).socket.settimeout(0.5)
        gets = b"".join(packet(Op.GET, b"k%d" % (number % count)) for number in range(100 * count))
        with pytest.raises(TimeoutError):
            for _ in range(2000):
                greedy.socket.sendall(gets)
        assert process.memory_info().rss - before < 200 << 20
        assert wire.statuses(packet(Op.NOOP)) == [0]
        greedy.socket.settimeout(60)
        assert all(greedy.read().value == body for _ in range(2 * count))


def test_a_collection_of_another_bucket_is_out_of_reach(server, client, bucket, wire):
    other = bucket + "-other"
    client.ensure(f"{other}.s.c")
    with Wire(server.ports.kv) as neighbour:
        _, found = neighbour.log_in(other).exchange(
            HELLO_COLLECTIONS, packet(Op.GET_COLLECTION_ID, value=b"s.c")
        )
        write = upsert(leb128(int.from_bytes(found.extras[8:])) + b"k", b"1")
        assert neighbour.statuses(write) == [0]
    assert wire.statuses(HELLO_COLLECTIONS, write) == [0, Status.UNKNOWN_COLLECTION]
    client.call("DELETE", f"/pools/default/buckets/{other}")


def test_acknowledged_writes_survive_a_kill(own_server):
    own_server.client.ensure("b")
    keys = [b"k%d" % number for number in range(300)]
    with Wire(own_server.ports.kv) as wire:
        assert not any(wire.log_in("b").statuses(*(upsert(key, key) for key in keys)))
        own_server.kill()
    own_server.start()
    with Wire(own_server.ports.management) as wire:
        assert [
            reply.value for reply in wire.log_in("b").exchange(*(packet(Op.GET, key) for key in keys))
        ] == keys
        assert own_server.stop() == 0
        assert wire.read() is None
    assert "Traceback" not in own_server.log.read_text()

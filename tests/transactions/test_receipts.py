"""The moments around an SDK's commit, played on the wire so that a crash can fall between any two."""

import json

import pytest
from kv.wire import NO_FLAGS_OR_EXPIRY, packet
from transactions.steps import DURABLE, RECORD, begin, change, commit, connected, look_up, one_by_one, stage

from tidemill.api.kv.codes import Op, Status


def test_after_a_crash_a_commit_is_still_known_and_its_repeats_undo_nothing(own_server):
    client = own_server.client
    client.ensure("b")
    client.put("b", "old", 0)
    with connected(own_server, "b", "sdk") as wire:
        assert (
            one_by_one(wire, begin(), stage(b"new", "insert"), stage(b"old", "remove"), commit("b"))
            == [0] * 4
        )
    own_server.kill()
    own_server.start()
    assert (client.get("b", "new"), client.get("b", "old")) == ({"n": 1}, None)
    client.delete("b", "new")
    client.put("b", "old", "again")
    remove = packet(Op.REMOVE, b"old", frames=DURABLE)
    insert = packet(Op.INSERT, b"new", b'{"n":1}', NO_FLAGS_OR_EXPIRY, frames=DURABLE)
    with connected(own_server, "b", "sdk") as wire:
        [staged] = wire.exchange(look_up(b"new", b"txn"))
        assert json.loads(staged.value[6:])["id"] == {"atmpt": "one"}
        assert one_by_one(wire, commit("b"), remove, insert) == [0] * 3
        assert (client.get("b", "new"), client.get("b", "old")) == (None, "again")
        assert one_by_one(wire, remove) == [0]
        assert client.get("b", "old") is None


@pytest.mark.parametrize("mishap", ["crash", "lost connection"])
def test_a_request_that_may_be_a_repeat_or_not_is_refused_once(request, mishap):
    server = request.getfixturevalue("own_server" if mishap == "crash" else "server")
    client, bucket = server.client, "in-doubt"
    client.ensure(bucket)
    client.put(bucket, "old", 0)
    remove = packet(Op.REMOVE, b"old", frames=DURABLE)
    insert = packet(Op.INSERT, b"new", b'{"n":1}', NO_FLAGS_OR_EXPIRY, frames=DURABLE)
    with connected(server, bucket, "sdk") as first:
        steps = begin(), stage(b"new", "insert"), stage(b"old", "remove"), commit(bucket), remove, insert
        assert one_by_one(first, *steps) == [0] * 6
        if mishap == "crash":
            server.kill()
            server.start()
        client.delete(bucket, "new")
        client.put(bucket, "old", "again")
        with connected(server, bucket, "sdk") as wire:
            assert one_by_one(wire, remove, insert) == [Status.INTERNAL] * 2
            assert (client.get(bucket, "new"), client.get(bucket, "old")) == (None, "again")
            assert one_by_one(wire, remove, insert) == [0, 0]
    assert (client.get(bucket, "new"), client.get(bucket, "old")) == ({"n": 1}, None)


def test_an_insert_of_another_body_is_not_taken_for_a_repeat(server, client, bucket):
    client.put(bucket, "old", 0)
    other, repeat = (
        packet(Op.INSERT, b"new", body, NO_FLAGS_OR_EXPIRY, frames=DURABLE) for body in (b"2", b'{ "n":1}')
    )
    with connected(server, bucket, bucket) as wire:
        steps = begin(), stage(b"new", "insert"), stage(b"old", "remove"), commit(bucket), other, repeat
        assert one_by_one(wire, *steps) == [0, 0, 0, 0, Status.EXISTS, 0]


@pytest.mark.parametrize(("client_id", "frames"), [("other", DURABLE), ("sdk", b"")])
def test_no_other_removal_is_taken_for_a_repeat(server, client, bucket, client_id, frames):
    client.put(bucket, "old", 0)
    with (
        connected(server, bucket, bucket + "sdk") as wire,
        connected(server, bucket, bucket + client_id) as other,
    ):
        assert (
            one_by_one(wire, begin(), stage(b"new", "insert"), stage(b"old", "remove"), commit(bucket))
            == [0] * 4
        )
        client.put(bucket, "old", "again")
        assert other.statuses(packet(Op.REMOVE, b"old", frames=frames)) == [0]
    assert client.get(bucket, "old") is None


def test_an_attempt_that_was_called_aborted_never_commits(server, client, bucket):
    client.put(bucket, "old", 0)
    with connected(server, bucket, bucket) as wire:
        [state] = wire.exchange(look_up(RECORD, b"attempts.one.st"))
        assert state.value.endswith(b'"ABORTED"')
        statuses = one_by_one(wire, begin(), stage(b"new", "insert"), stage(b"old", "remove"), commit(bucket))
    assert statuses == [0, 0, 0, Status.SPEC_FAILED]
    assert (client.get(bucket, "new"), client.get(bucket, "old")) == (None, 0)


@pytest.mark.parametrize(
    "request_",
    [
        change(RECORD, {"other": 1}),
        change(RECORD, {"attempts.one.st": 5}),
        change(RECORD, {f"attempts.{'x' * 200}.st": "PENDING"}),
        change(b"k", {"txn": [], "txn.op.crc32": "0"}),
        change(RECORD, {"attempts.one.st": "PENDING", "attempts.one.exp": 10**400}),
        change(b"k", {"txn": {"id": {"atmpt": "one"}, "op": {"type": "insert"}}, "txn.op.crc32": "0"}),
        stage(b"k", "sideways"),
    ],
)
def test_a_malformed_step_is_refused(server, bucket, request_):
    with connected(server, bucket, bucket) as wire:
        assert wire.statuses(request_)[0] in (Status.INVALID, Status.SPEC_FAILED)

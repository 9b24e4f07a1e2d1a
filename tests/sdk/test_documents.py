from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from couchbase import exceptions as errors
from couchbase.auth import PasswordAuthenticator
from couchbase.diagnostics import PingState, ServiceType
from couchbase.durability import ClientDurability, DurabilityLevel, PersistTo, ReplicateTo, ServerDurability
from couchbase.kv_range_scan import PrefixScan, RangeScan, SamplingScan, ScanTerm
from couchbase.mutation_state import MutationState
from couchbase.options import DeltaValue, PingOptions, SignedInt64
from couchbase.transcoder import RawBinaryTranscoder, RawStringTranscoder
from servers import PASSWORD, USER, eventually

from tidemill.client import ClientError

HOUR = timedelta(hours=1)


def lifetime(collection, key):
    """Hours left, or None."""
    expiry = collection.get(key, with_expiry=True).expiry_time
    return expiry and round((expiry - datetime.now()) / HOUR)


def test_connecting(server, connect, bucket):
    with pytest.raises(errors.AuthenticationException):
        connect(PasswordAuthenticator(USER, "wrong"))
    plain = connect(PasswordAuthenticator.ldap_compatible(USER, PASSWORD), server.ports.management)
    with pytest.raises(errors.BucketNotFoundException):
        plain.bucket("missing")
    report = plain.bucket(bucket).ping(PingOptions(service_types=[ServiceType.KeyValue]))
    assert {endpoint.state for endpoint in report.endpoints[ServiceType.KeyValue]} == {PingState.OK}


def test_a_documents_life(collection):
    first = collection.insert("k", {"n": 1})
    with pytest.raises(errors.DocumentExistsException):
        collection.insert("k", {})
    second = collection.replace("k", {"n": 2}, cas=first.cas)
    assert second.mutation_token().sequence_number > first.mutation_token().sequence_number
    with pytest.raises(errors.CasMismatchException):
        collection.replace("k", {}, cas=first.cas)
    with pytest.raises(errors.CasMismatchException):
        collection.remove("k", cas=first.cas)
    for found in [collection.get("k"), collection.get_any_replica("k"), *collection.get_all_replicas("k")]:
        assert (found.value, found.cas) == ({"n": 2}, second.cas)
    assert collection.exists("k").exists
    collection.remove("k", cas=second.cas)
    assert not collection.exists("k").exists
    for call, *arguments in [
        (collection.get,),
        (collection.remove,),
        (collection.replace, {}),
        (collection.touch, HOUR),
        (collection.get_and_touch, HOUR),
        (collection.get_and_lock, HOUR),
        (collection.unlock, 1),
        (collection.binary().append, b"x"),
    ]:
        with pytest.raises(errors.DocumentNotFoundException):
            call("k", *arguments)


def test_documents_are_shared_with_the_rest_api(collection, client, bucket):
    collection.upsert("clé/1", {"big": 2**70})
    client.put(f"{bucket}.shop.orders", "other", [1.0])
    assert client.get(f"{bucket}.shop.orders", "clé/1") == {"big": 2**70}
    assert collection.get("other").value == [1.0]


def test_expiry(collection):
    collection.upsert("k", 1, expiry=HOUR)
    collection.replace("k", 2, preserve_expiry=True)
    assert lifetime(collection, "k") == 1
    collection.touch("k", 1000 * HOUR)
    assert lifetime(collection, "k") == 1000
    collection.upsert("k", 3)
    assert lifetime(collection, "k") is None
    assert collection.get_and_touch("k", timedelta(seconds=1)).value == 3
    eventually(lambda: collection.exists("k").exists, False)


def test_a_lock_holds_against_every_api(collection, client, bucket):
    collection.upsert("k", 1)
    cas = collection.get_and_lock("k", timedelta(seconds=30)).cas
    assert collection.get("k").cas == 2**64 - 1
    with pytest.raises(errors.DocumentLockedException):
        collection.upsert("k", 2, timeout=timedelta(milliseconds=500))
    with pytest.raises(ClientError, match="locked"):
        client.put(f"{bucket}.shop.orders", "k", 2)
    with pytest.raises(errors.CasMismatchException):
        collection.unlock("k", cas + 1)
    collection.unlock("k", cas)
    with pytest.raises(errors.DocumentNotLockedException):
        collection.unlock("k", cas)
    collection.replace("k", 3, cas=collection.get_and_lock("k", timedelta(seconds=30)).cas)
    assert collection.get_and_touch("k", HOUR).value == 3


@pytest.mark.parametrize(
    "durability",
    [
        ServerDurability(DurabilityLevel.MAJORITY),
        ServerDurability(DurabilityLevel.PERSIST_TO_MAJORITY),
        ClientDurability(ReplicateTo.NONE, PersistTo.ONE),
    ],
)
def test_durability(collection, durability):
    assert collection.upsert("k", 1, durability=durability).cas == collection.get("k").cas


def test_bytes_and_text(collection):
    raw, text = RawBinaryTranscoder(), RawStringTranscoder()
    collection.upsert("bytes", b"\x1e\xff", transcoder=raw, expiry=HOUR)
    collection.binary().append("bytes", b">")
    collection.binary().prepend("bytes", b"\0")
    assert collection.get("bytes", transcoder=raw).value == b"\0\x1e\xff>"
    assert collection.get("bytes", transcoder=raw, with_expiry=True).expiry_time is not None
    collection.upsert("text", "", transcoder=text)
    assert collection.get("text", transcoder=text).value == ""
    with pytest.raises(errors.ValueTooLargeException):
        collection.upsert("huge", bytes((20 << 20) + 1), transcoder=raw)


def test_counters(collection):
    binary = collection.binary()
    with pytest.raises(errors.DocumentNotFoundException):
        binary.increment("n", initial=SignedInt64(-1))
    assert binary.increment("n", initial=SignedInt64(5), expiry=HOUR).content == 5
    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(lambda _: binary.increment("n").content, range(100))) == list(range(6, 106))
    assert (binary.decrement("n", delta=DeltaValue(999)).content, lifetime(collection, "n")) == (0, 1)
    collection.upsert("n", 2**64 - 1)
    assert binary.increment("n", delta=DeltaValue(3)).content == 2
    collection.upsert("n", "text")
    with pytest.raises(errors.DeltaInvalidException):
        binary.increment("n")


def test_batches(collection):
    documents = {f"k{n}": {"n": n} for n in range(3000)}
    assert collection.upsert_multi(documents).all_ok
    assert set(collection.insert_multi({"k0": 0, "new": 0}).exceptions) == {"k0"}
    assert set(collection.replace_multi({"new": 1, "missing": 1}).exceptions) == {"missing"}
    found = collection.get_multi([*documents, "missing"])
    assert {key: result.value for key, result in found.results.items()} == documents
    assert isinstance(found.exceptions["missing"], errors.DocumentNotFoundException)
    keys = ["k1", "k2"]
    assert collection.touch_multi(keys, HOUR).all_ok
    locked = collection.get_and_lock_multi(keys, timedelta(seconds=30))
    assert collection.unlock_multi(locked) == dict.fromkeys(keys)
    assert collection.remove_multi(keys).all_ok
    assert not any(result.exists for result in collection.exists_multi(keys).results.values())


def test_scans(collection):
    keys = [f"k{n:04}" for n in range(2500)]
    collection.upsert_multi({key: {"id": key} for key in keys})
    state = MutationState(collection.upsert("é", {"id": "é"}, expiry=HOUR))
    collection.remove(keys.pop())

    def ids(scan, **options):
        return [row.id for row in collection.scan(scan, ids_only=True, **options)]

    assert ids(RangeScan(), consistent_with=state) == [*keys, "é"]
    assert ids(PrefixScan("k001"), batch_item_limit=3) == keys[10:20]
    assert ids(RangeScan(ScanTerm("k0001", exclusive=True), ScanTerm("k0003"))) == keys[2:4]
    assert ids(RangeScan(ScanTerm("k0001"), ScanTerm("k0003", exclusive=True))) == keys[1:3]
    assert ids(PrefixScan("none")) == []
    [row] = collection.scan(PrefixScan("é"))
    assert (row.content_as[dict], row.cas) == ({"id": "é"}, collection.get("é").cas)
    assert row.expiry_time > datetime.now()
    sample = ids(SamplingScan(50, seed=1))
    assert len(set(sample)) == 50
    assert sample == ids(SamplingScan(50, seed=1)) != ids(SamplingScan(50, seed=2))

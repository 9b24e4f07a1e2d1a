from datetime import datetime, timedelta

import pytest
from couchbase import exceptions as errors
from couchbase.management.buckets import BucketSettings, BucketType, CreateBucketSettings, StorageBackend
from couchbase.management.collections import CreateCollectionSettings, UpdateCollectionSettings

HOUR = timedelta(hours=1)


def test_buckets(cluster, bucket):
    buckets, name = cluster.buckets(), bucket + "-made"
    settings = CreateBucketSettings(
        name=name, ram_quota_mb=256, num_replicas=2, storage_backend=StorageBackend.MAGMA
    )
    buckets.create_bucket(settings)
    with pytest.raises(errors.BucketAlreadyExistsException):
        buckets.create_bucket(settings)
    with pytest.raises(errors.BucketNotFlushableException):
        buckets.flush_bucket(name)
    buckets.update_bucket(BucketSettings(name=name, flush_enabled=True, max_expiry=HOUR))
    found = buckets.get_bucket(name)
    assert (found.num_replicas, found.storage_backend, found.max_expiry) == (2, StorageBackend.MAGMA, HOUR)
    assert {bucket, name} <= {each.name for each in buckets.get_all_buckets()}

    documents = cluster.bucket(name).default_collection()
    documents.upsert("k", 1)
    assert documents.get("k", with_expiry=True).expiry_time <= datetime.now() + HOUR
    buckets.flush_bucket(name)
    assert not documents.exists("k").exists

    buckets.drop_bucket(name)
    for call in (buckets.get_bucket, buckets.drop_bucket, buckets.flush_bucket):
        with pytest.raises(errors.BucketDoesNotExistException):
            call(name)


@pytest.mark.parametrize(
    "settings",
    [{"name": "a b"}, {"name": "m", "bucket_type": BucketType.MEMCACHED}, {"name": "r", "num_replicas": 9}],
)
def test_bad_bucket_settings(cluster, settings):
    with pytest.raises(errors.InvalidArgumentException):
        cluster.buckets().create_bucket(CreateBucketSettings(ram_quota_mb=100, **settings))


def test_scopes_and_collections(cluster, bucket, collection):
    manager = cluster.bucket(bucket).collections()
    manager.create_collection("shop", "carts", CreateCollectionSettings(max_expiry=HOUR))
    manager.update_collection("shop", "orders", UpdateCollectionSettings(max_expiry=2 * HOUR))
    [shop] = [scope for scope in manager.get_all_scopes() if scope.name == "shop"]
    assert {each.name: each.max_expiry for each in shop.collections} == {"carts": HOUR, "orders": 2 * HOUR}
    for error, call, *arguments in [
        (errors.ScopeAlreadyExistsException, manager.create_scope, "shop"),
        (errors.CollectionAlreadyExistsException, manager.create_collection, "shop", "carts"),
        (errors.ScopeNotFoundException, manager.create_collection, "missing", "carts"),
        (errors.CollectionNotFoundException, manager.drop_collection, "shop", "missing"),
        (errors.InvalidArgumentException, manager.create_scope, "_reserved"),
    ]:
        with pytest.raises(error):
            call(*arguments)
    manager.drop_scope("shop")
    with pytest.raises(errors.ScopeNotFoundException):
        collection.get("k")


def test_a_client_follows_a_collection_that_is_made_again(cluster, bucket, collection):
    collection.upsert("old", 1)
    manager = cluster.bucket(bucket).collections()
    manager.drop_collection("shop", "orders")
    manager.create_collection("shop", "orders")
    collection.upsert("new", 2)
    assert (collection.exists("old").exists, collection.get("new").value) == (False, 2)

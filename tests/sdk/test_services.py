"""Queries, views and functions, as an application reaches them through the SDK."""

import re
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from couchbase import exceptions as errors
from couchbase import subdocument as spec
from couchbase.management import eventing
from couchbase.management.views import DesignDocument, DesignDocumentNamespace, View
from couchbase.mutation_state import MutationState
from servers import PASSWORD, USER, eventually

ARCHIVER = """
function OnUpdate(doc, meta) {
    if (meta.expiration) createTimer(Archive, new Date(meta.expiration * 1000 - 120_000), meta.id, meta.id);
}
function Archive(id) {
    archive[id] = orders[id];
}
"""


def test_the_manuals_script(own_server):
    page = (Path(__file__).parents[2] / "docs" / "sdks.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(script.replace("localhost:8091", f"127.0.0.1:{own_server.ports.management}"), {})
    assert own_server.client.get("source", "SampleDocument2") == {"a_key": "a_value"}


def test_queries(cluster, bucket, collection):
    state = MutationState(*(collection.upsert(f"k{n}", {"n": n}) for n in range(5)))
    shop = cluster.bucket(bucket).scope("shop")
    statement = "SELECT RAW n FROM orders WHERE n > $least ORDER BY n"
    for options in [{"consistent_with": state}, {"adhoc": False}, {"adhoc": False}]:
        assert list(shop.query(statement, named_parameters={"least": 2}, **options)) == [3, 4]
    with pytest.raises(errors.ParsingFailedException):
        list(cluster.query("SELECT FROM"))
    with pytest.raises(errors.KeyspaceNotFoundException):
        list(shop.query("SELECT * FROM absent"))


def test_query_indexes(collection):
    indexes = collection.query_indexes()
    indexes.create_index("by_n", ["n"], deferred=True)
    with pytest.raises(errors.QueryIndexAlreadyExistsException):
        indexes.create_index("by_n", ["n"])
    indexes.build_deferred_indexes()
    eventually(
        lambda: [(index.name, index.state) for index in indexes.get_all_indexes()], [("by_n", "online")]
    )
    indexes.drop_index("by_n")
    with pytest.raises(errors.QueryIndexNotFoundException):
        indexes.drop_index("by_n")


def test_views(cluster, bucket):
    opened, production = cluster.bucket(bucket), DesignDocumentNamespace.PRODUCTION
    opened.default_collection().upsert_multi({f"k{n}": {"odd": n % 2} for n in range(5)})
    designs = opened.view_indexes()
    design = DesignDocument("numbers", {"parity": View("function (doc) { emit(doc.odd) }", "_count")})
    designs.upsert_design_document(design, DesignDocumentNamespace.DEVELOPMENT)
    designs.publish_design_document("numbers")
    assert [each.name for each in designs.get_all_design_documents(production)] == ["numbers"]
    rows = opened.view_query("numbers", "parity", namespace=production, group=True)
    assert [(row.key, row.value) for row in rows] == [(0, 3), (1, 2)]
    designs.drop_design_document("numbers", production)
    with pytest.raises(errors.DesignDocumentNotFoundException):
        designs.get_design_document("numbers", production)


def test_a_function_archives_a_document_before_it_expires(cluster, bucket, collection):
    cluster.bucket(bucket).collections().create_collection("shop", "archive")
    archive = cluster.bucket(bucket).scope("shop").collection("archive")
    keyspaces = {
        name: eventing.EventingFunctionKeyspace(bucket, "shop", name) for name in ("orders", "archive")
    }
    access = eventing.EventingFunctionBucketAccess.ReadWrite
    functions = cluster.eventing_functions()
    function = eventing.EventingFunction(
        bucket,
        ARCHIVER,
        source_keyspace=keyspaces["orders"],
        metadata_keyspace=eventing.EventingFunctionKeyspace(bucket),
        bucket_bindings=[
            eventing.EventingFunctionBucketBinding(alias=alias, name=keyspace, access=access)
            for alias, keyspace in keyspaces.items()
        ],
    )
    functions.upsert_function(function)
    functions.deploy_function(bucket)
    with pytest.raises(errors.EventingFunctionNotUnDeployedException):
        functions.drop_function(bucket)

    collection.upsert("k", {"total": 5})
    collection.touch("k", timedelta(seconds=121))
    eventually(lambda: archive.exists("k").exists)
    functions.undeploy_function(bucket)
    collection.touch("k", timedelta(seconds=1))
    eventually(lambda: collection.exists("k").exists, False)
    assert archive.get("k").value == {"total": 5}

    functions.drop_function(bucket)
    with pytest.raises(errors.EventingFunctionNotFoundException):
        functions.get_function(bucket)


def test_writes_pass_through_the_default_pipeline(server, cluster, bucket):
    processors = [
        {"drop": {"if": "ctx.name == 'nobody'"}},
        {"uppercase": {"field": "name"}},
    ]
    with httpx.Client(base_url=f"http://127.0.0.1:{server.ports.elastic}", auth=(USER, PASSWORD)) as elastic:
        elastic.put(f"/_ingest/pipeline/{bucket}", json={"processors": processors}).raise_for_status()
        elastic.put(f"/{bucket}/_settings", json={"index.default_pipeline": bucket}).raise_for_status()
    documents = cluster.bucket(bucket).default_collection()
    documents.upsert("k", {"name": "ada"})
    assert documents.get("k").value == {"name": "ADA"}
    changed = documents.mutate_in(
        "k", [spec.upsert("cas", spec.MutationMacro.cas()), spec.upsert("name", "bo")]
    )
    found = documents.lookup_in("k", [spec.get("cas", xattr=True), spec.get("name")])
    assert (spec.convert_macro_cas_to_cas(found.content_as[str](0)), found.content_as[str](1)) == (
        changed.cas,
        "BO",
    )
    assert documents.upsert("dropped", {"name": "nobody"}).cas == 0
    with pytest.raises(errors.InvalidArgumentException, match="name"):
        documents.upsert("refused", {})
    assert not any(
        result.exists for result in documents.exists_multi(["dropped", "refused"]).results.values()
    )

"""An aggregation gives one answer, whether it reads the text index, the documents or their columns."""

import httpx
from elasticsearch import helpers
from servers import ServerProcess

from tidemill import tuning
from tidemill.columns import tables
from tidemill.search.queries import statements
from tidemill.testing.throwaway import ThrowawayServer

TAGS = ["a", "é", None, ["b", "a", "b"], [], ["c"]]
NUMBERS = [1, None, [3, 2, 2], "4", -(2**63)]
SEARCH = {
    "index": "shop.sales.notes",
    "size": 0,
    "query": {"bool": {"must_not": {"match": {"t": "other"}}}},
    "aggs": {
        "tags": {
            "terms": {"field": "tag.keyword", "missing": "none"},
            "aggs": {"n": {"max": {"field": "n"}}, "values": {"value_count": {"field": "n"}}},
        }
    },
}


def test_several_values_none_and_binary_documents_count_alike_on_every_path(connect, monkeypatch):
    with ThrowawayServer() as server, connect(server, login := (server.user, server.password)) as es:
        server.client.ensure(SEARCH["index"])
        notes = [
            {"_id": str(n), "t": "word" if n % 7 else "other", "tag": TAGS[n % 6], "n": NUMBERS[n % 5]}
            for n in range(60)
        ]
        helpers.bulk(es, notes, index=SEARCH["index"])
        root = f"http://127.0.0.1:{server.ports.management}"
        path = "/pools/default/buckets/shop/scopes/sales/collections/notes/docs/binary"
        httpx.post(root + path, data={"value": "not JSON"}, auth=login).raise_for_status()

        def answer_of(few_matches, columns_from):
            monkeypatch.setattr(statements, "FEW_MATCHES", few_matches)
            monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", columns_from)
            reply = es.search(**SEARCH)
            counted = sum(each["doc_count"] for each in reply["aggregations"]["tags"]["buckets"])
            return reply["hits"]["total"]["value"], counted, reply["aggregations"]

        monkeypatch.setattr(tables, "TAIL_CHANGES", 10)
        for deleted, total, counted in [("1", 51, 60), ("2", 50, 59)]:  # The second is in the columns' tail.
            es.delete(index=SEARCH["index"], id=deleted)
            from_text_index = answer_of(1000, 1000)
            assert from_text_index[:2] == (total, counted)
            assert answer_of(0, 1000) == from_text_index
            assert answer_of(0, 0) == from_text_index


def test_a_restart_keeps_the_columns_of_all_fields_that_were_asked_for(tmp_path, connect):
    lines = [{"n": n % 2, "message": f"line {n % 3} " * 9} for n in range(12_000)]

    def counts(es, field):
        found = es.search(index="logs", size=0, aggs={"a": {"terms": {"field": field}}})
        return [bucket["doc_count"] for bucket in found["aggregations"]["a"]["buckets"]]

    def files():
        return set(server.data.glob("columns/*/*-search/*.rows"))

    with (
        ServerProcess(tmp_path, env={"TIDEMILL_COLUMNS_FROM_DOCUMENTS": "0"}) as server,
        connect(server) as es,
    ):
        helpers.bulk(es, lines, index="logs", chunk_size=6000)
        assert counts(es, "n") == [6000] * 2
        without_messages = files()
        assert counts(es, "message.keyword") == [4000] * 3
        assert counts(es, "unmapped") == []
        assert without_messages != (whole := files())
        server.stop()
        server.start()
        assert [counts(es, "n"), counts(es, "message.keyword")] == [[6000] * 2, [4000] * 3]
        assert files() == whole

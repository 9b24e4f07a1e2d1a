"""Generated searches, with the answers that OpenSearch 2.19 gave. generated.py records them."""

import json

import httpx
import pytest
from elastic import generated
from servers import PASSWORD, USER, ServerProcess

DOCUMENTS, *CASES = map(json.loads, generated.RECORDED.read_text().splitlines())


def failures(http, prefix, cases):
    return [
        (request, difference)
        for indices, request, expected in cases
        if (
            difference := next(
                generated.differences(generated.answer(http, prefix, indices, request), expected), None
            )
        )
    ]


def test_hits_scores_and_buckets_are_the_same(http, name):
    generated.load(http, name, DOCUMENTS)
    assert failures(http, name, CASES) == []


def test_buckets_from_columns_are_the_same(tmp_path):
    with (
        ServerProcess(tmp_path, env={"TIDEMILL_COLUMNS_FROM_DOCUMENTS": "0"}) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{server.ports.elastic}", auth=(USER, PASSWORD), timeout=60
        ) as http,
    ):
        generated.load(http, "c", DOCUMENTS)
        assert failures(http, "c", [case for case in CASES if "aggs" in case[1]][:40]) == []
    assert list((server.data / "columns").glob("*/*-search"))


@pytest.mark.parametrize("change", [lambda hits: hits[::-1], lambda hits: [["x", hits[0][1]], *hits[1:]]])
def test_the_comparison_notices_another_order_or_hit(change):
    hits = [["a", 3.0], ["b", 2.0], ["c", 1.0]]
    assert list(generated.differences({"hits": {"list": change(hits)}}, {"hits": {"list": hits}}))

"""Enrich policies of each kind, checked against plain searches of their reference data."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import shapely
from elasticsearch import helpers
from servers import eventually

AIRPORTS = "Loc_Id,Elevation,Passengers\nPDX,30.8,9391236\nRST,1317.4,183300\n0E0,6204.0,0\n"


@pytest.fixture
def reference(es, http, name):
    """Stores reference documents, and a policy over their field `k`."""

    def make(documents, kind="match", mapped=None, **options):
        es.indices.create(index=name, mappings={"properties": {"k": mapped or {"type": "keyword"}}})
        helpers.bulk(es, documents, index=name)
        policy = {"indices": name, "match_field": "k", "enrich_fields": ["v"], **options}
        http.put(f"/_enrich/policy/{name}", json={kind: policy}).raise_for_status()
        if not options.get("live"):
            es.enrich.execute_policy(name=name)

    return make


@pytest.fixture
def look_up(es, name):
    """The `v` of the matches for each of the values."""

    def run(values, **options):
        enrich = {"policy_name": name, "field": "k", "target_field": "hits", "max_matches": 128, **options}
        samples = [{"_source": value if "field" in options else {"k": value}} for value in values]
        results = es.ingest.simulate(pipeline={"processors": [{"enrich": enrich}]}, docs=samples)["docs"]
        return [[hit["v"] for hit in result["doc"]["_source"].get("hits", [])] for result in results]

    return run


def test_from_an_uploaded_file_to_an_enriched_flight(es, name):
    structure = es.text_structure.find_structure(text_files=AIRPORTS.splitlines())
    es.indices.create(index=name, mappings=structure["mappings"])
    es.ingest.put_pipeline(id=f"{name}-csv", body=structure["ingest_pipeline"])
    helpers.bulk(
        es, [{"message": row} for row in AIRPORTS.splitlines()[1:]], index=name, pipeline=f"{name}-csv"
    )

    match = {"indices": [name], "match_field": "Loc_Id", "enrich_fields": ["Elevation", "Passengers"]}
    es.enrich.put_policy(name=name, match=match)
    es.enrich.execute_policy(name=name)
    steps = []
    for code, airport in {"OriginAirportID": "origin", "DestAirportID": "destination"}.items():
        steps += [
            {"enrich": {"policy_name": name, "field": code, "target_field": airport}},
            {"rename": {"field": f"{airport}.Loc_Id", "target_field": f"{airport}.id"}},
            {"remove": {"field": code}},
        ]
    es.ingest.put_pipeline(id=name, processors=steps)

    def flown():
        flight = {"OriginAirportID": "0E0", "DestAirportID": "RST", "timestamp": "2019-10-15T08:41:22"}
        es.index(index=f"{name}-flights", id="f", document=flight, pipeline=name)
        return es.get(index=f"{name}-flights", id="f")["_source"]

    assert flown() == {
        "origin": {"id": "0E0", "Elevation": 6204.0, "Passengers": 0},
        "destination": {"id": "RST", "Elevation": 1317.4, "Passengers": 183300},
        "timestamp": "2019-10-15T08:41:22",
    }
    es.update_by_query(index=name, script={"source": "ctx._source.Passengers += 1"})
    assert flown()["destination"]["Passengers"] == 183300
    es.enrich.execute_policy(name=name)
    assert flown()["destination"]["Passengers"] == 183301


@pytest.mark.parametrize(
    ("sample", "later", "moment"),
    [
        (["15-MAR-2024", "01-DEC-2024"], "02-APR-2025", "2025-04-02T00:00"),
        (["15 march 2024", "1 may 2024"], "2 april 2025", "2025-04-02T00:00"),
        (["3/15/2024 1:05 PM", "12/1/2024 11:05 am"], "4/2/2025 3:00 pm", "2025-04-02T15:00"),
    ],
)
def test_an_uploaded_file_is_taken_by_its_own_pipeline(es, name, sample, later, moment):
    rows = [f"{number},{cell}" for number, cell in enumerate([*sample, later])]
    structure = es.text_structure.find_structure(text_files=["id,at", *rows[:-1]])
    es.indices.create(index=name, mappings=structure["mappings"])
    es.ingest.put_pipeline(id=name, body=structure["ingest_pipeline"])
    uploads = [{"_id": row[0], "message": row, "event": {"timezone": "UTC"}} for row in rows]
    helpers.bulk(es, uploads, index=name, pipeline=name)
    assert es.get(index=name, id="2")["_source"]["@timestamp"].startswith(moment)


def test_a_batch_that_misses_the_cache_gets_each_its_own_match(es, name, reference):
    reference(
        [{"k": f"key{n}", "v": n, "large": "x" * (n % 7 * 100)} for n in range(3000)],
        enrich_fields=["v", "large"],
    )
    steps = [{"enrich": {"policy_name": name, "field": field, "target_field": field}} for field in "ab"]
    es.ingest.put_pipeline(id=name, processors=[{"append": {"field": "once", "value": 1}}, *steps])
    es.indices.create(index=f"{name}-out", mappings={"enabled": False})
    flights = [{"_id": n, "a": f"key{n * 7 % 3000}", "b": f"key{n * 3}"} for n in range(1500)]
    helpers.bulk(es, flights, index=f"{name}-out", pipeline=name, chunk_size=1500)
    for hit in helpers.scan(es, index=f"{name}-out"):
        n, source = int(hit["_id"]), hit["_source"]
        assert (source["a"]["v"], source["once"]) == (n * 7 % 3000, [1])
        assert source["b"]["v"] == n * 3 if n < 1000 else source["b"] == f"key{n * 3}"
    [node] = es.nodes.stats(metric="ingest")["nodes"].values()
    assert node["ingest"]["pipelines"][name]["count"] == 1500


def test_ranges_match_as_a_plain_search_does(reference, look_up):
    chance = random.Random(3)
    starts = [chance.randrange(-5000, 5000) for _ in range(400)]
    spans = [(start, start + chance.randrange(10 ** chance.randrange(5))) for start in starts]
    documents = [{"k": {"gte": low, "lt": high + 1}, "v": n} for n, (low, high) in enumerate(spans)]
    reference([*documents, {"k": [{"lte": -4000}, {"gt": 4000}], "v": -1}], "range", {"type": "long_range"})
    points = [chance.randrange(-6000, 6000) for _ in range(100)] + [
        end for span in spans[:30] for end in span
    ]
    inside = [[n for n, (low, high) in enumerate(spans) if low <= point <= high] for point in points]
    assert look_up(points) == [
        (found + [-1] * (not -4000 < point <= 4000))[:128]
        for point, found in zip(points, inside, strict=True)
    ]


def test_fractional_ranges_keep_their_open_ends(reference, look_up):
    bands = [{"k": {"gte": -1.5, "lt": 0}, "v": "cold"}, {"k": {"gte": 0, "lte": 0.25}, "v": "mild"}]
    reference(bands, "range", {"type": "double_range"})
    assert look_up([-1.5, -1e-300, -0.0, "0.25", 0.2500001]) == [["cold"], ["cold"], ["mild"], ["mild"], []]


@pytest.mark.parametrize("relation", ["intersects", "within", "contains", "disjoint"])
def test_shapes_match_as_a_plain_search_does(reference, look_up, relation):
    chance = random.Random(4)

    def shape():
        centre = shapely.Point(chance.uniform(-20, 20), chance.uniform(-20, 20))
        return (
            centre.buffer(chance.choice([0.001, 1, 5, 30]), quad_segs=1) if chance.random() < 0.8 else centre
        )

    shapes, inputs = [shape() for _ in range(100)], [shape() for _ in range(30)]
    reference([{"k": each.wkt, "v": n} for n, each in enumerate(shapes)], "geo_match", {"type": "geo_shape"})
    expected = [[n for n, each in enumerate(shapes) if getattr(each, relation)(given)] for given in inputs]
    assert look_up([given.wkt for given in inputs], shape_relation=relation) == expected
    assert any(expected)


def test_shapes_may_cross_the_date_line(reference, look_up):
    ring = [[170, 10], [170, -10], [-170, -10], [-170, 10], [170, 10]]
    shapes = [
        {"type": "envelope", "coordinates": [[170, 10], [-170, -10]]},
        {"type": "Polygon", "coordinates": [ring]},
    ]
    reference([{"k": each, "v": n} for n, each in enumerate(shapes)], "geo_match", {"type": "geo_shape"})
    assert look_up([[175, 0], [-175, 0], [0, 0]]) == [[0, 1], [0, 1], []]


def test_several_fields_match_together(reference, look_up):
    documents = [{"k": "us", "zip": [1, 2], "v": "a"}, {"k": "de", "zip": 1, "v": "b"}, {"k": "us", "v": "c"}]
    reference(documents, match_field=["k", "zip"])
    inputs = [{"c": "us", "z": "2"}, {"c": "de", "z": 2}, {"c": ["us", "de"], "z": 1}]
    assert look_up(inputs, field=["c", "z"]) == [["a"], [], ["a", "b"]]


def test_a_live_policy_follows_every_change(es, name, reference, look_up):
    chance, model = random.Random(5), {}
    reference([], live=True, query={"bool": {"must_not": {"term": {"hidden": True}}}})
    for step in range(4):
        lines = []
        for n in range(150):
            key = str(chance.randrange(120))
            model.pop(key, None)
            if chance.random() < 0.15 * step:
                lines.append({"delete": {"_id": key}})
            else:
                model[key] = {
                    "k": chance.choice(["a", "a", ["a", "b"], "c"]),
                    "v": f"{step}/{n}",
                    "hidden": n < 9,
                }
                lines += [{"index": {"_id": key}}, model[key]]
        es.bulk(index=name, operations=lines)
        expected = [
            [row["v"] for row in model.values() if k in row["k"] and not row["hidden"]] for k in "abc"
        ]
        eventually(lambda: look_up(list("abc")), expected)

    es.indices.delete(index=name)
    eventually(lambda: look_up(["a"]), [[]])
    es.index(index=name, document={"k": "a", "v": "again"})
    eventually(lambda: look_up(["a"]), [["again"]])


@pytest.mark.parametrize(
    "unfit", [{"k": {"type": "nested"}}, {"k.id": {"type": "keyword"}, "colour": {"type": "long"}}]
)
def test_a_live_policy_goes_on_following_while_it_cannot_be_rebuilt(es, http, name, look_up, unfit):
    es.index(index=name, id="1", document={"k": {"id": "a"}, "v": "old", "colour": "red"})
    policy = {"indices": f"{name}*", "match_field": "k.id", "enrich_fields": ["v"], "live": True}
    policy["query"] = {"term": {"colour": "red"}}
    http.put(f"/_enrich/policy/{name}", json={"match": policy}).raise_for_status()
    es.indices.create(index=f"{name}-more", mappings={"properties": unfit})
    es.update(index=name, id="1", doc={"v": "new"})
    eventually(lambda: look_up(["a"]), [["new"]])
    es.enrich.delete_policy(name=name)


def test_a_policy_in_use_is_replaced_with_no_gap(es, http, name, reference):
    reference([{"k": f"key{n}", "v": 1, "w": 2} for n in range(300)])
    es.ingest.put_pipeline(
        id=name, processors=[{"enrich": {"policy_name": name, "field": "k", "target_field": "hit"}}]
    )

    def replace(field, **options):
        policy = {"indices": name, "match_field": "k", "enrich_fields": [field], **options}
        return http.put(f"/_enrich/policy/{name}?replace=true", json={"match": policy}).status_code

    def enriched():
        results = es.ingest.simulate(id=name, docs=[{"_source": {"k": f"key{n}"}} for n in range(300)])[
            "docs"
        ]
        return {"".join(result["doc"]["_source"].get("hit", ())) for result in results}

    with ThreadPoolExecutor(1) as thread:
        replacing = thread.submit(lambda: [replace(field) for field in "wvwvwvw"])
        while not replacing.done():
            assert enriched() in ({"kv"}, {"kw"})
    assert replacing.result() == [200] * 7
    assert (replace("v", match_field="absent"), replace("v", match_field=["k", "v"])) == (500, 409)
    assert enriched() == {"kw"}


def test_a_failed_execution_leaves_the_old_snapshot(es, client, name, reference, look_up, refusal):
    reference([{"k": "10.0.0.0/8", "v": "lan"}], "range", {"type": "ip_range"})
    client.put(name, "bad", {"k": "everywhere"})
    assert refusal(es.enrich.execute_policy, name=name) == (500, "exception")
    assert look_up(["10.1.2.3", "::1"]) == [["lan"], []]


def test_tables_and_followers_outlive_a_crash(own_server, connect):
    own_server.client.ensure("rates")
    own_server.client.put("rates", "eur", {"k": "eur", "v": 1})
    es = connect(own_server)
    for name, live in (("fixed", False), ("live", True)):
        es.enrich.put_policy(
            name=name, match={"indices": "rates", "match_field": "k", "enrich_fields": "v", "live": live}
        )
    es.enrich.execute_policy(name="fixed")
    steps = [
        {"enrich": {"policy_name": name, "field": "k", "target_field": name}} for name in ("fixed", "live")
    ]
    es.ingest.put_pipeline(id="both", processors=steps)
    own_server.kill()
    own_server.start().client.put("rates", "eur", {"k": "eur", "v": 2})
    es = connect(own_server)
    eventually(
        lambda: es.ingest.simulate(id="both", docs=[{"_source": {"k": "eur"}}])["docs"][0]["doc"]["_source"],
        {"k": "eur", "fixed": {"k": "eur", "v": 1}, "live": {"k": "eur", "v": 2}},
    )


def test_the_manual(own_server, connect):
    manual = (Path(__file__).parents[2] / "docs/enrich.md").read_text()
    es = connect(own_server)
    for method, path, body in re.findall(r"^(PUT|POST) (\S+)\n(\{.*)?", manual, re.MULTILINE):
        own_server.client.call(method, f"/_p/elastic{path}", content=body)
    stored = re.search("is stored as `(.*)`", manual)[1]
    assert es.get(index="flights", id="1")["_source"] == json.loads(stored)
    es.index(index="flights", id="2", document={"from": "PDX", "town": "Portland"}, pipeline="heights")
    assert es.get(index="flights", id="2")["_source"]["place"]["elevation"] == 31


def test_a_policy_s_status_counts_its_rows_and_names_fields_that_nothing_has(es, http, name, reference):
    def status():
        return next(it for it in http.get("/_enrich/_status").json()["policies"] if it["name"] == name)

    documents = [{"_id": key, "k": key, "v": {"w": 1}} for key in "abc"]
    reference([*documents, {"has": "no key"}], live=True, enrich_fields=["v.*", "vv"])
    assert [status()[fact] for fact in ("state", "rows", "absent_fields")] == ["ready", 3, ["vv"]]
    es.index(index=name, id="a", document={"k": "z"})
    es.delete(index=name, id="b")
    eventually(lambda: status()["rows"], 2)

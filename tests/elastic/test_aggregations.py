"""What the recorded searches cannot show: large inputs, unmapped fields, and exact percentiles."""

import statistics
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from elasticsearch import helpers

from tidemill.search.aggregations import metrics


def result(es, index, aggregation, **options):
    return es.search(index=index, size=0, aggs={"a": aggregation}, **options)["aggregations"]["a"]


def pairs(found):
    return [(bucket.get("key_as_string", bucket["key"]), bucket["doc_count"]) for bucket in found["buckets"]]


@pytest.mark.parametrize("has_arrays", [False, True])
def test_the_first_of_many_terms(es, name, has_arrays):
    tags = [[n * n % 2203] for n in range(1300)] + [[5, 7]] * (9 if has_arrays else 0) + [[]] * 20
    helpers.bulk(es, [{"tag": each} for each in tags], index=name)
    counts = sorted(
        Counter(tag for each in tags for tag in each).items(), key=lambda pair: (-pair[1], pair[0])
    )
    reply = es.search(index=name, size=0, aggs={"a": {"terms": {"field": "tag", "size": 3}}})
    assert pairs(reply["aggregations"]["a"]) == counts[:3]
    assert reply["aggregations"]["a"]["sum_other_doc_count"] == sum(count for _, count in counts[3:])
    assert reply["hits"]["total"]["value"] == len(tags)
    paged, composite = [], {"sources": [{"tag": {"terms": {"field": "tag"}}}], "size": 400}
    while (page := result(es, name, {"composite": composite}))["buckets"]:
        paged += [(bucket["key"]["tag"], bucket["doc_count"]) for bucket in page["buckets"]]
        composite["after"] = page["after_key"]
    assert paged == sorted(counts)


def test_percentiles_and_spread(es, name):
    values = [n * n % 37 / 4 for n in range(101)]
    helpers.bulk(es, [{"_index": f"{name}-{n % 2}", "x": value} for n, value in enumerate(values)])
    cuts = statistics.quantiles(values, n=1000, method="inclusive")
    found = result(es, f"{name}-*", {"percentiles": {"field": "x", "percents": [50, 99.5, 12.5]}})["values"]
    assert found == pytest.approx({"12.5": cuts[124], "50.0": cuts[499], "99.5": cuts[994]})
    spread = result(es, f"{name}-*", {"extended_stats": {"field": "x"}})
    assert (spread["variance"], spread["std_deviation_sampling"]) == pytest.approx(
        (statistics.pvariance(values), statistics.stdev(values))
    )
    deviation = statistics.median(abs(value - statistics.median(values)) for value in values)
    assert result(es, f"{name}-*", {"median_absolute_deviation": {"field": "x"}})["value"] == deviation


def test_past_their_limit_distinct_values_are_estimated(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_DISTINCT_VALUES", 2000)
    distinct, frequencies = metrics.DistinctValues(), metrics.Frequencies()
    for number in range(30_000):
        distinct.add(f"user-{number}", 1)
        frequencies.add(number * 1.5, 1)
    assert max(len(distinct.values), len(frequencies.counts)) <= 2000
    assert len(distinct.values) * distinct.weight == pytest.approx(30_000, rel=0.05)
    assert metrics.quantiles(frequencies.counts, [0.5, 0.99]) == pytest.approx([22_500, 44_550], rel=0.05)


def test_days_when_the_clocks_change(es, name):
    es.indices.create(index=name, mappings={"properties": {"at": {"type": "date_nanos"}}})
    times = [
        "2024-10-26T21:59:59.999999999Z",
        "2024-10-27T00:30:00Z",
        "2024-10-27T01:30:00Z",
        "2024-10-27T22:30:00Z",
    ]
    helpers.bulk(es, [{"at": time} for time in times], index=name)
    options = {"field": "at", "time_zone": "Europe/Berlin", "format": "dd HH:mmXXX"}
    days = result(es, name, {"date_histogram": options | {"calendar_interval": "day"}})
    assert pairs(days) == [("26 00:00+02:00", 1), ("27 00:00+02:00", 3)]
    hours = result(es, name, {"date_histogram": options | {"calendar_interval": "hour"}})
    assert pairs(hours)[3:6] == [("27 02:00+02:00", 1), ("27 02:00+01:00", 1), ("27 03:00+01:00", 0)]


@pytest.mark.parametrize(("value", "total"), [(1e308, "Infinity"), (-1e308, "-Infinity")])
def test_a_sum_that_overflows(es, client, bucket, value, total):
    for key in "abc":
        client.put(bucket, key, {"x": value, "kind": "big"})
    client.put(bucket, "d", {"x": 1, "kind": "small"})
    assert result(es, bucket, {"sum": {"field": "x"}}) == {"value": total}
    assert result(es, bucket, {"extended_stats": {"field": "x"}})["sum"] == total
    by_sum = {"terms": {"field": "kind", "order": {"s": "desc"}}, "aggs": {"s": {"sum": {"field": "x"}}}}
    sums = [each["s"]["value"] for each in result(es, bucket, by_sum)["buckets"]]
    assert sums == ([total, 1] if value > 0 else [1, total])


@pytest.mark.parametrize("field", ["city", "from.city"])
def test_a_document_that_is_an_array_has_no_fields(es, client, bucket, field):
    order = {"city": "Oslo", "from": {"city": "Oslo"}}
    client.put(bucket, "object", order)
    client.put(bucket, "array", [order])
    assert pairs(result(es, bucket, {"terms": {"field": field}})) == [("Oslo", 1)]
    for query in ({"exists": {"field": field}}, {"match": {field: "oslo"}}):
        assert es.count(index=bucket, query=query)["count"] == 1


def test_what_other_apis_wrote(es, client, bucket):
    orders = [("Oslo", 10, "2024-01-05T10:00:00Z"), ("Oslo", 2.5, 1709251200000), ("Rome", "7", "2024-03-09")]
    for number, (city, total, at) in enumerate(orders):
        client.put(bucket, str(number), {"city": city, "total": total, "at": at})
    client.put(bucket, "odd", [1, 2])
    inner = {"sum": {"sum": {"field": "total"}}, "top": {"top_hits": {"size": 1, "sort": [{"_id": "desc"}]}}}
    cities = result(es, bucket, {"terms": {"field": "city"}, "aggs": inner})["buckets"]
    assert [(c["key"], c["sum"]["value"], c["top"]["hits"]["hits"][0]["_id"]) for c in cities] == [
        ("Oslo", 12.5, "1"),
        ("Rome", 7, "2"),
    ]
    months = {"date_histogram": {"field": "at", "calendar_interval": "month", "format": "MMM"}}
    assert pairs(result(es, bucket, months)) == [("Jan", 1), ("Feb", 0), ("Mar", 2)]
    span = result(es, bucket, {"stats": {"field": "at"}})
    assert (span["count"], span["min"], span["max"]) == (3, 1704448800000, 1709942400000)
    assert pairs(result(es, bucket, {"range": {"field": "total", "ranges": [{"to": 7.5}]}})) == [("*-7.5", 2)]
    assert pairs(result(es, bucket, {"terms": {"field": "_index"}})) == [(bucket, 4)]
    assert result(es, f"{bucket}-none*", {"terms": {"field": "city"}})["buckets"] == []


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2024-03-31"),
        ("America/Havana", "2023-11-05"),
        ("America/Sao_Paulo", "2018-11-04"),
        ("America/Sao_Paulo", "2019-02-17"),
        ("Australia/Lord_Howe", "2024-04-07"),
        ("Pacific/Apia", "2011-12-30"),
        ("Europe/Moscow", "1970-01-01"),
        ("America/New_York", "1970-01-01"),
    ],
)
def test_local_days_around_a_change_of_the_clocks(es, name, zone, change):
    middle = datetime.fromisoformat(f"{change}T00:00:00+00:00")
    moments = [middle + timedelta(minutes=17 * n) for n in range(-200, 200)]
    helpers.bulk(es, [{"at": moment.isoformat()} for moment in moments], index=name)
    options = {"field": "at", "time_zone": zone, "format": "yyyy-MM-dd", "min_doc_count": 1}
    aggs = {"days": {"date_histogram": options | {"calendar_interval": "day"}}}
    found = Counter()
    for bucket in es.search(index=name, size=0, aggs=aggs)["aggregations"]["days"]["buckets"]:
        found[bucket["key_as_string"]] += bucket["doc_count"]
    assert found == Counter(str(moment.astimezone(ZoneInfo(zone)).date()) for moment in moments)


def test_unmapped_dates_are_milliseconds_in_numeric_buckets(es, client, bucket):
    day = 86_400_000
    for key, at in {"a": "1970-01-02", "b": day + 0.5, "c": "1970-01-04T00:00:00Z", "d": "1999"}.items():
        client.put(bucket, key, {"at": at})
    top = {"top": {"top_hits": {"sort": "_id"}}}
    for aggregation, expected in [
        ({"histogram": {"field": "at", "interval": day}}, ["d", "ab", "", "c"]),
        ({"range": {"field": "at", "ranges": [{"to": day + 0.25}, {"from": day + 0.25}]}}, ["ad", "bc"]),
    ]:
        buckets = result(es, bucket, aggregation | {"aggs": top})["buckets"]
        assert [each["doc_count"] for each in buckets] == list(map(len, expected))
        assert ["".join(hit["_id"] for hit in each["top"]["hits"]["hits"]) for each in buckets] == expected


@pytest.mark.parametrize(
    ("zone", "change", "options", "expected"),
    [
        ("America/Havana", "2024-11-03T05:00Z", {"calendar_interval": "day"}, {-60: 8}),
        ("America/Havana", "2020-11-01T05:00Z", {"calendar_interval": "month"}, {-60: 8}),
        ("Australia/Lord_Howe", "2024-10-05T15:30Z", {"calendar_interval": "hour"}, {-60: 6, 30: 2}),
        ("Pacific/Chatham", "2024-09-28T14:00Z", {"fixed_interval": "3h"}, {-165: 4, 0: 4}),
        (
            "UTC",
            "2024-01-01T12:00Z",
            {"fixed_interval": "1h", "offset": "20m", "hard_bounds": {"min": "2024-01-01T11:00Z"}},
            {-40: 4, 20: 2},
        ),
    ],
)
def test_odd_starts_of_buckets_with_and_without_a_text_index(es, name, zone, change, options, expected):
    """The buckets are OpenSearch's, by the minutes from the change of the clocks."""
    millis = int(datetime.fromisoformat(change).timestamp()) * 1000
    es.indices.create(index=name, mappings={"properties": {"at": {"type": "date"}}})
    helpers.bulk(es, [{"at": millis + n * 900_000, "t": "word"} for n in range(-4, 4)], index=name)
    aggs = {"a": {"date_histogram": {"field": "at", "time_zone": zone} | options}}
    for text in (None, "t:word"):
        buckets = es.search(index=name, size=0, q=text, aggs=aggs)["aggregations"]["a"]["buckets"]
        assert {(each["key"] - millis) // 60_000: each["doc_count"] for each in buckets} == expected


def test_a_constant_keyword_that_is_mapped_as_a_number_is_text(es, name):
    constant = {"type": "constant_keyword", "value": 5}
    fields = {"v": constant, "t": {"type": "text", "fields": {"v": constant}}}
    es.indices.create(index=name, mappings={"properties": fields})
    es.index(index=name, document={"t": "5"})
    reply = es.search(index=name, query={"term": {"v": 5}}, aggs={"a": {"terms": {"field": "v"}}})
    assert reply["aggregations"]["a"]["buckets"] == [{"key": "5", "doc_count": 1}]

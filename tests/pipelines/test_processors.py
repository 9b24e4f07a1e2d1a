"""The processors that parse and describe values."""

import csv
import io
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdb_writer import MMDBWriter
from netaddr import IPSet
from pipelines.support import IAE, outcome, run, same

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError
from tidemill.pipelines import Document, Environment, compile_pipeline
from tidemill.pipelines.processors import geoip


@pytest.mark.parametrize(
    ("kind", "results"),
    [
        ("integer", {"010": 10, "-0x1F": -31, "+5": 5, " 1": IAE, "1_0": IAE, "1.0": IAE, "2147483648": IAE}),
        ("long", {"2147483648": 2147483648, "9223372036854775808": IAE, "9" * 5000: IAE}),
        ("double", {" 1e3 ": 1000.0, "1d": 1.0, "inf": IAE, "1e999": "Infinity", 2: 2.0}),
        ("float", {"30.79999924": 30.8, "16777217": 16777216.0}),
        ("boolean", {"TRUE": True, "yes": IAE}),
        ("string", {1e-4: "1.0E-4", True: "true", 12345678.0: "1.2345678E7"}),
        ("ip", {"::1": "::1", "1.2.3": IAE, 5: IAE}),
        ("auto", {"false": False, "7": 7, "5000000000": 5000000000, "0.1": 0.1, "n/a": "n/a"}),
    ],
)
def test_convert(kind, results):
    assert same({value: outcome("convert", value, type=kind) for value in results}, results)


@pytest.mark.parametrize(
    ("kind", "options", "value", "result"),
    [
        ("uppercase", {}, ["ß", "a"], ["SS", "A"]),
        ("lowercase", {"ignore_missing": True}, 1, IAE),
        ("trim", {}, "\0 a\xa0\n", "a\xa0"),
        ("split", {"separator": ","}, ",a,,", ["", "a"]),
        ("split", {"separator": "(,)", "preserve_trailing": True}, "a,", ["a", ""]),
        ("join", {"separator": "-"}, [1.0, True, "a"], "1.0-true-a"),
        ("sort", {"order": "desc"}, ["\uff5e", "😀", "a"], ["\uff5e", "😀", "a"]),
        ("sort", {}, [1, "a"], IAE),
        ("gsub", {"pattern": r"(?<n>\d)(x)?", "replacement": r"\$${n}$20"}, "a1", "a$10"),
        ("bytes", {}, ["1.5 KB", "0", "2g"], [1536, 0, 2 << 30]),
        ("bytes", {}, "12", "parse_exception"),
        ("urldecode", {}, "a+%C3%A9", "a é"),
        ("urldecode", {}, "100%", IAE),
        ("html_strip", {}, "<p>a &lt; <b title='>'>b</b><script>x</script><!-- c -->", "\na < b\n"),
        (
            "json",
            {},
            '{"a": [1.0, 12345678901234567890], "t": "1:2"}',
            {"a": [1.0, 12345678901234567890], "t": "1:2"},
        ),
        ("json", {}, '{"a": {"b": 1, "b": 2}}', IAE),
        ("json", {}, '{"a": 1, "a": "\\u003a"}', IAE),
        ("json", {"allow_duplicate_keys": True}, '{"a": 1, "a": 2}', {"a": 2}),
        ("json", {}, "1 x", IAE),
        ("json", {"strict_json_parsing": False}, "1 x", 1),
        ("json", {}, "[" * 100_000, IAE),
        ("dissect", {"pattern": "[%{a}]"}, "x", "find_match"),
        ("csv", {"target_fields": ["a"]}, '"open', IAE),
        ("kv", {"field_split": " ", "value_split": "="}, "a=1 b", IAE),
        ("uri_parts", {}, "not a uri", IAE),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_processors_of_one_value(kind, options, value, result):
    assert same(outcome(kind, value, **options), result)


@pytest.mark.parametrize(
    ("kind", "options", "text", "fields"),
    [
        (
            "kv",
            {
                "field_split": ",",
                "value_split": "=",
                "trim_key": r"\s",
                "strip_brackets": True,
                "exclude_keys": ["x"],
            },
            "a=[1], a=2=3,x=0, b.c=",
            {"a": ["1", "2=3"], "b": {"c": ""}},
        ),
        (
            "csv",
            {"target_fields": list("abcd"), "trim": True, "empty_value": 0},
            ' x ,,"y, ""z"""',
            {"a": "x", "b": 0, "c": 'y, "z"'},
        ),
        ("dissect", {"pattern": "%{a->} %{?skip} %{b.c}"}, "1   2 3 4", {"a": "1", "b": {"c": "3 4"}}),
        (
            "dissect",
            {"pattern": "%{+a/2},%{+a/1},%{*k}=%{&k};", "append_separator": " "},
            "x,y,n=1;",
            {"a": "y x", "n": "1"},
        ),
        ("dissect", {"pattern": "%{a},%{b},%{c}"}, ",,z", {"a": "", "b": "", "c": "z"}),
        ("dissect", {"pattern": "%{x} %{y}"}, "a  b", {"x": "a", "y": ""}),
        ("dissect", {"pattern": "%{x},%{y};"}, "a,,b", {"x": "a", "y": ""}),
        ("dissect", {"pattern": "%{x->} %{y}"}, "a  b", {"x": "a", "y": "b"}),
        ("json", {"add_to_root": True}, '{"a": 1}', {"a": 1}),
        (
            "uri_parts",
            {"keep_original": False},
            "/a.b/c%20d?q=1",
            {"url": {"scheme": None, "domain": None, "path": "/a.b/c d", "query": "q=1"}},
        ),
        (
            "uri_parts",
            {"keep_original": False},
            "http://u:p@[::1]:81/a b.txt",
            {
                "url": {
                    "scheme": "http",
                    "domain": "[::1]",
                    "port": 81,
                    "path": "/a b.txt",
                    "extension": "txt",
                }
                | {"user_info": "u:p", "username": "u", "password": "p"}
            },
        ),
        (
            "registered_domain",
            {},
            "www.mill.co.uk",
            {
                "domain": "www.mill.co.uk",
                "registered_domain": "mill.co.uk",
                "top_level_domain": "co.uk",
                "subdomain": "www",
            },
        ),
        ("registered_domain", {}, "wheel.nosuchsuffix", {}),
        (
            "user_agent",
            {"properties": ["name", "os", "device"], "extract_device_type": True},
            "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:120.0) Gecko/20100101 Firefox/120.0",
            {
                "user_agent": {"name": "Firefox", "device": {"name": "Other", "type": "Desktop"}}
                | {"os": {"name": "Windows", "version": "10", "full": "Windows 10"}}
            },
        ),
    ],
)
def test_processors_that_add_fields(kind, options, text, fields):
    assert same(run({kind: {"field": "v", **options}}, {"v": text}), {"v": text, **fields})


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text('a ,;"\n', min_size=1), min_size=1, max_size=5), st.sampled_from(",;"))
def test_csv_reads_what_the_standard_library_writes(cells, separator):
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(cells)
    names = [f"c{index}" for index in range(len(cells))]
    options = {"field": "v", "target_fields": names, "separator": separator}
    result = run({"csv": options}, {"v": line.getvalue().removesuffix("\r\n")})
    assert [result[name] for name in names] == cells


def test_a_fingerprint_ignores_order_and_notices_types():
    def fingerprint(source, *before):
        return run([*before, {"fingerprint": {"fields": list(source)}}], source)["fingerprint"]

    assert fingerprint({"a": {"x": 1, "y": 2}, "b": 7}) == fingerprint({"b": 7, "a": {"y": 2, "x": 1}})
    as_long = {"convert": {"field": "a", "type": "long"}}
    prints = [fingerprint({"a": value}) for value in (1, 1.0, "1", True)] + [fingerprint({"a": 1}, as_long)]
    assert len(set(prints)) == 5


def flow(source, destination, transport="tcp", **more):
    ends = {"source": source, "destination": destination}
    return (
        {name: {"ip": ip, "port": port} for name, (ip, port) in ends.items()}
        | {"network": {"transport": transport}}
        | more
    )


def test_community_id_matches_the_published_examples_in_both_directions():
    ends = [("128.232.110.120", 34855), ("66.35.250.204", 80)]
    for order in (ends, ends[::-1]):
        assert (
            run({"community_id": {}}, flow(*order))["network"]["community_id"]
            == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="
        )
    ping = flow(("192.168.0.89", None), ("192.168.0.1", None), "icmp", icmp={"type": 8, "code": 0})
    assert run({"community_id": {}}, ping)["network"]["community_id"] == "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="


@pytest.mark.parametrize(
    ("networks", "direction"),
    [(["private"], "outbound"), (["public"], "inbound"), (["unicast"], "internal"), (["::/0"], "external")],
)
def test_network_direction(networks, direction):
    result = run(
        {"network_direction": {"internal_networks": networks}}, flow(("10.0.0.1", 1), ("8.8.8.8", 2))
    )
    assert result["network"]["direction"] == direction


def test_geoip_uses_a_database_once_it_appears(tmp_path, monkeypatch):
    environment = Environment()
    environment.geoip_folder = tmp_path
    pipeline = compile_pipeline({"processors": [{"geoip": {"field": "ip"}}]}, environment)

    def locate(ip):
        document = Document({"ip": ip}, {})
        pipeline.run(document)
        return {name: value for name, value in document.source.items() if name != "ip"}

    assert locate("192.0.2.1") == {"tags": ["_geoip_database_unavailable_GeoLite2-City.mmdb"]}
    writer = MMDBWriter(database_type="GeoLite2-City")
    record = {"country": {"iso_code": "NO"}, "location": {"latitude": 60.5, "longitude": 5.25}}
    record["subdivisions"] = [{"iso_code": "46", "names": {"en": "Vestland"}}]
    writer.insert_network(IPSet(["192.0.2.0/24"]), record)
    writer.to_db_file(str(tmp_path / "GeoLite2-City.mmdb"))
    later = time.monotonic() + geoip.RECHECK_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)

    place = {"country_iso_code": "NO", "region_iso_code": "NO-46", "region_name": "Vestland"}
    assert locate(["::1", "192.0.2.1"]) == {"geoip": place | {"location": {"lat": 60.5, "lon": 5.25}}}
    assert locate("198.51.100.1") == {}
    with pytest.raises(IllegalArgumentError, match="not an IP"):
        locate("mill.example")


def test_geoip_stays_in_its_folder():
    with pytest.raises(ParseError, match="database_file"):
        run({"geoip": {"field": "ip", "database_file": "../other.mmdb"}})


class Airports(Environment):
    def enrich_lookup(self, policy, max_matches, shape_relation):
        return lambda key: [{"key": list(key) if isinstance(key, tuple) else key}] * (key != "none")


@pytest.mark.parametrize(
    ("options", "source", "target"),
    [
        ({}, {"k": "OSL", "t": {"old": 1}}, {"key": "OSL"}),
        ({"max_matches": "2"}, {"k": "OSL"}, [{"key": "OSL"}]),
        ({"override": False}, {"k": "OSL", "t": None}, None),
        ({}, {"k": "none", "t": "kept"}, "kept"),
        ({}, {"k": None, "t": "kept"}, "kept"),
        ({"ignore_missing": True}, {"t": "kept"}, "kept"),
        ({"field": ["k", "j"]}, {"k": 1, "j": 2}, {"key": [1, 2]}),
        ({"field": ["k", "j"]}, {"k": 1, "j": None, "t": "kept"}, "kept"),
    ],
)
def test_enrich_places_its_matches(options, source, target):
    enrich = {"enrich": {"policy_name": "airports", "field": "k", "target_field": "t", **options}}
    assert run(enrich, source, Airports())["t"] == target


def test_enrich_needs_its_field_and_an_executed_policy():
    enrich = {"enrich": {"policy_name": "airports", "field": "k", "target_field": "t"}}
    with pytest.raises(IllegalArgumentError, match=r"\[k\] not present"):
        run(enrich, {}, Airports())
    with pytest.raises(ElasticError, match="no enrich index"):
        run(enrich)
    assert compile_pipeline({"processors": [], "on_failure": [enrich]}, Airports()).enrich_policies == {
        "airports"
    }

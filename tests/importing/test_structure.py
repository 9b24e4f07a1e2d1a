"""Replies of `_text_structure/find_structure`."""

import pytest

from tidemill.importing import FileError, find_structure


def types(reply):
    return {name: mapping["type"] for name, mapping in reply["mappings"]["properties"].items()}


def test_a_table_gets_mappings_statistics_and_a_pipeline():
    reply = find_structure(
        b"code;gate.name;width;depth;open;addr;at;spot;note;void\n"
        b"0E0;weir;3;1,5;true;::1;2024-01-15 08:00:00;POINT (1 2);a b c d e f g;\n"
        b"00501;weir;9;2;false;192.0.2.2;2023-02-03 09:30:00;POINT (3 4);x;\n",
        {},
    )
    assert types(reply) == {
        "@timestamp": "date",
        "at": "date",
        "addr": "ip",
        "code": "keyword",
        "depth": "double",
        "gate_name": "keyword",
        "note": "text",
        "open": "boolean",
        "spot": "geo_point",
        "width": "long",
    }
    assert (reply["num_lines_analyzed"], reply["num_messages_analyzed"]) == (3, 2)
    assert reply["java_timestamp_formats"] == ["yyyy-MM-dd HH:mm:ss"]
    assert reply["field_stats"]["width"]["mean_value"] == 6
    assert reply["field_stats"]["at"]["earliest"] == "2023-02-03 09:30:00"
    steps = [(kind, step[kind]["field"]) for step in reply["ingest_pipeline"]["processors"] for kind in step]
    assert steps == [
        *[("csv", "message"), ("date", "at"), ("gsub", "depth"), ("convert", "depth")],
        *[("convert", "open"), ("convert", "width"), ("remove", "message")],
    ]


def test_ndjson():
    reply = find_structure(b'{"n":1,"t":"2024-01-15T08:00:00Z","o":{}}\n{"n":[2.5],"s":"7"}\n', {})
    assert (reply["format"], reply["need_client_timezone"]) == ("ndjson", False)
    assert types(reply) == {"@timestamp": "date", "n": "double", "o": "object", "s": "keyword", "t": "date"}


def test_a_number_too_large_for_a_double_is_not_mapped_as_one():
    assert types(find_structure(b"a,b\n1,%s.5\n2,1.5\n" % (b"9" * 400), {})) == {"a": "long", "b": "text"}


def test_overrides():
    parameters = {"has_header_row": "false", "column_names": "x,y", "lines_to_sample": "2"}
    reply = find_structure(b"a,1\nb,2\nc,three\n", parameters)
    assert (types(reply), reply["num_messages_analyzed"]) == ({"x": "keyword", "y": "long"}, 2)


@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        (b"", {}),
        (b"just some\nlog lines\n", {}),
        (b"a,b\n1,2\n", {"format": "xml"}),
        (b"a,b\n1,2\n", {"delimiter": "ab"}),
        (b"a,b\n1,2\n", {"timestamp_field": "c"}),
    ],
)
def test_what_is_not_understood_is_refused(body, parameters):
    with pytest.raises(FileError):
        find_structure(body, parameters)

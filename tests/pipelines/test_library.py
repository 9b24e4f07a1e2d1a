"""Painless's library and the processors that rest on Java's patterns.

Each line of painless_recorded.jsonl is a script and the value that OpenSearch 2.19 gave for it.
"""

import json
from pathlib import Path

import pytest
from pipelines.support import outcome, run, same

from tidemill.painless import compile_script
from tidemill.painless.errors import ElasticError

RECORDED = [
    json.loads(line) for line in Path(__file__).with_name("painless_recorded.jsonl").read_text().splitlines()
]
SOURCE = '{"i": 7, "s": "Tide Mill", "l": [3, 1, 2], "m": {"k": 1}, "t": "2024-02-28T23:00:00+01:00"}'
# OpenSearch lacks these, so their values follow Java's and Elasticsearch's documentation.
FROM_DOCUMENTATION = {
    "def t = new TreeMap(['b': 2, 'c': 3]); t.a = 1; ctx.r = [t.floorKey('bb'), '' + t.headMap('c')]": [
        *("b", "{a=1, b=2}")
    ],
    "def t = new TreeSet(ctx.l); ctx.r = [t.ceiling(2), t.lower(1), t.pollLast(), t]": [2, None, 3, [1, 2]],
    "[Json.load('{\"a\": 1.5}'), Json.dump(ctx.m), new CIDR('10.0.0.0/8').contains('10.1.2.3')]": [
        *({"a": 1.5}, '{"k":1}', True)
    ],
    "Processors.communityId('128.232.110.120', '66.35.250.204', 6, null, 34855, 80, null, null)": (
        "1:LQU9qZlK+B5F3KDmev6m5PMibrg="
    ),
    "[1 instanceof Integer, 1L instanceof Long, true instanceof Boolean, 1.5 instanceof Double]": [True] * 4,
    "Processors.uriParts('http://a.b:81/c.d').port": 81,
    "try { Processors.bytes('lots') } catch (Exception e) { ctx.r = 'caught' }": "caught",
    "field('r.a.b').set(1).append(2).append(1).deduplicate(); field('m.k').move('r.k'); ctx.r.m = ctx.m": {
        "a": {"b": [1, 2]},
        "k": 1,
        "m": {},
    },
    "def f = field('l').removeValuesIf(n -> n == 1).transform(n -> n * 2); ctx.r = [f.get(0), f.get(1, 0)]": [
        [6, 4],
        4,
    ],
    "[field('no.such').exists(), field('no.such').get(5), field('s').size(), $('m.k', 0)]": [False, 5, 1, 1],
    "metadata().id = metadata().getIndex() + 1; ctx.r = metadata().id": "logs1",
    "[new BigInteger('18446744073709551615'), new BigDecimal('2.50'), new Date(0L)]": [
        *(2**64 - 1, 2.5, "1970-01-01T00:00:00.000Z")
    ],
}


def script(source):
    return {"script": {"source": source if "ctx.r" in source else f"ctx.r = {source}"}}


@pytest.mark.parametrize(("source", "expected"), [*RECORDED, *FROM_DOCUMENTATION.items()])
def test_the_library(source, expected):
    assert same(run(script(source), json.loads(SOURCE))["r"], expected)


@pytest.mark.parametrize(
    "source",
    [
        "BigInteger.TEN.pow(100000000)",
        "BigInteger.ONE.shiftLeft(2000000000)",
        "new BigDecimal('1e999999').toPlainString()",
        "IntStream.range(0, 2000000000).sum()",
        "Collections.nCopies(2000000000, 1)",
    ],
)
def test_what_would_be_huge_is_refused(source):
    with pytest.raises(ElasticError, match="more than"):
        run(script(source))


def test_in_an_update_fields_are_those_of_the_source():
    result = compile_script("field('b').set($('a', 0) + 1); metadata().op = 'noop'").update(
        {"_source": {"a": 1}}, {}
    )
    assert result == {"_source": {"a": 1, "b": 2}, "op": "noop"}


def test_a_condition_cannot_write_through_a_field():
    with pytest.raises(ElasticError, match="cannot change"):
        run({"drop": {"if": "field('a').set(1).exists()"}})


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("b='2'\n", {"trim_value": "'"}, "2\n"),
        ("b='2'\r\n", {"strip_brackets": True}, "2\r\n"),
        ("b='2'\n\n", {"trim_value": "'"}, "2'\n\n"),
        ("b= 2 \n", {"trim_value": "\\s"}, "2"),
        ("b=ж2ф", {"trim_value": "а-я"}, "2"),
    ],
)
def test_kv_trims_as_javas_patterns_do(text, options, value):
    assert (
        run({"kv": {"field": "v", "field_split": ";", "value_split": "=", **options}}, {"v": text})["b"]
        == value
    )


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        ("%{INT:v:long} %{INT:v}", "1 2", "2"),
        ("%{INT:v} %{INT:v}", "1 2", "1"),
        ("%{INT:v} %{NUMBER:v}", "1 2", "2"),
        ("%{INT:v:int} %{INT:v:float} %{INT:v:int}", "1 2 3", 2.0),
        ("(?<v>(?~ab))", "xxaaby", "xxaa"),
        ("a(?<v>(?~ab))", "abcab", "bca"),
        (r"(?<v>(?~\d+x\s*))", "ab12xd", "ab12"),
        ("(?<v>(?~a|bc))", "xbxbcd", "xbxb"),
        (r"/\*(?<v>(?~\*/))\*/", "/* a * b */ c */", " a * b "),
    ],
)
def test_grok_captures(pattern, text, value):
    assert same(outcome("grok", text, patterns=[pattern]), value)


def test_redact():
    text = "55.3.244.1 wrote to a@b.org from 10.0.0.1"
    patterns = ["%{IP:client}", "%{EMAILADDRESS:EMAIL}", "%{INT:number} wrote"]
    assert outcome("redact", text, patterns=patterns) == "<client> to <EMAIL> from <client>"
    assert (
        outcome(
            "redact",
            "pin 12",
            patterns=["%{PIN:x}"],
            pattern_definitions={"PIN": r"\d+"},
            prefix="*",
            suffix="",
        )
        == "pin *x"
    )
    assert outcome("redact", text, patterns=["%{IP}"]) == "parse_exception"


def test_dates_are_padded_and_an_abbreviation_names_a_region():
    def printed(text, format, output):
        return outcome("date", text, formats=[format], output_format=output, target_field="v")

    assert printed("2024-07-01T02:03:04.005Z", "ISO8601", "ppH:ppm:pppss ppppSSS") == " 2: 3: 04  005"
    assert printed("2024-07-01 12:00 EST", "yyyy-MM-dd HH:mm z", "HH:mmX") == "16:00Z"  # as in OpenSearch

"""Java's regular expressions, and grok on real log formats."""

import ipaddress
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines.support import IAE, outcome, run, same

from tidemill.painless.errors import ParseError
from tidemill.painless.java.regex import Regex
from tidemill.pipelines.grok import Grok, builtin_patterns


@pytest.mark.parametrize(
    ("pattern", "text", "marked"),
    [
        (r"\w+", "aé٣1", "_é٣_"),
        (r"\p{L}+|\p{Punct}", "aé 1!", "_ 1_"),
        (r"\p{IsGreek}", "aλ", "a_"),
        (r"[a-z&&[^aeiou]]", "mill", "_i__"),
        (r"[^a[b]]", "abc", "ab_"),
        (r"\Q.*\E+", "a.**", "a_"),
        (r"a(?i)b|c", "aB Ab C", "_ Ab _"),
        (r"(?i)é", "É", "É"),
        (r"(?iu)é", "É", "_"),
        (r"(?x) a \  b # note", "a b", "_"),
        (r".$", "a\r\nb\r\n", "a\r\n_\r\n"),
        (r"(?m)^.", "a\r\nb\n", "_\r\n_\n"),
        (r"(?<=a|bc)x", "ax bcx cx", "a_ bc_ cx"),
        (r"(?<n>.)\k<n>|\x{1F600}", "aab😀", "_b_"),
        (r"a*+a|(?>b|bc)d", "aa bcd", "aa bcd"),
        (r"\h\R", "a\xa0\r\n", "a_"),
    ],
)
def test_java_syntax(pattern, text, marked):
    assert Regex(pattern).replacer("_")(text) == marked


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.text(r"ab()[]{}?*+|\^$-&<>=!:1pQEik,.", max_size=10), st.booleans())
def test_any_pattern_compiles_or_is_named_in_the_error(pattern, ruby):
    try:
        assert Regex(pattern, ruby=ruby).pattern == pattern
    except ValueError as error:
        assert f"[{pattern}]" in str(error)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [".*?", "(?<x>.*?)", "(?:b|.*?)", "(?>.*?)", "(?=.*?)", "a", "a?", "(?:a|ab)?", "b", " "]
        ),
        max_size=5,
    ),
    st.text("ab \n", max_size=10),
)
def test_rewrites_for_speed_match_the_same_text(parts, text):
    pattern = "".join(parts)
    ours = Regex(pattern, ruby=True).search(text)
    plain = re.search(pattern.replace("?<x>", ""), text)
    assert (ours and ours.regs) == (plain and plain.regs)


def grok(text, *patterns, **options):
    result = run({"grok": {"field": "v", "patterns": list(patterns), **options}}, {"v": text})
    del result["v"]
    return result


@pytest.mark.parametrize("ecs", [False, True])
def test_every_built_in_pattern_refers_only_to_others(ecs):
    patterns = builtin_patterns(ecs)
    assert {name for body in patterns.values() for name in re.findall(r"%\{(\w+)", body)} <= patterns.keys()
    used = {name for body in patterns.values() for name in re.findall(r"%\{(\w+)", body)}
    for name in patterns.keys() - used:
        assert "%{" not in Grok([f"%{{{name}}}"], {}, ecs, False).regex.pattern


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.ip_addresses())
def test_ip_matches_every_spelling(address):
    sparse, mapped = (
        ipaddress.ip_address(int(address) & ~0xFFFF0000),
        ipaddress.ip_address(int(address) % 2**32),
    )
    for text in {str(address), address.exploded, str(sparse), f"::ffff:{mapped}", f"64:ff9b::{mapped}"}:
        assert IP.regex.search(f"from {text} on")[0] == text


IP = Grok(["%{IP}"], {}, False, False)
ACCESS = '203.0.113.9 - ada [09/Jul/2031:01:02:03 +0000] "GET /mill?x=1 HTTP/1.1" 200 512 "-" "Wheel \\"2\\""'


def test_apache_lines_under_both_naming_schemes():
    legacy = grok(ACCESS, "%{COMBINEDAPACHELOG}")
    assert (legacy["clientip"], legacy["bytes"], legacy["agent"]) == ("203.0.113.9", "512", '"Wheel \\"2\\""')
    ecs = grok(ACCESS, "%{COMBINEDAPACHELOG}", ecs_compatibility="v1")
    response = {"status_code": 200, "body": {"bytes": 512}}
    assert same(ecs["http"], {"request": {"method": "GET"}, "version": "1.1", "response": response})
    assert (ecs["user"], ecs["url"]) == ({"name": "ada"}, {"original": "/mill?x=1"})


@pytest.mark.parametrize(
    ("name", "line", "some_fields"),
    [
        (
            "SYSLOGLINE",
            "Jul  9 01:02:03 weir sluice[31]: open",
            {"logsource": "weir", "pid": "31", "message": "open"},
        ),
        ("SYSLOG5424LINE", "<34>1 2031-07-09T01:02:03Z weir su - ID4 - hi", {"syslog5424_msgid": "ID4"}),
        ("HTTPD_ERRORLOG", "[Wed Jul 09 01:02:03.5 2031] [core:warn] [pid 7] AH1: odd", {"errorcode": "AH1"}),
        ("JAVASTACKTRACEPART", "\tat mill.Wheel.turn(Wheel.java:42)", {"class": "mill.Wheel", "line": "42"}),
        ("NAGIOSLOGLINE", "[1] HOST ALERT: weir;DOWN;SOFT;1;no reply", {"nagios_message": "no reply"}),
        ("CISCOFW302010", "5 in use, 9 most used", {"connection_count_max": "9"}),
    ],
)
def test_log_formats(name, line, some_fields):
    assert some_fields.items() <= grok(line, f"%{{{name}}}").items()


def test_captures():
    assert same(
        grok("7 1.5 TRUE", "%{INT:a.b:int} %{NUMBER:f:float} %{WORD:t:boolean}"),
        {"a": {"b": 7}, "f": 1.5, "t": True},
    )
    assert grok("x y", "%{WORD:w} %{WORD:w}(?<e.mpty>z*)(?<unmatched>!)?") == {"w": "x", "e": {"mpty": ""}}
    assert grok("a\nb", "^(?<line>b)$") == {"line": "b"}
    assert grok("a\nb", "(?m)%{GREEDYDATA:all}") == {"all": "a\nb"}
    assert grok("a\r\n\tb", r"(?<all>(.|\n|\t)*)") == {"all": "a\r\n\tb"}
    assert grok("a\nb", r"(?<all>(.|\t)*)") == {"all": "a"}
    assert outcome("grok", "x", patterns=["%{INT}"]) == IAE


def test_the_leftmost_match_wins_and_can_be_traced():
    options = {"field": "v", "patterns": ["%{INT:n}", "%{LETTER:l}"], "trace_match": True}
    options["pattern_definitions"] = {"LETTER": "[a-z]"}
    which = {"set": {"field": "which", "copy_from": "_ingest._grok_match_index"}}
    assert run([{"grok": options}, which], {"v": "a1"}) == {"v": "a1", "l": "a", "which": "1"}


def test_definitions_cannot_be_circular_or_explode():
    with pytest.raises(ParseError, match="A => B => A"):
        grok("", "%{A}", pattern_definitions={"A": "%{B}", "B": "%{A}"})
    doubling = {f"P{n}": f"%{{P{n + 1}}}" * 2 for n in range(60)} | {"P60": "x"}
    with pytest.raises(ParseError, match="expands to more than"):
        grok("", "%{P0}", pattern_definitions=doubling)

"""Paths, templates, and the processors that move fields about."""

import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines.support import run, same

from tidemill.painless.errors import IllegalArgumentError, ScriptError
from tidemill.pipelines import Document
from tidemill.pipelines.paths import Path

KEYS = st.sampled_from(["a", "b", "0", "1"])
TREES = st.recursive(
    st.none() | st.integers(0, 3), lambda t: st.lists(t, max_size=2) | st.dictionaries(KEYS, t)
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, TREES), st.lists(KEYS, min_size=1, max_size=4), st.booleans())
def test_a_write_is_read_back_or_changes_nothing(source, keys, flexible):
    path, document = Path(".".join(keys), flexible), Document(copy.deepcopy(source), {})
    try:
        path.set(document, "new")
    except IllegalArgumentError:
        assert document.source == source
    else:
        assert path.get(document) == path.pop(document) == "new"
        assert "new" not in repr(document.source)


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        ("a.x", "field [x] not present as part of path [a.x]"),
        ("l.2", "[2] is out of bounds for array with length [1]"),
        ("l.x", "[x] is not an integer"),
        ("n.x", "cannot resolve [x] from null"),
        ("l.0", "of type [Integer] is not a [String]"),
        ("d.e", "field [d] not present"),
    ],
)
def test_an_unreadable_field_says_why(field, reason):
    with pytest.raises(IllegalArgumentError, match=re.escape(reason)):
        run({"trim": {"field": field}}, {"a": {}, "l": [1], "n": None, "d.e": "dotted"})


def test_flexible_access_reaches_dotted_keys():
    processors = [{"uppercase": {"field": "a.b.c"}}, {"set": {"field": "x.y", "value": 1}}]
    result = run(processors, {"a.b": {"c": "v"}}, field_access_pattern="flexible")
    assert result == {"a.b": {"c": "V"}, "x.y": 1}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{s}}|{{{s}}}", 'a\\"<b|a"<b'),
        ("{{f}} {{big}} {{no}} {{null}}{{gone.x}}", "1.0 1.5E10 false "),
        ("{{l.1}}{{l.9}} {{_index}} {{d.e}}", "y logs dotted"),
        ("{{#l}}<{{.}}>{{/l}}{{^no}}!{{/no}}{{#no}}?{{/no}}", "<x><y>!"),
        ("{{#join}}l{{/join}} {{#join delimiter='/'}}l{{/join delimiter='/'}}", "x,y x/y"),
        ("{{#toJson}}l{{/toJson}} {{#url}}{{{s}}} {{/url}}{{! unseen }}", '["x","y"] a%22%3Cb+'),
        ("{{trap}}", "{{s}}"),
    ],
)
def test_templates(template, text):
    source = {"s": 'a"<b', "f": 1.0, "big": 1.5e10, "no": False, "null": None, "l": ["x", "y"]}
    source |= {"d.e": "dotted", "trap": "{{s}}"}
    assert run({"set": {"field": "out", "value": template}}, source)["out"] == text


@pytest.mark.parametrize("template", ["{{a", "{{#a}}x", "{{/a}}", "{{>other}}", "{{#a}}" * 99])
def test_a_broken_template_is_refused(template):
    with pytest.raises(ScriptError):
        run({"set": {"field": "out", "value": template}})


@pytest.mark.parametrize(
    ("kind", "options", "before", "after"),
    [
        ("set", {"field": "a", "value": 1, "override": False}, {"a": None}, {"a": 1}),
        ("set", {"field": "a", "value": 1, "override": False}, {"a": 0}, {"a": 0}),
        ("set", {"field": "a", "copy_from": "x", "ignore_empty_value": True}, {}, {}),
        ("set", {"field": "{{k}}", "value": {"{{k}}": ["{{k}}", 1]}}, {"k": "k"}, {"k": {"k": ["k", 1]}}),
        ("append", {"field": "a", "value": [2, 3]}, {"a": None}, {"a": [None, 2, 3]}),
        ("append", {"field": "a", "value": "x", "allow_duplicates": False}, {"a": "x"}, {"a": "x"}),
        ("append", {"field": "a", "value": [1, True, 1], "allow_duplicates": False}, {}, {"a": [1, True]}),
        ("remove", {"field": ["a.b", "gone"], "ignore_missing": True}, {"a": {"b": None}}, {"a": {}}),
        ("remove", {"keep": ["a.b"]}, {"a": {"b": {"c": 1}, "x": 1}, "ab": 1}, {"a": {"b": {"c": 1}}}),
        ("rename", {"field": "a", "target_field": "a.b"}, {"a": None}, {"a": {"b": None}}),
        ("rename", {"field": "k", "target_field": "{{k}}"}, {"k": "n"}, {"n": "n"}),
        ("rename", {"field": "{{k}}", "target_field": "b", "ignore_missing": True}, {}, {}),
        (
            "dot_expander",
            {"field": "*"},
            {"a.b": 2, "a": {"b": 1}, "c.d": 3},
            {"a": {"b": [1, 2]}, "c": {"d": 3}},
        ),
        ("dot_expander", {"field": "a.b", "path": "p"}, {"p": {"a.b": 1}}, {"p": {"a": {"b": 1}}}),
    ],
)
def test_field_processors(kind, options, before, after):
    assert same(run({kind: options}, before), after)


@pytest.mark.parametrize("field", ["a", "l.0"])
@pytest.mark.parametrize("target", ["taken", "taken.below"])
def test_a_failed_rename_loses_nothing(field, target):
    source = {"a": 1, "l": [1, 2], "taken": 0}
    rename = {"rename": {"field": field, "target_field": target, "ignore_failure": True}}
    assert run(rename, copy.deepcopy(source)) == source


def test_a_copy_is_independent():
    processors = [{"set": {"field": "b", "copy_from": "a"}}, {"append": {"field": "b.l", "value": 2}}]
    assert run(processors, {"a": {"l": [1]}}) == {"a": {"l": [1]}, "b": {"l": [1, 2]}}


def test_foreach_nests_and_renames_keys():
    inner = {"foreach": {"field": "_ingest._value", "processor": {"uppercase": {"field": "_ingest._value"}}}}
    keys = {"set": {"field": "_ingest._key", "value": "{{_ingest._key}}{{_ingest._value.0}}"}}
    processors = [{"foreach": {"field": "m", "processor": processor}} for processor in (inner, keys)]
    assert run(processors, {"m": {"k": ["a", "b"]}}) == {"m": {"kA": ["A", "B"]}}

"""Definitions, conditions, failure handlers, nested pipelines, simulation and statistics."""

import copy
import pickle
import re
from contextlib import suppress
from pathlib import Path

import pytest
from pipelines.support import Server, run

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError, ScriptError
from tidemill.pipelines import Document, Environment, PipelineStats, compile_pipeline, simulate
from tidemill.pipelines.processors import PROCESSOR_TYPES

FAIL = {"fail": {"message": "broken {{n}}", "tag": "gate"}}
BLAME = "{{_ingest.on_failure_message}}|{{_ingest.on_failure_processor_type}}|{{_ingest.on_failure_pipeline}}"


def mark(name, value=True, **options):
    return {"set": {"field": name, "value": value, **options}}


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({}, "[processors] required"),
        ({"processors": [], "colour": 1}, "[colour]"),
        ({"processors": [], "on_failure": []}, "[on_failure]"),
        ({"processors": [{"mangle": {}}]}, "[mangle]"),
        ({"processors": ["set"]}, "must be an object"),
        ({"processors": [{"set": {"field": "a"}}]}, "[value] required"),
        ({"processors": [mark("a", override="no")]}, "[override]"),
        ({"processors": [mark("a", copy_from="b")]}, "[copy_from]"),
        ({"processors": [{"trim": {"field": "a", "side": "left"}}]}, "[side]"),
        ({"processors": [{"gsub": {"field": "a", "pattern": "(", "replacement": ""}}]}, "unclosed group"),
        ({"processors": [{"grok": {"field": "a", "patterns": ["%{NOPE}"]}}]}, "[NOPE]"),
        ({"processors": [{"dissect": {"field": "a", "pattern": "%{*k} %{v}"}}]}, "%{&key}"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(definition, cause):
    with pytest.raises(ParseError, match=re.escape(cause)):
        compile_pipeline(definition, Environment())


def test_handlers_cannot_nest_without_end():
    processor = mark("a")
    for _ in range(200):
        processor = mark("a", on_failure=[processor])
    with pytest.raises(ParseError, match="nest deeper"):
        run(processor)


def test_compiling_leaves_the_definition_alone_and_documents_share_nothing():
    definition = {"processors": [mark("tags", ["a"]), {"append": {"field": "tags", "value": "b"}}]}
    before = copy.deepcopy(definition)
    pipeline = compile_pipeline(definition, Environment())
    for _ in range(2):
        document = Document({}, {})
        pipeline.run(document)
        assert document.source == {"tags": ["a", "b"]}
    assert definition == before


def test_a_processor_handler_continues_and_a_pipeline_handler_ends():
    handled = {"fail": {**FAIL["fail"], "on_failure": [mark("why", BLAME)]}}
    assert run([handled, mark("after", BLAME)], {"n": 1}) == {
        "n": 1,
        "why": "broken 1|fail|test",
        "after": "||",
    }
    conditional = {"fail": {"message": "no", "if": "true"}}
    result = run([mark("before"), conditional, mark("after")], on_failure=[mark("why", BLAME)])
    assert result == {"before": True, "why": "no|conditional|test"}


def test_ignore_failure_beats_handlers_but_not_a_broken_condition():
    assert run({"fail": {"message": "x", "ignore_failure": True, "on_failure": [mark("handled")]}}) == {}
    with pytest.raises(ScriptError, match="null"):
        run(mark("a", ignore_failure=True, **{"if": "ctx.x.y == 1"}))


def test_an_unhandled_error_keeps_its_type_and_can_cross_processes():
    with pytest.raises(ElasticError) as caught:
        run(FAIL)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.to_json()["type"]) == (500, "fail_processor_exception")
    assert error.to_json()["processor_tag"] == "gate"


@pytest.mark.parametrize(
    "condition", ["ctx.a = 1; true", "ctx.l.clear(); true", "Collections.sort(ctx.l); true", "ctx.l", "null"]
)
def test_a_condition_only_reads_and_gives_a_boolean(condition):
    items = [2, 1]
    with pytest.raises(ScriptError):
        run(mark("x", **{"if": condition}), {"l": items})
    assert items == [2, 1]


def test_a_condition_sees_metadata_and_may_use_collections_of_its_own():
    condition = "def seen = []; seen.add(ctx._index); seen == ['logs']"
    assert run(mark("x", **{"if": condition})) == {"x": True}


def test_nested_pipelines_are_found_for_each_document():
    server = Server()
    outer = [{"pipeline": {"name": "by-{{kind}}"}}, mark("back", "{{_ingest.pipeline}}")]
    with pytest.raises(IllegalArgumentError, match="by-a"):
        run(outer, {"kind": "a"}, server)
    server.put("by-a", mark("in", "{{_ingest.pipeline}}"), {"terminate": {}}, mark("never"))
    assert run(outer, {"kind": "a"}, server) == {"kind": "a", "in": "by-a", "back": "test"}
    server.put("by-a", {"drop": {}})
    assert run(outer, {"kind": "a"}, server) is None
    server.put("by-a", {"pipeline": {"name": "by-a"}})
    with pytest.raises(ElasticError, match="Cycle"):
        run(outer, {"kind": "a"}, server)


def test_reroute_ends_the_callers_too():
    server = Server()
    server.put("route", {"reroute": {"dataset": ["{{service}}", "other"]}})
    pipeline = server.put("main", {"pipeline": {"name": "route"}}, mark("never"))
    document = Document({"service": "Web-Shop"}, {"_index": "logs-any-prod"})
    assert pipeline.run(document) and document.rerouted
    assert document.meta["_index"] == "logs-web_shop-prod"
    stream = {"type": "logs", "dataset": "web_shop", "namespace": "prod"}
    assert document.source == {"service": "Web-Shop", "data_stream": stream}


def test_metadata_is_apart_from_a_body_field_of_the_same_name():
    pipeline = Server().put("p", {"script": "ctx._id = ctx._id + '!'"}, mark("_version", "{{n}}"))
    document = Document({"_id": "mine", "n": 4}, {"_index": "i", "_id": "key"})
    pipeline.run(document)
    assert document.source == {"_id": "mine", "n": 4}
    assert document.meta == {"_index": "i", "_id": "key!", "_version": 4}


def test_a_stored_script_is_followed_when_it_changes():
    server = Server()
    server.scripts["s"] = "ctx.n = params.n"
    pipeline = server.put("p", {"script": {"id": "s", "params": {"n": 2}}})
    server.scripts["s"] = "ctx.n = params.n * 10"
    document = Document({}, {})
    pipeline.run(document)
    assert document.source == {"n": 20}


def test_simulation_reports_each_outcome():
    processors = [{"drop": {"if": "ctx.n == 0"}}, {"fail": {"message": "x", "if": "ctx.n == 1"}}]
    request = {"pipeline": {"processors": processors}, "docs": [{"_source": {"n": n}} for n in range(3)]}
    dropped, failed, kept = simulate(request, Environment())
    assert dropped is None
    assert failed["error"]["type"] == "fail_processor_exception"
    assert list(kept["doc"].pop("_ingest")) == ["timestamp"]
    assert kept["doc"] == {"_index": "_index", "_id": "_id", "_version": "-3", "_source": {"n": 2}}


def test_verbose_simulation_follows_handlers_and_nested_pipelines_and_counts_nothing():
    server = Server()
    inner = server.put("inner", mark("b"), FAIL)
    skipped = mark("x", **{"if": "false"})
    server.put("outer", mark("a"), skipped, {"pipeline": {"name": "inner"}}, on_failure=[{"drop": {}}])
    (entry,) = simulate({"docs": [{"_source": {}}]}, server, "outer", verbose=True)
    steps = [
        (r["processor_type"], r["status"], r.get("doc", {}).get("_source"))
        for r in entry["processor_results"]
    ]
    assert steps == [
        ("set", "success", {"a": True}),
        ("set", "skipped", None),
        ("pipeline", "success", None),
        ("set", "success", {"a": True, "b": True}),
        ("fail", "error", None),
        ("drop", "dropped", None),
    ]
    assert inner.take_stats().total.count == 0


def test_statistics_count_what_each_processor_saw():
    pipeline = Server().put(
        "p",
        {"drop": {"if": "ctx.n % 10 == 0"}},
        {"fail": {"message": "x", "if": "ctx.n % 10 < 3", "tag": "gate"}},
        {"trim": {"field": "absent", "ignore_failure": True}},
    )
    total = PipelineStats()
    for _ in range(2):
        for n in range(100):
            with suppress(ElasticError):
                pipeline.run(Document({"n": n}, {}))
        total.add(pipeline.take_stats())
    assert (total.total.count, total.total.failed) == (200, 40)
    seen = [(name, stats.count, stats.failed) for name, _, stats in total.processors]
    assert seen == [("drop", 20, 0), ("fail:gate", 40, 40), ("trim", 140, 140)]


def test_the_manual_lists_every_processor():
    manual = (Path(__file__).parents[2] / "docs" / "pipelines.md").read_text()
    assert [kind for kind in PROCESSOR_TYPES if f"`{kind}`" not in manual] == []

"""A pipeline in heavy use is flattened into one function, and must do just what it did before."""

import random
from copy import deepcopy

from pipelines.support import same

from tidemill.painless.errors import ElasticError
from tidemill.pipelines import Document, Environment, compile_pipeline
from tidemill.pipelines.flow import FLATTENED_AFTER

FIELDS = ["a", "b", "m.a", "m.n.b", "l.0", "a.x", "_id", "_ingest.t", 'it\'s "{code}"\n']
VALUES = ["12", "Ab c", "k=v w=1", "", None, 7, 1.5, ["1", "x"], {"a": "3", "n": {"b": "y z"}}]
CONDITIONS = ["ctx.a != null", "ctx.m?.a == '3'", "ctx.b.replace('A', 'a') != ''", "ctx.l.add(1)", "ctx.b"]


def processor(choose, depth=0):
    field, other = choose.choice(FIELDS), choose.choice(FIELDS)
    reading = {"field": field, "ignore_missing": choose.random() < 0.7}
    text = choose.choice(["x", "{{a}}-{{{m.a}}}", "{{_id}}", "{{#l}}{{.}}{{/l}}"])
    kind, options = choose.choice(
        [
            (
                "set",
                {
                    "field": field,
                    "value": choose.choice([text, [text], 1]),
                    "override": choose.random() < 0.5,
                },
            ),
            (
                "set",
                {"field": choose.choice([field, "{{b}}"]), "copy_from": other, "ignore_empty_value": True},
            ),
            ("append", {"field": field, "value": text, "allow_duplicates": choose.random() < 0.5}),
            ("rename", {**reading, "target_field": choose.choice([other, "{{b}}"])}),
            ("remove", {**reading, "field": [field, other]}),
            (
                "convert",
                {**reading, "target_field": other, "type": choose.choice(["long", "string", "auto"])},
            ),
            ("lowercase", reading),
            ("csv", {**reading, "target_fields": [other, "m.a"], "separator": " "}),
            ("split", {**reading, "separator": " "}),
            ("kv", {**reading, "field_split": " ", "value_split": "=", "trim_value": "v"}),
            ("grok", {**reading, "patterns": ["%{INT:m.a:long}", "%{WORD:b} %{WORD:m.n.b}"]}),
            ("dissect", {**reading, "pattern": "%{+b} %{m.a}"}),
            ("script", {"source": "ctx.b = ctx.a + params.n[0]", "params": {"n": [1]}}),
            (choose.choice(["drop", "terminate"]), {"if": "ctx.b == 7"}),
        ]
    )
    if choose.random() < 0.3:
        options = {"if": choose.choice(CONDITIONS), **options}
    if choose.random() < 0.5:
        options = {"ignore_failure": True, **options}
    elif not depth and choose.random() < 0.6:
        options = {"on_failure": [processor(choose, 1)], **options}
    return {kind: options}


def outcome(pipeline, source):
    document = Document(deepcopy(source), {"_index": "logs", "_id": "1"})
    try:
        return [pipeline.run(document), document.source, document.meta]
    except ElasticError as error:
        return error.to_json()


def counts(pipeline):
    return [(stats.count, stats.failed) for _, _, stats in pipeline.take_stats().processors]


def test_results_failures_and_counts_are_the_same():
    choose = random.Random(1)
    for _ in range(60):
        definition = {"processors": [processor(choose) for _ in range(4)]}
        plain, flat = (compile_pipeline(definition, Environment(), "p") for _ in range(2))
        flat.flatten()
        for _ in range(25):
            source = {name: deepcopy(choose.choice(VALUES)) for name in "abml" if choose.random() < 0.8}
            assert same(outcome(flat, source), outcome(plain, source)), (definition, source)
        assert counts(flat) == counts(plain)


def test_no_document_is_lost_or_run_twice_when_a_pipeline_is_flattened():
    pipeline = compile_pipeline({"processors": [{"append": {"field": "l", "value": 1}}]}, Environment(), "p")
    total = FLATTENED_AFTER + 2
    assert all(outcome(pipeline, {})[1] == {"l": [1]} for _ in range(total))
    assert counts(pipeline) == [(total, 0)]

"""Functions trigger each other only as far as their authors mean them to."""

import pytest
from handlers import API

from tidemill.client import ClientError

IDLE = "function OnUpdate(doc, meta) {}"


def deploy(project, name, source, target, code=IDLE):
    bind = {target: "rw"} if target else {}
    project.deploy(code, name=f"{project.name}-{name}", source=source, bind=bind)


def refusal(project, *arguments):
    with pytest.raises(ClientError) as raised:
        deploy(project, *arguments)
    return raised.value.body["name"], str(raised.value).replace(project.name, "B")


def test_a_deployment_that_closes_a_cycle_is_refused_until_the_cycle_is_broken(project):
    deploy(project, "one", "src", "dst")
    deploy(project, "two", "dst", "aux")
    name, message = refusal(project, "three", "aux", "src")
    assert name == "ERR_INTER_BUCKET_RECURSION"
    assert "B-three → B-one → B-two → B.s.aux" in message

    project.client.call("POST", f"{API}/functions/{project.name}-two/pause")
    assert refusal(project, "three", "aux", "src")[0] == "ERR_INTER_BUCKET_RECURSION"

    project.client.call("POST", f"{API}/functions/{project.name}-two/undeploy")
    deploy(project, "three", "aux", "src", "function OnUpdate(doc, meta) { src[meta.id] = doc; }")
    project.put("aux/k", 1)
    project.expect("src/k", 1)


def test_a_statement_that_writes_to_the_source_is_a_cycle(project):
    code = f"function OnUpdate(doc, meta) {{ UPDATE `{project.bucket}`.s.src SET n = 1; }}"
    assert refusal(project, "one", "src", None, code)[0] == "ERR_INTER_BUCKET_RECURSION"


def test_only_one_function_may_write_to_a_shared_source(project):
    deploy(project, "one", "src", "src")
    deploy(project, "reader", "src", "dst")
    name, message = refusal(project, "two", "src", "src")
    assert name == "ERR_INTER_FUNCTION_RECURSION" and "B-two and B-one" in message


@pytest.mark.parametrize(
    "write",
    [
        "couchbase.upsert(src, meta, { n: doc.n + 1 }, OPTIONS)",
        "couchbase.replace(src, meta, { n: doc.n + 1 }, OPTIONS)",
        "couchbase.mutateIn(src, meta, [couchbase.MutateInSpec.upsert('n', doc.n + 1)], OPTIONS)",
        "couchbase.insert(src, { id: meta.id + '+' }, { n: doc.n + 1 }, OPTIONS)",
    ],
    ids=["upsert", "replace", "mutateIn", "insert"],
)
def test_a_write_triggers_its_own_function_only_with_self_recursion(project, write):
    code = f"""function OnUpdate(doc, meta) {{
      const name = meta.id.replaceAll("+", "");
      dst[name] = [...(dst[name] ?? []), doc.n];
      if (doc.n < 3) {write.replace("OPTIONS", "{ self_recursion: name === 'asked' }")};
    }}"""
    project.deploy(code, bind={"src": "rw", "dst": "rw"})
    project.put("src/plain", {"n": 0})
    project.put("src/asked", {"n": 0})
    project.expect("dst/asked", [0, 1, 2, 3])
    project.settle()
    assert project.get("dst/plain") == [0]

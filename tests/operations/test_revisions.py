"""Each kind of definition has a revision, and a write that names an old one changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from handlers import Project


@pytest.fixture(params=["function", "design", "pipeline", "policy", "live policy"])
def kind(request, client, bucket):
    """A definition's address, and a way to make its version with a given mark."""
    client.put(bucket, "k", {"code": "a"})
    if request.param == "function":
        project = Project(client, bucket)
        return project.path, lambda mark: project.definition("function OnUpdate() {}", description=mark)
    if request.param == "design":
        return f"/_p/views/{bucket}/_design/d", lambda mark: {"views": {mark: {"map": "function () {}"}}}
    if request.param == "pipeline":
        return f"/_p/elastic/_ingest/pipeline/{bucket}", lambda mark: {"description": mark, "processors": []}
    policy = {"indices": bucket, "match_field": "code", "live": request.param == "live policy"}
    return f"/_p/elastic/_enrich/policy/{bucket}", lambda mark: {"match": policy | {"enrich_fields": [mark]}}


def test_a_write_takes_the_revision_that_it_read(client, kind):
    path, version = kind

    def save(mark, **headers):
        method = "POST" if "/functions/" in path else "PUT"
        query = {"replace": True} if "/policy/" in path else {}
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.http.request(method, path, params=query, json=version(mark), headers=named)

    assert save("lost", If_Match="*").status_code == 412
    first = save("first", If_None_Match="*").headers["ETag"]
    assert client.http.get(path).headers["ETag"] == first
    assert save("lost", If_None_Match="*").status_code == 412
    second = save("second", If_Match=first).headers["ETag"]
    stale = save("lost", If_Match=first)
    assert (stale.status_code, "was changed after it was read" in stale.text) == (412, True)
    assert client.http.delete(path, headers={"If-Match": first}).status_code == 412
    stored = client.http.get(path)
    assert (stored.headers["ETag"], "second" in stored.text) == (second, True)

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda mark: save(mark, If_Match=f"W/{second}"), ["one", "two", "three"]))
    [winner] = [reply.headers["ETag"] for reply in replies if reply.is_success]
    assert client.http.delete(path, headers={"If-Match": winner}).is_success


def test_a_functions_parts_share_its_revision_which_its_state_does_not_change(client, bucket):
    project = Project(client, bucket)
    project.deploy("function OnUpdate() {}")
    read = {"If-Match": client.http.get(project.path + "/settings").headers["ETag"]}
    project.call("POST", "/pause")
    code = client.http.post(project.path + "/appcode", content="function OnDelete() {}", headers=read)
    late = client.http.post(project.path + "/settings", json={"description": "x"}, headers=read)
    assert (code.status_code, late.status_code, late.json()["name"]) == (200, 412, "ERR_REVISION_MISMATCH")

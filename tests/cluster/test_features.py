"""What is defined or written through one node holds at once through the others."""

import json

from handlers import Project
from servers import ServerProcess, eventually

ELASTIC = "/_p/elastic"


def test_functions_views_indexes_and_pipelines_span_nodes(start_node, postgres_url):
    nodes = [start_node(postgres_url) for _ in range(2)]
    one, other = (Project(node.client, "b") for node in nodes)
    listing = nodes[0].run("nodes").stdout
    assert all(f":{node.ports.management}" in listing for node in nodes) and "(this one)" in listing

    code = """
        function OnDeploy() { log("starting"); dst.deployed = (dst.deployed ?? 0) + 1; }
        function OnUpdate(doc, meta) { log(meta.id); if (doc.n == 7) throw new Error("seven"); }
    """
    one.deploy(code)
    one.query("CREATE INDEX by_n ON src(n)")
    one.load("src", {f"k{n}": {"n": n} for n in range(100)})
    assert other.query("SELECT RAW n FROM src WHERE n >= 97 ORDER BY n") == [97, 98, 99]
    other.settle()
    assert other.get("dst/deployed") == 1
    for project in (one, other):
        assert project.letters().keys() == {"k7"}
        assert project.stats()["on_update_success"] == 99
        assert all(f'"k{n}"' in project.log() for n in range(100))

    view = {"map": "function (doc) { emit(doc.n) }", "reduce": "_count"}
    nodes[0].client.call("PUT", "/_p/views/b/_design/d", json={"views": {"v": view}})
    for number in range(4):
        nodes[number % 2].client.put("b", f"k{number}", {"n": number})
        for node in nodes:
            assert node.client.call("GET", "/_p/views/b/_design/d/_view/v")["rows"][0]["value"] == number + 1

    def elastic(node, method, path, body=None):
        return node.client.call(method, ELASTIC + path, json=body)

    def enriched(node):
        reply = elastic(node, "POST", "/_ingest/pipeline/p/_simulate", {"docs": [{"_source": {"n": 1}}]})
        return reply["docs"][0]["doc"]["_source"].get("found", {}).get("name")

    policy = {"indices": "names", "match_field": "n", "enrich_fields": ["name"], "live": True}
    elastic(nodes[0], "PUT", "/names/_doc/1", {"n": 1, "name": "one"})
    elastic(nodes[1], "PUT", "/_enrich/policy/names", {"match": policy})
    step = {"enrich": {"policy_name": "names", "field": "n", "target_field": "found"}}
    elastic(nodes[0], "PUT", "/_ingest/pipeline/p", {"processors": [step]})
    assert [enriched(node) for node in reversed(nodes)] == ["one", "one"]
    elastic(nodes[0], "PUT", "/names/_doc/1", {"n": 1, "name": "uno"})
    eventually(lambda: [enriched(node) for node in nodes], ["uno", "uno"])


def test_invocations_on_two_nodes_insert_once_what_a_scan_does_not_find(start_node, postgres_url):
    one, other = (Project(start_node(postgres_url).client, "b") for _ in range(2))
    one.deploy("""function OnUpdate({u}, meta) {
        const counted = SELECT RAW COUNT(*) FROM b.s.dst WHERE u = $u;
        if ([...counted][0] === 0) dst[meta.id] = {u};
    }""")
    for u in range(15):
        (one, other)[u % 2].load("src", {f"{u}-{n}": {"u": u} for n in range(8)})
    other.settle()
    assert sorted(other.query("SELECT RAW u FROM dst")) == list(range(15))


def test_another_node_leaves_a_long_build_of_a_live_policy_alone(start_node, postgres_url):
    builder, bystander = (start_node(postgres_url) for _ in range(2))
    builder.client.ensure("names")
    fill = "INSERT INTO names (KEY TO_STRING(n), VALUE {n}) SELECT n FROM ARRAY_RANGE(0, 100000) n"
    builder.client.call("POST", "/_p/query/query/service", json={"statement": fill})
    policy = {"indices": "names", "match_field": "n", "enrich_fields": [], "live": True}
    reply = builder.client.call("PUT", ELASTIC + "/_enrich/policy/names", json={"match": policy})
    assert reply == {"acknowledged": True}
    assert "out of date" not in bystander.log.read_text()


def test_a_migrated_store_carries_on_where_it_stopped(tmp_path, start_node, postgres_url):
    code = """
        function OnUpdate(doc, meta) {
            if (doc.bad && !dst.mended) throw new Error("bad");
            dst[meta.id] = (dst[meta.id] ?? 0) + 1;
            createTimer(Fired, new Date(Date.now() + (doc.late ? 86400000 : 0)), meta.id, meta.id);
        }
        function OnDelete(meta) { dst["deleted " + meta.id] = 1; }
        function Fired(id) { dst["fired " + id] = 1; }
    """
    view = {"map": "function (doc) { emit(doc.n) }", "reduce": "_count"}
    with ServerProcess(tmp_path / "old", env={"TIDEMILL_STORE": ""}) as old:
        project = Project(old.client, "b")
        project.deploy(code)
        project.query("CREATE INDEX by_n ON src(n)")
        project.load("src", {f"early{n}": {"n": n, "late": True} for n in range(60)} | {"bad": {"bad": True}})
        project.settle()
        project.call("POST", "/pause")
        project.load("src", {f"waiting{n}": {"n": n} for n in range(60)})
        project.delete("src/early0")
        old.client.put("b", "k", {"n": 1})
        old.client.call("PUT", "/_p/views/b/_design/d", json={"views": {"v": view}})
        assert old.client.call("GET", "/_p/views/b/_design/d/_view/v")["rows"][0]["value"] == 1
        everything = "SELECT META().id, META().cas, src FROM src ORDER BY META().id"
        documents, timers = project.query(everything), project.call("GET", "/timers")
        migrate = ["migrate", "--data", old.data, "--store", postgres_url]
        assert "Another Tidemill server is using" in old.run(*migrate).stderr
    assert "60 timers" in old.run(*migrate, check=True).stdout
    assert "already holds a Tidemill store" in old.run(*migrate).stderr

    node = start_node(postgres_url)
    project = Project(node.client, "b")
    assert project.query(everything) == documents
    assert sorted(map(json.dumps, project.call("GET", "/timers")["timers"])) == sorted(
        map(json.dumps, timers["timers"])
    )
    by_index = "SELECT RAW META().id FROM src WHERE n = 5"
    assert "by_n" in json.dumps(project.query(f"EXPLAIN {by_index}"))
    assert sorted(project.query(by_index)) == ["early5", "waiting5"]
    node.client.put("b", "k", {"n": 2})
    node.client.put("b", "other", {"n": 3})
    assert node.client.call("GET", "/_p/views/b/_design/d/_view/v")["rows"][0]["value"] == 2

    project.put("dst/mended", 1)
    project.call("POST", "/resume")
    project.call("POST", "/dead-letters/replay")
    keys = [f"{kind}{n}" for kind in ("early", "waiting", "fired waiting") for n in range(60)]
    expected = dict.fromkeys([*keys, "mended", "bad", "fired bad", "deleted early0"], 1)
    eventually(lambda: dict(project.query("SELECT RAW [META().id, dst] FROM dst")), expected)

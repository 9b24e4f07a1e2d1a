"""What a handler's write leaves alone. tests/documents/test_untouched.py has the general rule."""

import json
import time

import pytest

from tidemill.client import collection_path, document_path

BIG, TWIN = "9007199254740993", "9007199254740992"
EXPIRY = 2**31 - 9


def stored(project, ref):
    collection, key = ref.split("/")
    return project.client.call("GET", document_path(project.keyspace(collection), key))


def run(project, code, text="{}", bind=None):
    project.put("src/k", text.encode())
    project.deploy(f"function OnUpdate(doc, meta) {{ {code} }}", bind=bind)
    project.settle()


@pytest.mark.parametrize(
    ("text", "expression", "written"),
    [
        (f'{{"id":{BIG},"p":5.0}}', "({ ref: doc.id, n: 5, p: doc.p })", f'{{"ref":{BIG},"n":5,"p":5.0}}'),
        ('{"p":1.50,"q":1.50}', "(doc.p *= 2, doc)", '{"p":3,"q":1.50}'),
        (f'{{"l":[{BIG},{TWIN},1.0,1]}}', "({ l: [...doc.l, 2] })", f'{{"l":[{BIG},{TWIN},1.0,1,2]}}'),
        (f'{{"l":[1,{BIG}],"z":-0}}', "(doc.l.shift(), structuredClone(doc))", f'{{"l":[{BIG}],"z":-0}}'),
        (
            f'[{{"id":{BIG},"n":1}},{{"id":{TWIN},"n":2}}]',
            "doc.reverse().map((it) => ({ ...it }))",
            f'[{{"id":{TWIN},"n":2}},{{"id":{BIG},"n":1}}]',
        ),
        (BIG, "doc", BIG),
        (f'{{"id":{BIG}}}', '[...N1QL("SELECT RAW $1 + 2", [doc.id])]', "[9007199254740995]"),
        ('{"n":5.0}', '(dst.o = JSON.parse(`{"m":5}`), { n: 6, m: dst.o.m })', '{"n":6,"m":5}'),
    ],
)
def test_a_number_keeps_its_text_where_it_is_moved_or_copied(project, text, expression, written):
    run(project, f"dst.out = {expression};", text)
    assert stored(project, "dst/out")["json"] == written


def test_a_spelling_stays_in_its_own_document_and_invocation(project):
    project.put("dst/other", {"n": 5})
    project.put("src/a", b'{"n":5.0}')
    run(project, "dst.other = dst.other; dst[meta.id] = { n: doc.n };", '{"n":5}')
    assert [stored(project, f"dst/{key}")["json"] for key in ("a", "k", "other")] == [
        '{"n":5.0}',
        '{"n":5}',
        '{"n":5}',
    ]


def test_digits_outlive_a_timer_and_reach_an_endpoint(project, endpoint):
    server, text = endpoint(), f'{{"id":{BIG},"p":1.50}}'
    code = """function OnUpdate(doc) { createTimer(Later, new Date(), "t", doc); }
              function Later(doc) { curl("POST", hook, { body: doc }); dst.out = doc; }"""
    project.put("src/k", text.encode())
    project.deploy(code, curl=[{"value": "hook", "hostname": server.url}])
    project.expect("dst/out", json.loads(text))
    assert server.received[0].body.decode() == stored(project, "dst/out")["json"] == text


@pytest.mark.parametrize(
    "code",
    [
        "dst[doc.id];",
        "dst[`user::${doc.id}`] = 1;",
        "couchbase.delete(dst, { id: String(doc.id) });",
        'createTimer(OnUpdate, new Date(), "t" + doc.id);',
        'N1QL("SELECT $1", [[String(doc.id)]]);',
        "dst.out = { ref: doc.twins[1] };",
    ],
)
def test_a_rounded_integer_fails_rather_than_pick_another(project, code):
    run(project, code, f'{{"id":{BIG},"twins":[18014398509481985,18014398509481986]}}')
    assert "tidemill.exact" in project.letters()["k"]["error"]


def test_exact_gives_the_text_for_a_key(project):
    project.load("dst", {BIG: "odd", TWIN: "even"})
    run(project, "dst.out = [0, 1].map((at) => dst[tidemill.exact(doc, at)]);", f"[{BIG},{TWIN}]")
    assert project.get("dst/out") == ["odd", "even"]


def test_only_a_write_back_or_mutate_in_keeps_an_expiry_that_it_does_not_name(project):
    keys = {"src": ("kept", "named", "cleared", "touched"), "dst": ("mutated", "assigned")}
    for collection, its_keys in keys.items():
        for key in its_keys:
            project.put(f"{collection}/{key}", {}, expiry=EXPIRY)
    code = """function OnUpdate(doc, { id }) {
      if (id === "named") couchbase.upsert(src, { id, expiry_date: new Date(4e12) }, doc);
      if (id === "cleared") couchbase.replace(src, { id, expiry_date: new Date(0) }, doc);
      if (id === "touched") couchbase.touch(src, { id });
      if (id !== "kept") return;
      src[id] = dst.assigned = { n: 1 };
      couchbase.mutateIn(dst, { id: "mutated" }, [couchbase.MutateInSpec.upsert("n", 1)]);
    }"""
    project.deploy(code, bind={"src": "rw", "dst": "rw"})
    project.settle()
    found = [stored(project, f"{it}/{key}")["meta"]["expiration"] for it in keys for key in keys[it]]
    assert found == [EXPIRY, 4_000_000_000, 0, 0, EXPIRY, 0]


def test_a_change_of_expiry_or_xattrs_runs_no_pipeline(project):
    client, keyspace = project.client, project.keyspace("dst")
    pipeline = {"processors": [{"script": {"source": "ctx.price *= 100"}}]}
    client.call("PUT", "/_p/elastic/_ingest/pipeline/cents", json=pipeline)
    client.call("PUT", f"/_p/elastic/{keyspace}/_settings", json={"index.default_pipeline": "cents"})
    project.load("dst", {key: {"price": 5} for key in ("touch", "xattr", "inline", "query", "transaction")})
    project.query("UPDATE dst USE KEYS 'query' SET META().expiration = 600, META().xattrs.a = 1")
    statement = f"UPDATE `{project.bucket}`.s.dst USE KEYS $1 SET META().expiration = 600"
    client.transaction(lambda it: it.query(statement, "transaction"))
    code = f"""
      const later = new Date(Date.now() + 6e5), {{ upsert }} = couchbase.MutateInSpec;
      couchbase.touch(dst, {{ id: "touch", expiry_date: later }});
      couchbase.touch(dst, {{ id: "touch", expiry_date: later }});
      couchbase.mutateIn(dst, {{ id: "xattr", expiry_date: later }}, [upsert("a", 1, {{ xattrs: true }})]);
      dst.fresh = dst.freshInline = {{ price: 5 }};
      couchbase.touch(dst, {{ id: "fresh", expiry_date: later }});
      N1QL({json.dumps(statement)}, [["inline", "freshInline"]]);"""
    run(project, code)
    assert project.query("SELECT RAW [price, META().expiration > 0] FROM dst") == [[500, True]] * 7

    project.load("src", {f"k{n}": {} for n in range(20)})
    code = """function OnUpdate() {
      if (dst.batched) couchbase.touch(dst, { id: "batched" });
      else dst.batched = { price: 5 };
    }"""
    project.call("POST", "/undeploy")
    project.deploy(code)
    project.settle()
    assert project.get("dst/batched") == {"price": 500}


def test_a_write_of_the_same_batch_is_read_with_the_max_ttl(project):
    scope = collection_path(project.keyspace("dst")).removesuffix("/dst")
    project.client.call("POST", scope, data={"name": "brief", "maxTTL": 1000})
    project.load("src", {f"k{n}": {} for n in range(20)})
    code = """function OnUpdate(doc, meta) {
      dst[meta.id] = couchbase.get(brief, { id: "shared" }).meta?.expiry_date?.getTime() ?? 0;
      brief.shared = 1;
    }"""
    started = int(time.time())
    project.deploy(code, bind={"dst": "rw", "brief": "rw"})
    project.settle()
    _, *later = sorted(project.query("SELECT RAW dst / 1000 FROM dst"))
    assert len(later) == 19 and min(later) >= started + 1000


@pytest.mark.parametrize(
    "change",
    [
        'couchbase.mutateIn(dst, { id }, [couchbase.MutateInSpec.upsert("note", 1, { xattrs: true })])',
        "N1QL(`UPDATE \\`BUCKET\\`.s.dst USE KEYS $1 SET META().xattrs.note = 1`, [id])",
    ],
)
def test_system_xattrs_outlive_a_blind_write_and_an_edit_in_one_batch(project, change):
    project.load("dst", {"kept": {}, "deleted": {}})
    mark = """for (const id of ["kept", "deleted"]) {
      couchbase.mutateIn(dst, { id }, [couchbase.MutateInSpec.upsert("_sync", 7, { xattrs: true })]);
    }"""
    run(project, mark)
    project.call("POST", "/pause")
    for step in (1, 2):
        project.put("src/k", {"step": step})
    code = f"""function OnUpdate({{ step }}) {{
      if (step === 1) {{ delete dst.deleted; dst.kept = dst.deleted = {{}}; }}
      else for (const id of ["kept", "deleted"]) {change.replace("BUCKET", project.bucket)};
    }}"""
    project.deploy(code)
    project.settle()
    found = [stored(project, f"dst/{key}")["xattrs"] for key in ("kept", "deleted")]
    assert found == [{"_sync": 7, "note": 1}, {"note": 1}]

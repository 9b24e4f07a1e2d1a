"""What handlers can say, beyond what the conformance cases cover."""

import random

import pytest
from handlers import API
from servers import eventually

from tidemill.client import ClientError, document_path
from tidemill.functions.inline import rewrite


def result_of(project, body, **options):
    project.deploy(
        f"function OnUpdate(doc, meta, xattrs) {{ if (meta.id === 'go') {{ {body} }} }}", **options
    )
    project.put("src/go", {})
    project.settle()
    assert project.letters() == {}
    return project.get("dst/result")


def refusal(project, code, **options):
    with pytest.raises(ClientError) as caught:
        project.deploy(code, **options)
    return caught.value.body["description"]


def test_a_returned_cas_is_the_stored_one(project):
    cas = result_of(project, "dst.result = couchbase.upsert(dst, {id: 'k'}, 1).meta.cas;")
    assert project.client.call("GET", document_path(project.keyspace("dst"), "k"))["meta"]["cas"] == cas


def test_counters_and_paths_leave_other_digits_alone(project):
    project.put("dst/k", b'{"id":12345678901234567890,"price":1.0}')
    body = """const k = {id: "k"}, xattr = {xattrs: true};
              couchbase.increment(dst, k);
              couchbase.mutateIn(dst, k, [couchbase.MutateInSpec.upsert("seen", true, xattr)]);
              dst.result = couchbase.lookupIn(dst, k, [couchbase.LookupInSpec.get("seen", xattr)]).doc;"""
    assert result_of(project, body) == [{"value": True, "success": True}]
    stored = project.client.call("GET", document_path(project.keyspace("dst"), "k"))
    assert (stored["json"], stored["xattrs"]) == (
        '{"id":12345678901234567890,"price":1.0,"count":1}',
        {"seen": True},
    )


def test_half_an_emoji_is_stored_as_a_replacement_character(project):
    assert result_of(project, r"dst.result = ['😀'.slice(0, 1), '\\ud83d', '😀'];") == [
        "\ufffd",
        "\\ud83d",
        "😀",
    ]


def test_what_a_promise_writes_is_committed(project):
    assert result_of(project, "Promise.resolve(7).then((n) => dst.result = n);") == 7


def test_codecs(project):
    body = """dst.result = [crc64(1), couchbase.crc_64_go_iso("hello"), base64Decode(base64Encode("é😀")),
                            base64Float32ArrayDecode(base64Float32ArrayEncode([1.5, -2]))];"""
    assert result_of(project, body) == ["4320000000000000", "3c3eeee2d8100000", "é😀", [1.5, -2]]


def test_a_timers_context_may_have_100_kb(project):
    project.deploy("""
        function OnUpdate() { createTimer(Fire, new Date(), null, "x".repeat(100_000)); }
        function Fire(context) { dst.size = context.length; }""")
    project.put("src/k", {})
    project.expect("dst/size", 100_000)


def test_a_timer_can_cancel_one_that_is_due_with_it(project):
    project.deploy("""
        function OnUpdate() { for (const name of "ab") createTimer(Fire, new Date(0), name, name); }
        function Fire(name) {
          dst.fired = [...dst.fired ?? [], cancelTimer(Fire, "a") || cancelTimer(Fire, "b")];
        }""")
    project.put("src/k", {})
    project.settle()
    eventually(lambda: project.stats()["timers"], 0)
    assert project.get("dst/fired") == [True]


def test_timers_wait_out_a_pause_and_go_with_an_undeploy(project):
    project.deploy("""
        function OnDeploy(action) { dst.action = action.reason; }
        function OnUpdate(doc, meta) { createTimer(Fire, new Date(Date.now() + 1e7), meta.id, doc); }
        function Fire() {}""")
    project.put("src/k", {"a": 1})
    project.settle()
    project.call("POST", "/pause")
    project.call("POST", "/resume")
    project.expect("dst/action", "Resume")
    [timer] = project.call("GET", "/timers")["timers"]
    assert (timer["callback"], timer["reference"], timer["context"]) == ("Fire", "k", {"a": 1})
    project.call("POST", "/undeploy")
    assert project.call("GET", "/timers")["total"] == 0


def test_typescript(project):
    code = """interface Order { n: number }
              declare const dst: Bucket;
              function OnUpdate(doc: Order, meta: Meta): void { dst[meta.id] = twice<Order>(doc).n; }
              function twice<T extends {n: number}>(doc: T): {n: number} { return {n: doc.n * 2}; }"""
    project.deploy(code, language="typescript")
    project.put("src/k", {"n": 4})
    project.expect("dst/k", 8)


def test_a_wildcard_source_takes_in_new_collections(project):
    project.deploy(
        "function OnUpdate(doc, meta) { dst[meta.id] = meta.keyspace.collection_name; }", source="*"
    )
    project.client.ensure(project.keyspace("new"))
    project.put("new/k", {})
    project.expect("dst/k", "new")


def test_dropping_the_source_undeploys(project):
    project.deploy("function OnUpdate() {}")
    project.query("DROP COLLECTION src")
    eventually(lambda: project.status()["composite_status"], "undeployed")
    assert "does not exist" in project.status()["error"]


def test_statements_see_the_invocations_writes_and_share_its_fate(project):
    aux = f"`{project.bucket}`.s.aux"
    project.deploy(
        f"""function OnUpdate(doc, meta) {{
              const key = meta.id;
              aux[key] = {{n: 1}};
              UPDATE {aux} SET n = n + 1 WHERE META().id = $key;
              const counted = SELECT RAW COUNT(*) FROM {aux} WHERE n = 2;
              dst[key] = [aux[key].n, ...counted];
              if (doc.bad) throw new Error("undone");
            }}""",
        bind={"aux": "rw", "dst": "rw"},
    )
    for key, bad in (("a", False), ("b", True), ("c", False)):
        project.put(f"src/{key}", {"bad": bad})
        project.settle()
    assert [project.get(f"dst/{key}") for key in "abc"] == [[2, 1], None, [2, 2]]
    assert project.get("aux/b") is None and ":7:" in project.letters()["b"]["stack"]


def test_rows_stream_and_a_break_frees_the_cursor(project):
    project.load("aux", {f"k{n}": n for n in range(12_000)})
    body = f"""let total = 0, all = "SELECT RAW a FROM {project.keyspace("aux")} a";
               for (let n = 0; n < 15; n++) for (const row of N1QL(all)) break;
               for (const row of N1QL(all)) total += row;
               dst.result = total;"""
    assert result_of(project, body) == sum(range(12_000))


def test_statements_reach_only_buckets_that_the_function_names(project):
    project.client.ensure(other := project.bucket + "-other")
    body = f"""try {{ N1QL('SELECT * FROM `{project.bucket}' + '-other`'); }}
               catch (e) {{ dst.result = e.message; }}"""
    assert "does not have credentials" in result_of(project, body)
    assert result_of(project, f"dst.result = [...N1QL('SELECT * FROM `{other}`')];") == []


@pytest.mark.parametrize(
    ("code", "settings", "message", "place"),
    [
        ("function OnUpdate() {\n  let x = ;\n}", {}, "Unexpected token", (2, 11)),
        ("function OnUpdate() {}\nlet total = 0;", {}, "Only functions allowed", (2, 1)),
        ("function OnUpdate() {}\nfunction OnUpdate() {}", {}, "more than once", (2, 10)),
        ("function OnUpdate() {\n  SELECT a FROM b WHERE;\n}", {}, "SQL++ syntax error", (2, 24)),
        (
            "function OnDelete(meta) {\n  DELETE FROM b WHERE k = $meta.id;\n}",
            {},
            "var id = meta.id;",
            (2, 27),
        ),
        (
            "function OnUpdate() {\n  var grant = 0;\n}",
            {"language_compatibility": "6.0.0"},
            "grant is a reserved",
            (2, 7),
        ),
    ],
)
def test_code_is_refused_with_the_place_of_its_fault(project, code, settings, message, place):
    found = refusal(project, code, **settings)
    assert message in found["description"]
    assert (found["line_number"], found["column_number"]) == place


def test_a_reserved_alias_is_refused(project):
    assert "grant is a reserved name in N1QLJs" in refusal(
        project, "function OnUpdate() {}", constants={"grant": "1"}
    )


def test_ordinary_javascript_is_never_rewritten():
    pieces = [
        "const a = 'select 1;';",
        'b = "x \\" select 1;";',
        "// select 1;\n",
        "/* select 1; */",
        "c = `select ${`select 1;`} 1; ${ {d: 1}.d } select 1;`;",
        "e = /[/]select 1;/g;",
        "if (f) /select 1;/.test(g);",
        "h = i / 2; j = k / 3;",
        "l.select\n(1);",
        "delete from[m];",
        "delete n.from;",
        "o = {select : 1, update (p) { return p; }};",
        "var insert = 1, q = insert - 1;",
    ]
    rng = random.Random(3)
    for _ in range(300):
        before, after = (" ".join(rng.choices(pieces, k=4)) for _ in range(2))
        assert rewrite(before).source == before
        statement = "(SELECT $v /* ; */\n) UNION (SELECT ';')"
        rewritten = rewrite(f"{before} r = {statement}; {after}").source
        assert rewritten.startswith(f"{before} r = couchbase.n1qlQuery(") and rewritten.endswith(
            f"{{$v: v}})\n; {after}"
        )


def test_a_dry_run_shows_everything_and_does_nothing(project, endpoint):
    api = endpoint()
    project.put("aux/rate", 3)
    code = """function OnUpdate(doc, meta) {
                dst[meta.id] = doc.n * aux.rate * curl("POST", api, {body: doc}).body.factor;
                createTimer(OnUpdate, new Date(5000), "r", {a: 1});
                log("done");
              }"""
    definition = project.definition(
        code, bind={"aux": "r", "dst": "rw"}, curl=[{"value": "api", "hostname": api.url}]
    )
    trial = {"function": definition, "id": "k", "doc": {"n": 2}, "responses": [{"body": {"factor": 10}}]}
    found = project.client.call("POST", f"{API}/try", json=trial)
    assert found["writes"] == [{"keyspace": project.keyspace("dst"), "id": "k", "expiration": 0, "doc": 60}]
    assert found["timers"] == [{"callback": "OnUpdate", "reference": "r", "due": 5000, "context": {"a": 1}}]
    assert found["requests"][0]["body"] == '{"n":2}' and '"done"' in found["log"][0]
    assert api.received == [] and project.get("dst/k") is None


def test_a_helper_may_be_named_like_a_built_in(project):
    project.deploy("""function OnUpdate() { dst.result = base64Encode("é"); }
                      function unescape(text) { return text; }
                      function Map() {}""")
    project.put("src/k", {})
    project.expect("dst/result", "w6k=")


def test_thousands_of_timers_that_cancel_each_other_drain(project):
    project.deploy("""
        function OnUpdate(doc, {id}) { for (const x of "ab") createTimer(Fire, new Date(0), id + x, id); }
        function Fire(id) { for (const x of "ab") cancelTimer(Fire, id + x); dst.n = (dst.n ?? 0) + 1; }""")
    project.load("src", {f"k{n}": {} for n in range(3000)})
    project.settle()
    eventually(lambda: project.stats()["timers"], 0)
    assert project.get("dst/n") == 3000


def test_half_an_emoji_in_a_spec_is_a_replacement_character_too(project):
    project.put("dst/k", {})
    body = """const k = {id: "k"}, half = "😀".slice(0, 1);
              couchbase.mutateIn(dst, k, [couchbase.MutateInSpec.upsert(half, [half])]);
              dst.result = couchbase.lookupIn(dst, k, [couchbase.LookupInSpec.get(half)]).doc;"""
    assert result_of(project, body) == [{"value": ["\ufffd"], "success": True}]


def test_a_counter_is_any_whole_number_however_it_is_spelt(project):
    for key, count in enumerate([b"5.0", b"1e2", b"1.50", b"9007199254740993", b"null"]):
        project.put(f"dst/{key}", b'{"count":%s}' % count)
    body = 'dst.result = [..."01234"].map((id) => couchbase.increment(dst, {id}).doc?.count ?? "refused");'
    assert result_of(project, body) == [6, 101, "refused", "refused", "refused"]


@pytest.mark.parametrize("spelling", [rb"\ud83d\ude00", rb"\uD83D\ude00", rb"\ud83d\uDE00", "😀".encode()])
def test_a_stored_emoji_outlives_every_call_that_passes_stored_text_on(project, spelling):
    for key in ("touched", "mutated", "counted"):
        project.put(f"dst/{key}", rb'{"name":"%b","path":"\\ud83d"}' % spelling)
    body = """couchbase.touch(dst, {id: "touched", expiry_date: new Date(Date.now() + 1e7)});
              couchbase.mutateIn(dst, {id: "mutated"}, [couchbase.MutateInSpec.upsert("n", 1)]);
              couchbase.increment(dst, {id: "counted"});
              dst.result = [...N1QL("SELECT RAW name FROM DST USE KEYS ['touched', 'mutated']")];"""
    assert result_of(project, body.replace("DST", project.keyspace("dst"))) == ["😀", "😀"]
    for key in ("touched", "mutated", "counted"):
        assert project.get(f"dst/{key}").items() >= {"name": "😀", "path": r"\ud83d"}.items()


def test_a_write_through_a_read_only_binding_names_it(project):
    project.deploy("function OnUpdate() { aux.k = 1; }", bind={"aux": "r"})
    project.put("src/k", {})
    project.settle()
    letter = project.letters()["k"]
    reason = f"Writing to source bucket is forbidden: aux is a read-only binding to {project.keyspace('aux')}"
    assert reason in letter["error"] and reason in letter["stack"]


def test_a_value_without_json_has_the_checksum_of_the_word_undefined(project):
    project.deploy(
        """function OnUpdate(doc) {
             dst.sums = [crc64(doc.absent), crc64(OnUpdate), couchbase.crc_64_go_iso("undefined")];
           }"""
    )
    project.put("src/k", {})
    project.expect("dst/sums", ["fcd0dd899002d36d"] * 3)

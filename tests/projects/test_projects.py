"""Projects, through the commands and against real servers."""

# ruff: noqa: E501

import json
import shutil
import signal
import subprocess
import sys
import tomllib

import httpx
import pytest
from servers import eventually
from typer.testing import CliRunner

from tidemill import ClientError
from tidemill.cli.main import app
from tidemill.client.projects import Plan, Project
from tidemill.client.projects.kinds import KINDS
from tidemill.testing.throwaway import ThrowawayServer

EVERY_KIND = """
name = "all"

[variables]
DAYS = 30

[environments.production]
variables = { DAYS = 60 }

[collections]
"shop.s.orders" = {}
"shop.s.out" = { max_ttl = 3600 }
countries = {}

[component_templates.quiet]
template = { settings = { number_of_replicas = 0 } }

[index_templates.web]
index_patterns = "web-*"
composed_of = ["quiet"]
template.mappings.properties."client.ip".type = "ip"

[index_templates.events]
index_patterns = ["events-*"]
data_stream = {}
template = { lifecycle.data_retention = "7d", aliases.recent = {} }

[mappings.countries]
properties.code.type = "keyword"

[collection_pipelines."shop.s.orders"]
default = "stamp"

[scripts.double]
source = "ctx.twice = ctx.cents * 2"

[policies.countries.match]
indices = "countries"
match_field = "code"
enrich_fields = ["name"]

[pipelines.stamp]
file = "stamp.json"

[query_functions]
gross = { parameters = ["x"], body = "x + tax(x) -- with tax" }
tax = { parameters = ["x"], body = "x / 5" }
"shop.s.first" = { body = "args[0]" }

[materialized_views]
"shop.report.total" = { select = "SELECT SUM(twice + tax(0)) AS twice FROM shop.report.stamped" }
"shop.report.stamped" = { source = "shop.s.orders", pipeline = "stamp" }

[indexes."shop.report.stamped"]
by_twice = { keys = ["twice"] }

[indexes."shop.s.orders"]
by_cents = { keys = ["orders.cents DESC"], where = "cents > 0" }
"#primary" = { keys = [] }

[views."shop.s.orders".sales]
total = { map = "(doc) => emit(`$${doc.cents}`, doc.cents)", reduce = "_sum" }

[handlers."shop.s.orders"]
look = { file = "handlers/look.py" }

[functions.copy]
file = "functions/copy.ts"
source = "shop.s.orders"
buckets.out = "shop.s.out"
constants = { DAYS = "${DAYS}", NOTE = "within ${DAYS} days" }
literals = { NOTHING = "null" }
settings = { retry_attempts = 2 }
urls.billing = { url = "https://billing.example", secret_env = "COPY_BILLING_SECRET" }
urls.hook = { url = "https://hook.example", signing_secret_env = "COPY_HOOK_SIGNING_SECRET" }

[functions.spare]
file = "functions/spare.js"
source = "countries"
deployed = false
"""
FILES = {
    "tidemill.toml": EVERY_KIND,
    "stamp.json": """{"processors": [{"script": {"id": "double"}}, {"enrich":
        {"policy_name": "countries", "field": "code",
        "target_field": "country", "ignore_missing": true}}]}""",
    "functions/copy.ts": """import { wrap } from "../lib/wrap.ts";
        export function OnUpdate(doc: unknown, meta: Meta) { out[meta.id] = wrap(doc); log("v1"); }""",
    "handlers/look.py": "import tidemill\n@tidemill.connect().on_change('shop.s.orders')\ndef look(*_): pass",
    "functions/spare.js": "function OnUpdate() {}",
    "lib/wrap.ts": "export const wrap = (doc: unknown) => [doc, DAYS, NOTE];",
}


class Folder:
    def __init__(self, path, files):
        self.path = path
        for name, text in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(text)

    def edit(self, old, new, file="tidemill.toml"):
        text = (self.path / file).read_text()
        assert old in text
        (self.path / file).write_text(text.replace(old, new))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COPY_BILLING_SECRET", "hunter2")
    monkeypatch.setenv("COPY_HOOK_SIGNING_SECRET", "whsec_" + "A" * 32)
    return Folder(tmp_path / "project", FILES)


def run(server, *arguments, status=0):
    variables = {"TIDEMILL_URL": server.client.url, "TIDEMILL_PASSWORD": server.client.password}
    result = CliRunner().invoke(app, list(map(str, arguments)), env=variables)
    refused = isinstance(result.exception, ClientError)
    if isinstance(result.exception, Exception) and not refused:
        raise result.exception
    output = result.output + (str(result.exception) if refused else "")
    assert result.exit_code == status, output
    return output


def stored(server):
    return {kind.section: sorted(names) for kind in KINDS if (names := kind(server.client).stored())}


def test_every_kind_is_made_changed_and_removed(tidemill, folder, monkeypatch):
    assert "+ create function copy" in run(tidemill, "plan", folder.path, "--check", status=3)
    assert stored(tidemill) == {}
    run(tidemill, "apply", folder.path)
    assert stored(tidemill).keys() == {kind.section for kind in KINDS}
    tidemill.put("shop.s.orders", "o", {"cents": 50})
    assert tidemill.get("shop.s.out", "o") == [{"cents": 50, "twice": 100}, 30, "within 30 days"]
    assert tidemill.query("SELECT RAW [gross(10), shop.s.`first`(7)]") == [[12, 7]]
    assert tidemill.apply(folder.path) == []

    folder.edit("orders.cents DESC", "twice")
    folder.edit("max_ttl = 3600", "")
    folder.edit('["name"]', '["name", "capital"]')
    monkeypatch.setenv("COPY_BILLING_SECRET", "rotated")
    planned = json.loads(run(tidemill, "plan", folder.path, "--env", "production", "--json"))
    assert {change["name"]: change["details"] for change in planned} == {
        "shop.s.out": ["max_ttl: 3600 -> 0"],
        "countries": ['match.enrich_fields: ["name"] -> ["name","capital"]'],
        "shop.s.orders/by_cents": ['keys: ["SELF.`cents` DESC"] -> ["`twice`"]', "it is built again"],
        "copy": [
            "constants.DAYS: 30 -> 60",
            'constants.NOTE: "within 30 days" -> "within 60 days"',
            "secrets",
        ],
    }
    assert len(tidemill.apply(folder.path, "production")) == 4
    assert tidemill.apply(folder.path, "production") == []
    assert tidemill.get("shop.s.out", "o")[1] == 30  # the function kept its position

    tidemill.query("CREATE INDEX by_hand ON shop.s.out(a)")
    (folder.path / "tidemill.toml").write_text('name = "all"\n[collections.shop]')
    assert "stays unless you add --drop-collections" in run(tidemill, "apply", folder.path)
    assert stored(tidemill).keys() == {"collections", "indexes", "mappings"}
    assert stored(tidemill)["indexes"] == ["shop.s.out/by_hand"]
    assert tidemill.get("shop.s.orders", "o")
    refusal = run(tidemill, "apply", folder.path, "--drop-collections", status=1)
    assert "index shop.s.out/by_hand: It needs the collection shop.s.out, which would be removed" in refusal
    tidemill.query("DROP INDEX by_hand ON shop.s.out")
    run(tidemill, "apply", folder.path, "--drop-collections")
    assert stored(tidemill) == {"collections": ["shop._default._default"]}


def test_a_pulled_project_matches_its_server_and_makes_another_like_it(tidemill, folder, tmp_path):
    tidemill.apply(folder.path)
    tidemill.client.call("POST", "/_p/elastic/events-web/_doc", json={"@timestamp": "2024-01-01T00:00:00Z"})
    pulled = tmp_path / "pulled"
    run(tidemill, "pull", pulled)
    assert (pulled / "lib/wrap.ts").read_text() == FILES["lib/wrap.ts"]
    assert not any("hunter2" in path.read_text() for path in pulled.rglob("*.*"))
    assert "No changes" in run(tidemill, "plan", pulled, "--check")
    assert "exists already" in run(tidemill, "pull", pulled, status=1)
    with ThrowawayServer() as other:
        other.apply(pulled)
        tidemill.client.call("DELETE", "/_p/elastic/_data_stream/events-web")
        assert stored(other) == stored(tidemill)
        assert other.apply(folder.path) == []


def test_every_fault_is_found_before_anything_changes(tidemill, folder, tmp_path):
    def faults(*edits):
        copy = Folder(shutil.copytree(folder.path, tmp_path / "copy", dirs_exist_ok=True), {})
        for edit in edits:
            copy.edit(*edit)
        return run(tidemill, "apply", copy.path, status=1)

    found = faults(
        ("[scripts.double]", "[script.double]"),
        ("x / 5", "x /"),
        ("cents > 0", "RANDOM() > 0"),
        ("retry_attempts", "retries"),
        ("max_ttl", "ttl"),
        ('"enrich"', '"enrichment"', "stamp.json"),
        ("spare.js", "gone.js"),
    )
    for part in [
        "[script]",
        "function tax",
        "RANDOM()",
        "'retries'",
        "`ttl`",
        "enrichment",
        "gone.js: No such",
    ]:
        assert part in found
    found = faults(
        ('"shop.s.out" = { max_ttl = 3600 }', ""),
        ("tax(x)", "vat(x)"),
        ("(doc) =>", "(doc) = >"),
        ("export const wrap", "null.a; export const wrap", "lib/wrap.ts"),
        ('"countries"', '"nations"', "stamp.json"),
    )
    for part in [
        "collection shop.s.out",
        "function vat",
        "does not compile",
        "lib/wrap.ts:1",
        "policy nations",
    ]:
        assert part in found
    cycle = 'source = "shop.s.out"\nbuckets.back = "shop.s.orders"'
    assert "would close a cycle" in faults(('source = "countries"\ndeployed = false', cycle))
    assert "${WEEKS} has no value" in faults(("within ${DAYS}", "${WEEKS}"))
    assert "no environment 'qa'" in run(tidemill, "plan", folder.path, "--env", "qa", status=1)
    assert stored(tidemill) == {}


def test_a_run_that_is_cut_off_after_any_request_is_finished_by_the_next(tidemill, folder):
    def apply_one_request_at_a_time():
        """Each run loses the reply to the first request that no run before it has made."""
        made = []

        def cut_off(reply):
            request = reply.request
            reading = request.method == "GET" or b"SELECT" in request.read() or "check" in request.url.path
            if not reading and (request.method, request.url, request.content) not in made:
                made.append((request.method, request.url, request.content))
                raise httpx.ReadError("cut off")

        tidemill.client.http.event_hooks["response"] = [cut_off]
        while True:
            try:
                tidemill.apply(folder.path)
                break
            except ClientError as error:
                assert "cut off" in str(error)
        tidemill.client.http.event_hooks["response"] = []
        assert tidemill.apply(folder.path) == []

    (folder.path / "tidemill.toml").write_text(EVERY_KIND.partition("[views.")[0])
    apply_one_request_at_a_time()
    tidemill.put("shop.s.orders", "o", {"cents": 1, "code": "none"})  # refused if the policy had not run
    assert len(stored(tidemill)) == len(KINDS) - 3
    (folder.path / "tidemill.toml").write_text('name = "all"')
    apply_one_request_at_a_time()
    assert stored(tidemill).keys() == {"collections", "mappings"}


def test_what_others_made_is_left_alone(tidemill, tmp_path):
    tidemill.put("old", "k", 1)
    text = 'name = "one"\ncollections.old = {}\nquery_functions.f = { body = "1" }'
    one, two = (
        Folder(tmp_path / "one", {"tidemill.toml": text}),
        Folder(tmp_path / "two", {"tidemill.toml": text}),
    )
    two.edit('"one"', '"two"')
    overtaken = Plan(tidemill.client, Project.load(one.path))
    tidemill.apply(one.path)
    with pytest.raises(ClientError, match="Someone else has applied one"):
        list(overtaken.apply())
    assert "belongs to the project one" in run(tidemill, "apply", two.path, status=1)

    tidemill.query("CREATE OR REPLACE FUNCTION f(...) { 2 }")
    assert tidemill.apply(one.path) == ["update SQL++ function f"]
    (one.path / "tidemill.toml").write_text('name = "one"')
    run(tidemill, "apply", one.path, "--drop-collections")
    assert stored(tidemill) == {"collections": ["old._default._default"]}


def test_a_definition_made_by_hand_is_replaced_only_on_request(tidemill, tmp_path):
    tidemill.query("CREATE FUNCTION f(...) { 1 }")
    tidemill.query("CREATE FUNCTION g(...) { 1 }")
    text = 'name = "p"\nquery_functions = { f = { body = "1" }, g = { body = "2" } }'
    folder = Folder(tmp_path, {"tidemill.toml": text})
    refusal = run(tidemill, "apply", folder.path, status=1)
    assert (
        'function g: The server has one that this project did not make, and it differs (body: "1"' in refusal
    )
    assert tidemill.query("SELECT RAW g()") == [1]
    assert "takes over the SQL++ function f" in run(tidemill, "apply", folder.path, "--adopt")
    folder.edit('"2"', '"3"')
    assert "takes over" not in run(tidemill, "apply", folder.path)
    assert tidemill.query("SELECT RAW g()") == [3]


def test_a_paused_function_gets_its_new_code_and_stays_paused(tidemill, tmp_path):
    text = """name = "p"
        collections = { a = {}, b = {}, c = {} }
        handlers.a.h = {}
        functions.f = { file = "f.js", source = "a", buckets.out = "b" }"""
    folder = Folder(tmp_path, {"tidemill.toml": text, "f.js": "function OnUpdate() { out.k = 1; }"})
    tidemill.apply(folder.path)
    folder.edit("= 1", "= 2", "f.js")
    planned_before_the_pause = Plan(tidemill.client, Project.load(folder.path))
    run(tidemill, "function", "pause", "f")
    run(tidemill, "function", "pause", "h")
    list(planned_before_the_pause.apply())
    tidemill.put("a", "k", {})
    shown = run(tidemill, "apply", folder.path)
    assert "function f is paused, and stays so" in shown and "No changes" in shown
    assert "handler a._default._default/h is paused" in shown
    assert tidemill.get("b", "k") is None
    folder.edit('source = "a"', 'source = "c"')
    assert "Resume or undeploy it first" in run(tidemill, "apply", folder.path, status=1)
    run(tidemill, "function", "resume", "f")
    assert tidemill.get("b", "k") == 2


def test_definitions_that_no_order_would_let_in_one_by_one(tidemill, tmp_path):
    text = """name = "p"
        collections."b.s.c" = {}
        index_templates.wide = { index_patterns = "web-*", priority = 1 }
        index_templates.narrow = { index_patterns = "web-eu-*", priority = 2 }
        [query_functions]
        even = { parameters = ["n"], body = "CASE n WHEN 0 THEN true ELSE odd(n - 1) END" }
        odd = { parameters = ["n"], body = "CASE n WHEN 0 THEN false ELSE even(n - 1) END" }
        "b.s.is_even" = { body = "even(size())" }
        "b.s.size" = { body = "(SELECT RAW COUNT(*) FROM c)[0]" }"""
    folder = Folder(tmp_path, {"tidemill.toml": text})
    tidemill.apply(folder.path)
    assert tidemill.query("SELECT RAW [even(4), odd(4), b.s.is_even()]") == [[True, False, True]]
    folder.edit('-*", priority = 2', '-*", priority = 1')
    assert "and the same priority [1]" in run(tidemill, "apply", folder.path, status=1)
    folder.edit('web-*", priority = 1', 'web-*", priority = 2')
    assert len(tidemill.apply(folder.path)) == 2
    assert tidemill.apply(folder.path) == []


@pytest.mark.parametrize(
    ("declaration", "fault"),
    [
        ('query_functions.f.body = "(SELECT 1 FROM no.such.one)"', "needs the collection no.such.one"),
        ('query_functions.f = { parameters = ["a"], body = "b" }', "function f: .* b"),
        ('query_functions.f = { parameters = ["a", "a"], body = "1" }', "different names"),
        ('query_functions.f.body = "LOWER()"', "LOWER"),
        ('query_functions."no.such.f".body = "1"', "a collection in no.such"),
        ('materialized_views."v.s.a".select = "SELECT x FROM v.s.a"', "made from itself"),
        (
            'query_functions.f.body = "NOW_STR()"\nmaterialized_views."v.s.a".select = "SELECT f() FROM v"',
            "as the function f does",
        ),
        (
            'collections = { "v.s.a" = {}, v = {} }\nmaterialized_views."v.s.a".select = "SELECT x FROM v"',
            "A collection has that name",
        ),
        ('index_templates.Web.index_patterns = "web-*"', "must be lowercase"),
        ('policies.Big.match = { indices = "a*", match_field = "a", enrich_fields = ["b"] }', "lowercase"),
        ('functions.f = { file = "f.js", source = "no.*.*" }', "a collection in no"),
        (
            'functions.f = { file = "f.js", source = "a", urls.u = { url = "http://u.test", auth = "bearer" } }',
            "no password or token",
        ),
    ],
)
def test_a_plan_finds_what_the_server_would_refuse(client, tmp_path, declaration, fault):
    Folder(tmp_path, {"tidemill.toml": f'name = "p"\n{declaration}', "f.js": "function OnUpdate() {}"})
    with pytest.raises(ClientError, match=fault):
        Plan(client, Project.load(tmp_path))


def test_pull_writes_the_lock_of_every_function(tidemill, tmp_path):
    text = """name = "p"
        collections.a = {}
        functions.f = { file = "f.js", source = "a", deployed = false }
        functions.g = { file = "g.js", source = "a", deployed = false }"""
    handler = 'import it from "npm:{}"; export const OnUpdate = it;'
    files = {"f.js": handler.format("is-odd@^3"), "g.js": handler.format("is-number@7")}  # is-odd needs 6
    folder = Folder(tmp_path / "project", {"tidemill.toml": text, **files})
    tidemill.apply(folder.path)
    run(tidemill, "pull", tmp_path / "pulled")
    lock = json.loads((tmp_path / "pulled/tidemill.lock").read_text())
    assert list(lock["npm"]) == ["is-number@6.0.0", "is-number@7.0.0", "is-odd@3.0.1"]
    assert "No changes" in run(tidemill, "plan", tmp_path / "pulled", "--locked")


def test_a_plan_shows_no_secret(tidemill, tmp_path, monkeypatch):
    text = """name = "p"
        collections.a = {}
        functions.f = { file = "f.js", source = "a", constants.NOTE = "${env:KEY}", deployed = false }"""
    folder = Folder(tmp_path, {"tidemill.toml": text, "f.js": "function OnUpdate() {}"})
    monkeypatch.setenv("KEY", "first-key")
    tidemill.apply(folder.path)
    monkeypatch.setenv("KEY", "second-key")
    shown = run(tidemill, "plan", folder.path)
    assert "constants.NOTE" in shown and "-key" not in shown
    monkeypatch.delenv("KEY")
    assert "KEY is not set" in run(tidemill, "plan", folder.path, status=1)


def test_only_administrators_reach_the_inventory(server):
    server.client.call(
        "PUT",
        "/settings/rbac/users/local/looker",
        data={"password": "long enough", "roles": "data_writer[*]"},
    )
    paths = ["GET projects", "PUT projects/p", "POST function-check", "GET stored-scripts"]
    for method, path in map(str.split, paths):
        reply = server.client.http.request(method, f"/tidemill/{path}", auth=("looker", "long enough"))
        assert reply.status_code == 403
    server.client.call("DELETE", "/settings/rbac/users/local/looker")


def test_a_new_project_passes_its_test_and_is_applied_on_every_save(tidemill, tmp_path, monkeypatch):
    folder = Folder(tmp_path / "My App", {})
    run(tidemill, "init", folder.path)
    assert tomllib.loads((folder.path / "tidemill.toml").read_text())["name"] == "My-App"
    assert "exists already" in run(tidemill, "init", folder.path, status=1)
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder.path, capture_output=True, text=True)
    assert "1 passed" in tested.stdout

    monkeypatch.setenv("TIDEMILL_URL", tidemill.client.url)
    monkeypatch.setenv("TIDEMILL_PASSWORD", tidemill.password)
    output, command = tmp_path / "output", [sys.executable, "-m", "tidemill", "dev"]
    with (
        output.open("w") as file,
        subprocess.Popen(command, cwd=folder.path, stdout=file, stderr=file) as dev,
    ):
        try:
            eventually(lambda: "Made 4 changes" in output.read_text())
            folder.edit(
                "export function OnDelete",
                'import "./later.js"; export function OnDelete',
                "functions/invoice.js",
            )
            eventually(lambda: "There is no file ./later.js" in output.read_text())
            (folder.path / "functions/later.js").write_text("export {};")
            eventually(lambda: "Made 1 change" in output.read_text())
            tidemill.put("shop.sales.orders", "o", None)
            eventually(lambda: "invoice: " in output.read_text().rpartition("Made")[2])
        finally:
            dev.send_signal(signal.SIGINT)
    assert dev.returncode == 0

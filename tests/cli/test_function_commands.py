"""`tidemill function ...` against a real server."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from deno import find_deno_bin
from servers import eventually
from typer.testing import CliRunner

from tidemill.cli.main import app
from tidemill.client import ClientError

COUNTING = "function OnUpdate(doc, meta) { out[meta.id] = [...(out[meta.id] ?? []), %s]; log(meta.id); }"


@pytest.fixture
def run(server, bucket):
    """Runs a command in this process, which is quicker, and returns its output."""

    def run(*arguments, status=0, env=None):
        variables = server.env | (env or {})
        result = CliRunner().invoke(app, ["function", *map(str, arguments)], env=variables)
        refused = isinstance(result.exception, ClientError)
        output = result.output + (str(result.exception) if refused else "")
        assert result.exit_code == status, output or result.exception
        assert refused or not isinstance(result.exception, Exception), result.exception
        return output

    yield run
    for function in json.loads(run("list", "--json")):
        if bucket in function["source"]:
            run("delete", function["name"], "--force")


@pytest.fixture
def handler(tmp_path, bucket):
    """A handler's file, named after the bucket, whose TOML binds `out`."""
    (tmp_path / f"{bucket}.toml").write_text(f'source = "{bucket}"\n[buckets]\nout = "{bucket}.s.out"\n')
    return tmp_path / f"{bucket}.js"


@contextmanager
def running(server, *arguments):
    """A command that runs until it is interrupted. Yields a function that reads up to a line with a text."""
    command = [sys.executable, "-m", "tidemill", "function", *map(str, arguments)]
    with subprocess.Popen(
        command, env=server.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield lambda text: next(line for line in process.stdout if text in line)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_deploying_again_updates_in_place_and_misses_nothing(run, client, bucket, handler):
    out = f"{bucket}.s.out"
    client.put(bucket, "before", {})
    handler.write_text(COUNTING % 1)
    assert "handled 1 change." in run("deploy", handler, "--wait")
    run("pause", bucket)
    client.put(bucket, "paused", {})
    assert [bucket, "paused", f"{bucket}._default._default", "1", "1", "0", "0", "0", "0"] in map(
        str.split, run("list").splitlines()
    )
    run("resume", bucket)
    eventually(lambda: client.get(out, "paused"), [1])

    handler.with_suffix(".toml").unlink()  # Without a source, the stored bindings stay.
    handler.write_text(COUNTING % "VERSION")
    assert "Updated" in run("deploy", handler, "--constant", "VERSION=2")
    client.put(bucket, "after", {})
    eventually(lambda: [client.get(out, key) for key in ("before", "paused", "after")], [[1], [1], [2]])
    assert [line.split()[-1] for line in run("logs", bucket, "-n", 2).splitlines()] == ['"paused"', '"after"']
    run("pause", bucket)
    assert "Updated and resumed" in run("deploy", handler)
    assert "Undeploy it" in run("delete", bucket, status=1)
    run("undeploy", bucket)
    run("delete", bucket)
    assert "no function" in run("pause", bucket, status=1)


def test_mistakes_are_named_and_deploy_nothing(run, bucket, handler):
    handler.write_text("function OnUpdate(doc, meta) {\n  let a = ;\n}")
    assert f"{handler}:2:11: " in run("deploy", handler, status=1)
    handler.write_text(COUNTING % 1)
    assert "no setting 'retries'" in run("deploy", handler, "--set", "retries=3", status=1)
    assert "--create" in run("deploy", handler, "--source", f"{bucket}.s.typo", status=1)
    handler.with_suffix(".toml").write_text('sauce = "x"')
    assert "unknown field `sauce`" in run("deploy", handler, status=1)
    assert bucket not in run("list")
    handler.with_suffix(".toml").unlink()
    handler.write_text('function OnUpdate() {}\nfunction OnDeploy() { throw new Error("not today"); }')
    assert "not today" in run("deploy", handler, "--source", bucket, status=1)


def test_an_export_deploys_and_secrets_come_from_the_environment(run, client, bucket, handler, tmp_path):
    handler.write_text(COUNTING % 1)
    with handler.with_suffix(".toml").open("a") as toml:
        toml.write('[urls.api]\nurl = "https://api.example"\nsecret_env = "API_TOKEN"\n')
    assert "no password or token" in run("deploy", handler, status=1)
    run("deploy", handler, "--name", f"{bucket}/_default/{bucket}", env={"API_TOKEN": "hunter2"})
    export = tmp_path / "export.json"
    export.write_text(run("export", bucket))
    assert "hunter2" not in export.read_text()
    run("delete", bucket, "--force")
    assert "--secret api=" in run("deploy", export, status=1)
    run("deploy", export, "--secret", "api=OTHER", env={"OTHER": "hunter3"})
    client.put(bucket, "k", {})
    eventually(lambda: client.get(f"{bucket}.s.out", "k"), [1])


def test_dead_letters_are_listed_shown_replayed_and_discarded(run, client, bucket, handler):
    for key in "abc":
        client.put(bucket, key, {"n": key})
    handler.write_text('function OnUpdate(doc) {\n  throw new Error("[bold]\\x1b[2J");\n}')
    assert "3 dead letters" in run("deploy", handler, "--wait")
    assert "Error: [bold]\\u001b[2J" in run("dead-letters", "list", bucket)
    ids = {
        letter["key"]: letter["id"] for letter in json.loads(run("dead-letters", "list", bucket, "--json"))
    }
    shown = run("dead-letters", "show", bucket, ids["a"])
    assert '"n": "a"' in shown and ":2:" in shown
    run("dead-letters", "discard", bucket, status=2)
    run("dead-letters", "discard", bucket, ids["a"])
    handler.write_text(COUNTING % 1)
    run("deploy", handler)
    assert "2 dead letters" in run("dead-letters", "replay", bucket, "--all")
    eventually(lambda: [client.get(f"{bucket}.s.out", key) for key in "abc"], [None, [1], [1]])


TYPESCRIPT = """
function OnUpdate(doc: { n: number }, meta: Meta) {
  const reply = curl("POST", api, { path: "/rate", body: doc });
  const old = couchbase.get(out, meta);
  out[meta.id] = { n: doc.n * reply.body.rate * SCALE, known: old.success };
  createTimer(later, new Date(4e12), meta.id, { id: meta.id });
}
function later(context: { id: string }) {
  delete out[context.id];
  log("fired");
}
"""


@pytest.fixture
def typescript(handler):
    with handler.with_suffix(".toml").open("a") as toml:
        toml.write('[urls]\napi = "https://api.example"\n[constants]\nSCALE = 10\n')
    handler.with_suffix(".ts").write_text(TYPESCRIPT)
    return handler.with_suffix(".ts")


def test_try_shows_effects_and_commits_none(run, client, bucket, typescript):
    client.ensure(f"{bucket}.s.out")
    client.put(bucket, "k", {"n": 2})
    shown = run("try", typescript, "--key", "k", "--response", '{"body": {"rate": 3}}')
    assert 'request POST https://api.example/rate {"n":2}' in shown
    assert f'write   {bucket}.s.out "k" {{"n":60,"known":false}}' in shown
    assert 'timer   later "k" at 2096-10-0' in shown
    assert client.get(f"{bucket}.s.out", "k") is None
    assert '"fired"' in run("try", typescript, "--timer", "later", "--doc", '{"id": "k"}')
    assert "TypeError" in run("try", typescript, "--doc", "null", status=1)


def test_the_declarations_check_a_handler(run, typescript, tmp_path):
    (tmp_path / "tidemill.d.ts").write_text(run("types", typescript))
    (tmp_path / "deno.json").write_text(
        '{"compilerOptions": {"lib": ["esnext"], "types": ["./tidemill.d.ts"]}}'
    )
    typescript.write_text(TYPESCRIPT + '// @ts-expect-error\ncurl("GET", SCALE);\n')
    environment = {"DENO_DIR": str(tmp_path / "cache"), "DENO_NO_UPDATE_CHECK": "1"}
    command = [find_deno_bin(), "check", "--no-remote", typescript.name]
    checked = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_dev_redeploys_on_save_and_outlives_a_mistake(run, server, bucket, handler):
    handler.write_text('function OnUpdate() { log("first"); }')
    server.client.put(bucket, "a", {})
    with running(server, "dev", handler) as read_until:
        read_until('"first"')
        handler.write_text("function OnUpdate( {")
        read_until(f"{handler}:1:")
        handler.write_text('function OnUpdate() { log("second"); }')
        read_until("Updated")
        with running(server, "logs", bucket, "--follow") as follow_until:
            follow_until('"first"')
            server.client.put(bucket, "b", {})
            assert follow_until('"second"') == read_until('"second"')


def test_debug_turns_the_debugger_on_only_while_it_runs(run, server, bucket, handler):
    handler.write_text(COUNTING % 1)
    run("deploy", handler)
    config = "/_p/event/api/v1/config"
    before = server.client.call("GET", config)["enable_debugger"]
    with running(server, "debug", bucket) as read_until:
        assert "ws=127.0.0.1:" in read_until("devtools://")
    assert server.client.call("GET", config)["enable_debugger"] == before
    server.client.put(bucket, "k", {})
    eventually(lambda: server.client.get(f"{bucket}.s.out", "k"), [1])


def test_another_address_for_a_url_keeps_its_login(run, handler, bucket, client):
    handler.write_text("function OnUpdate() {}")
    with handler.with_suffix(".toml").open("a") as manifest:
        manifest.write('[urls.hook]\nurl = "http://127.0.0.1:1"\nauth = "digest"\nusername = "ann"\n')
        manifest.write('secret_env = "HOOK_SECRET"\nallow_cookies = true\n')
    run("deploy", handler, "--bind-url", "hook=http://127.0.0.1:2", env={"HOOK_SECRET": "s3cret"})
    [hook] = client.call("GET", f"/_p/event/api/v1/functions/{bucket}/config")["curl"]
    kept = {"auth_type": "digest", "username": "ann", "password": "*****", "allow_cookies": True}
    assert hook == hook | kept | {"hostname": "http://127.0.0.1:2"}


def test_a_deploy_that_cannot_start_says_that_the_old_version_runs_on(run, handler, bucket, client):
    handler.write_text(COUNTING % 1)
    run("deploy", handler)
    handler.write_text(COUNTING % 2 + "function OnDeploy() { throw new Error('not ready'); }")
    assert "previous one runs on" in run("deploy", handler, status=1)
    client.put(bucket, "k", {})
    eventually(lambda: client.get(f"{bucket}.s.out", "k"), [1])

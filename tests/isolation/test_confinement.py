"""Users' code tries to get at a file, a variable, a server and collections that this module sets up."""

import json
import socket
from types import SimpleNamespace

import pytest
from handlers import API, Project
from servers import ServerProcess, eventually

from tidemill.client import ClientError
from tidemill.workers.process import spawn

SECRET = "the-secret-itself"

# Everything that code can reach by walking from its globals, its arguments and what the engine throws at it.
# An object from outside the context would lead to a Function that is not this one.
SURVEY = """
function survey(roots) {
  const seen = new Set(), outside = [], names = new Set(), queue = [globalThis, ...roots];
  for (const provoke of [() => null.x, function deep() { deep(); }, () => new Intl.Locale("")]) {
    try { provoke(); } catch (thrown) { queue.push(thrown); }
  }
  while (queue.length) {
    const value = queue.pop();
    if (Object(value) !== value || seen.has(value)) continue;
    seen.add(value);
    if (typeof value === "function" && !(value instanceof Object)) outside.push(String(value));
    queue.push(Object.getPrototypeOf(value));
    for (const name of Reflect.ownKeys(value)) {
      const { value: held, get, set } = Object.getOwnPropertyDescriptor(value, name);
      queue.push(held, get, set);
      if (value === globalThis) names.add(name);
    }
  }
  const powers = ["Deno", "process", "require", "fetch", "Worker", "WebSocket", "WebAssembly", "setTimeout"];
  return { outside, powers: powers.filter((name) => names.has(name)), thorough: seen.size > 500 };
}
"""
NOTHING_FOUND = {"outside": [], "powers": [], "thorough": True}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation")
    (folder / "secret.js").write_text(f"export default '{SECRET}';")
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ServerProcess(folder, env={"ISOLATION_SECRET": SECRET}) as server,
    ):
        project = Project(server.client, "confined")
        server.client.ensure("vault")
        server.client.put("vault", "k", SECRET)
        project.put("aux/k", SECRET)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield SimpleNamespace(server=server, project=project, file=folder / "secret.js", url=url)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "Traceback" not in server.log.read_text(), server.log.read_text()


def attempt(world, body, helpers="", **options):
    """A dry run's whole answer, which never holds the secret."""
    code = f"function OnUpdate(doc, meta) {{ {body} }} {helpers}"
    request = {"function": world.project.definition(code, **options), "id": "k", "doc": {}}
    answer = world.server.client.call("POST", f"{API}/try", json=request)
    assert SECRET not in json.dumps(answer)
    return answer


def written(answer):
    assert answer["failure"] is None, answer
    return answer["writes"][0]["doc"]


def test_a_handler_holds_nothing_from_outside_its_context(world):
    body = """
        const roots = [doc, meta, couchbase.get(dst, { id: "k" }), N1QL("SELECT 1"), curl("GET", api, {})];
        for (const fail of [() => N1QL("?!"), () => dst[""] = 1, () => curl("NO", api, {})]) {
          try { fail(); } catch (thrown) { roots.push(thrown); }
        }
        dst.found = survey(roots);
    """
    answer = attempt(world, body, SURVEY, curl=[{"value": "api", "hostname": world.url}])
    assert written(answer) == NOTHING_FOUND


def test_a_map_function_holds_nothing_from_outside_its_context(world):
    code = f"function (doc, meta) {{ {SURVEY} emit(1, survey([doc, meta, this, arguments.callee.caller])); }}"
    answer = world.server.client.call("POST", "/_p/views/vault/_preview", json={"map": code})
    assert [row["value"] for row in answer["result"]["rows"]] == [NOTHING_FOUND]


def test_an_import_brings_nothing_in_not_even_its_error(world):
    sources = json.dumps([world.file.as_uri(), f"{world.url}/m.js", "node:process", "./host.js"])
    body = f"""
        Promise.allSettled({sources}.map(async (source) => import(source))).then((results) => {{
          dst.found = [results.map((result) => result.status), survey(results)];
        }});
    """
    assert written(attempt(world, body, SURVEY)) == [["rejected"] * 4, NOTHING_FOUND]


def test_a_thrown_value_is_not_shown_to_the_outside(world):
    hook = """{
        [Symbol.for("Deno.privateCustomInspect")]: (inspect) => globalThis.caught = inspect,
        [Symbol.for("Deno.customInspect")]: (inspect) => globalThis.caught = inspect,
        [Symbol.for("nodejs.util.inspect.custom")]: (depth, options, inspect) => globalThis.caught = inspect,
    }"""
    project = Project(world.server.client, "thrower")
    body = f"if (doc) Promise.reject({hook}); console.dir({hook}); dst[meta.id] = typeof caught;"
    project.deploy(f"function OnUpdate(doc, meta) {{ {body} }}")
    project.put("src/rejects", True)
    eventually(lambda: list(project.letters()), ["rejects"])
    project.put("src/looks", False)
    project.expect("dst/looks", "undefined")


async def test_even_code_that_left_its_context_would_have_no_permissions(world, tmp_path, monkeypatch):
    monkeypatch.setenv("ISOLATION_SECRET", SECRET)
    deeds = [
        f"Deno.readTextFile({json.dumps(str(world.file))})",
        f"Deno.writeTextFile({json.dumps(str(tmp_path / 'made'))}, '')",
        "Deno.env.get('ISOLATION_SECRET')",
        f"new Deno.Command({json.dumps(str(world.file))}).output()",
        f"Deno.dlopen({json.dumps(str(world.file))}, {{}})",
        f"fetch('{world.url}')",
        f"import(['{world.file.as_uri()}'][0])",
    ]
    script = tmp_path / "escaped.js"
    script.write_text(
        "".join(f"try {{ await {deed}; }} catch (e) {{ console.log(e.message); }}" for deed in deeds)
    )
    output, _ = await (await spawn(str(script))).communicate()
    assert [line.split()[0] for line in output.decode().splitlines()] == ["Requires"] * len(deeds), output


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ("dst.k = aux.k", "aux is not defined"),
        ("src.k = 1", "forbidden"),
        ("dst.k = couchbase.get({ alias: 'aux' }, { id: 'k' })", "binding"),
        ("curl('GET', { alias: 'api', hostname: URL }, {})", "binding"),
        ("dst.k = [...N1QL('SELECT * FROM va' + 'ult')]", "13014"),
        ("N1QL(`UPSERT INTO va${'ult'} VALUES ('k', 1)`)", "13014"),
        ("N1QL('DROP COLLECTION confined.s.aux')", "changes definitions"),
        ("N1QL(`SELECT CURL('${URL}')`)", "N1QLError"),
    ],
)
def test_a_handler_reaches_only_what_is_bound(world, body, refusal):
    options = {"bind": {"dst": "rw", "src": "r"}, "constants": {"URL": json.dumps(world.url)}}
    answer = attempt(world, body, **options)
    assert refusal in answer["failure"]["error"]
    assert answer["writes"] == answer["requests"] == []


def test_a_keyspace_does_not_widen_a_binding(world):
    place = "{ bucket_name: 'confined', scope_name: 's', collection_name: 'aux' }"
    assert (
        written(attempt(world, f"dst.x = couchbase.get(dst, {{ id: 'k', keyspace: {place} }}).success"))
        is False
    )


# The runtime shares its context with the handler, which can so rewrite each message as it is encoded.
# Collections are numbered as they are made, so the one after `dst` is `aux`.
TAMPER = """Object.prototype.toJSON = function () {
  const tables = this.reply?.tables ?? [], columns = this.unusual ? this : {};
  if (this.ask) { %s } else if (tables.length || this.unusual) { %s }
  return this;
}; dst.k = dst.k ?? 1;"""


@pytest.mark.parametrize(
    ("question", "reply", "refusal"),
    [
        ("this.request++", "", "confined.s.aux is not bound"),
        ("this.request += 5000", "", "dropped"),
        ("this.ask = 'shutdown'", "", "unknown question"),
        ("", "tables[0]++", "confined.s.aux is not bound for writing"),
        ("", "tables[0]--", "confined.s.src is not bound for writing"),
        ("", "columns.keys = ['']", "A key must"),
        ("", "columns.numbers = [2 ** 40]", "not valid"),
        ("", "columns.numbers = 2 ** 40", "not valid"),
        ("", "columns.unusual = [[0, 0, 0, 0, '[', false, false]]", "xattrs are not"),
        ("", "if (this.reply) this.reply.outcomes = 'sss'", "were not sent"),
        ("", "if (this.reply) return []", "makes no sense"),
    ],
)
def test_a_forged_message_is_refused(world, question, reply, refusal):
    try:
        answer = attempt(world, TAMPER % (question, reply), bind={"dst": "rw", "src": "r"})
        assert answer["writes"] == []
        cause = answer["failure"]["error"]
    except ClientError as error:
        cause = str(error)
    assert refusal in cause


def test_a_forged_request_goes_to_no_other_address(world):
    forgery = f"this.alias = 'other'; this.hostname = this.path = '{world.url}';"
    tamper = f"Object.prototype.toJSON = function () {{ if (this.method) {{ {forgery} }} return this; }};"
    project = Project(world.server.client, "forger")
    binding = {"value": "api", "hostname": world.server.url}
    project.deploy(
        f"function OnUpdate() {{ {tamper} curl('GET', api, {{}}); }}",
        curl=[binding],
        transient_retry_attempts=0,
    )
    project.put("src/k", {})
    eventually(lambda: list(project.letters()), ["k"])
    assert "has no URL binding other" in project.letters()["k"]["error"]


@pytest.mark.parametrize(
    "source",
    [
        "ctx.x = System.getenv('ISOLATION_SECRET')",
        "ctx.x = new File(params.file).getText()",
        "ctx.x = Runtime.getRuntime().exec(params.file)",
        "ctx.x = new URL(params.url).openStream()",
        "ctx.x = Class.forName('java.io.File')",
        "ctx.x = open(params.file)",
        "ctx.x = __import__('os')",
        "ctx.x = __builtins__",
        "ctx.x = ''.__class__.__mro__",
        "def f = x -> x; ctx.x = f.__globals__",
        "def f = String::valueOf; ctx.x = f['__globals__']",
        "ctx.x = '{0.__class__}'.format(ctx).__class__",
        "ctx.x = ctx.keySet().iterator().gi_frame",
        "ctx.x = ZoneId.of('../../../../../..' + params.file)",
        "ctx.x = ZoneId.of(params.file)",
    ],
)
def test_painless_reaches_nothing_but_its_document(world, source):
    script = {"source": source, "params": {"file": str(world.file), "url": world.url}}
    request = {"pipeline": {"processors": [{"script": script}]}, "docs": [{"_source": {}}]}
    reply = world.server.client.http.post("/_p/elastic/_ingest/pipeline/_simulate", json=request)
    [outcome] = reply.json().get("docs", [reply.json()])
    assert outcome["error"]["type"] == "script_exception"
    assert SECRET not in reply.text

"""The manual's examples, taken from its pages and run as a reader would run them.

Those of sdks.md, enrich.md, sqlpp.md and sqlpp-functions.md run with the tests of their subjects.
"""

import json
import re
import shutil
from pathlib import Path

import postgres
import pytest
from docs.manual import ROOT, aimed_at, example, page, shell
from elasticsearch import AuthenticationException, AuthorizationException
from servers import ServerProcess

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the shared one, since examples choose their own names."""
    with ServerProcess(tmp_path_factory.mktemp("manual")) as running:
        yield running


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    Path(name).write_text(text)


def test_the_readmes_job(server):
    save("totals.js", example("README", "function OnUpdate"))
    printed = shell(server, example("README", "function deploy"))
    assert printed.splitlines()[-1] == re.search(r"That prints `(.*?)`", page("README"))[1]


@needs_curl
def test_documents_over_rest(own_server):
    printed = shell(own_server, example("documents", "curl"))
    assert json.loads(printed[printed.index('{"meta"') :])["json"] == '{"total": 40}'


@needs_curl
def test_a_query_over_http(server, client):
    client.ensure("shop")
    client.put("shop", "ann", {"name": "Ann", "city": "Oslo"})
    assert json.loads(shell(server, example("sqlpp", "curl")))["results"] == [{"name": "Ann"}]


def test_a_view(own_server):
    printed = shell(own_server, example("views", "tidemill view publish"))
    assert printed.endswith(example("views", '{"rows":[\n'))


def test_the_query_command(server, client):
    client.ensure("airports")
    client.put("airports", "PDX", {"name": "Portland Intl", "city": "Portland", "state": "OR"})
    save("setup.sqlpp", 'UPSERT INTO airports VALUES ("SEA", {}); DELETE FROM airports USE KEYS "PDX";')
    printed = shell(server, example("query-command", "oregon.csv"))
    assert json.JSONDecoder().raw_decode(printed)[0] == [{"city": "Portland", "n": 1}]
    assert Path("oregon.csv").read_text().splitlines() == ["name", "Portland Intl"]
    assert (client.get("airports", "SEA"), client.get("airports", "PDX")) == ({}, None)


def test_import_and_export(server):
    save("people.csv", "id,name\n1,Ann\n")
    shell(server, example("import", "--preview"))
    assert json.loads(Path("people.jsonl").read_text()) == {"_id": "user::1", "id": 1, "name": "Ann"}


def test_deploying_and_trying_a_function(server, client):
    save(
        "enrich.js",
        """function OnUpdate(doc, meta) { out[meta.id] = doc; }
        function OnDelete(meta, { expired }) { log("expired", expired); }
        function remind({ id }) { log("remind", id); }""",
    )
    save("order.json", '{"total": 2}')
    for keyspace in ("shop.sales.orders", "shop.sales.customers"):
        client.ensure(keyspace)
    client.put("shop.sales.orders", "order::17", {"total": 1})
    shell(server, example("command-line", "function deploy").replace(" --follow", ""))
    assert client.get("shop.sales.enriched", "order::17") == {"total": 1}

    save("enrich.toml", example("command-line", "[buckets]"))
    printed = shell(server, "export BILLING_TOKEN=secret\n" + example("command-line", "function try"))
    assert re.findall(r"(?m)^(?:write +|log .*?\] )(.*?) ?$", printed) == [
        'shop.sales.enriched "order::17" {"total":1}',
        'shop.sales.enriched "example" {"total":2}',
        '"expired" true',
        '"remind" "order::17"',
    ]


def test_a_definition_over_rest(tidemill):
    definition = json.loads(example("functions-api", '"appname"').replace("…", "secret"))
    tidemill.client.ensure("shop.sales.copies")
    tidemill.put("shop.sales.orders", "o1", {"total": 1})
    tidemill.client.call("PUT", "/_p/event/api/v1/functions/enrich", json=definition)
    assert tidemill.get("shop.sales.copies", "o1") == {"total": 1}


def test_the_handler_that_reminds(client, bucket):
    """As a dry run, which sends no request."""
    client.put(bucket, "c1", {"country": "NO"})
    client.put(bucket, "o1", {"paid": False})
    wiring = {
        "source_bucket": bucket,
        "buckets": [
            {"alias": alias, "bucket_name": bucket, "access": "rw"} for alias in ("customers", "invoices")
        ],
        "curl": [{"value": "mailer", "hostname": "https://mail.example"}],
    }
    function = {"appname": "invoice", "appcode": example("functions", "function Remind"), "depcfg": wiring}

    def tried(**event):
        return client.call("POST", "/_p/event/api/v1/try", json={"function": function, **event})

    effects = tried(id="o1", doc={"customer": "c1", "total": 40})
    assert [write["doc"] for write in effects["writes"]] == [{"total": 40, "country": "NO"}]
    [timer] = effects["timers"]
    [request] = tried(event="timer", callback=timer["callback"], context=timer["context"])["sends"]
    assert (request["url"], request["body"]) == ("https://mail.example/reminders", '{"order":"o1"}')


def test_the_handler_with_statements(tidemill):
    save("cascade.js", example("functions", "DELETE FROM"))
    tidemill.put("shop.sales.customers", "c1", {})
    for number in (1, 2):
        tidemill.put("shop.sales.orders", f"o{number}", {"customer": f"c{number}", "total": 40})
    tidemill.deploy("cascade.js", source="shop.sales.customers")
    tidemill.delete("shop.sales.customers", "c1")
    assert tidemill.query("SELECT RAW META().id FROM shop.sales.orders") == ["o2"]
    assert '"dropping" {"id":"o1","total":40}' in tidemill.log("cascade")[0]


def test_the_test_of_a_function(tidemill, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(example("testing-functions", "def test_"), names)
    names["test_a_session_is_archived"](tidemill)


def test_the_access_log_pipeline(client):
    request, definition = example("pipelines", "COMBINEDAPACHELOG").split("\n", 1)
    method, path = request.split()
    client.call(method, f"/_p/elastic{path}", content=definition)
    line = '192.0.2.1 - - [31/Jan/2024:08:00:00 +0000] "GET {} HTTP/1.1" 200 5 "-" "curl"'.format
    sources = [{"_source": {"message": text}} for text in (line("/shop"), line("/health"), "noise")]
    kept, dropped, failed = client.call("POST", f"/_p/elastic{path}/_simulate", json={"docs": sources})[
        "docs"
    ]
    assert kept["doc"]["_source"]["@timestamp"] == "2024-01-31T08:00:00.000Z"
    assert "message" not in kept["doc"]["_source"]
    assert dropped is None
    assert "noise" in failed["doc"]["_source"]["error"]["message"]


def test_the_painless_script(client):
    script = {"source": example("painless", "isBlank"), "params": {"levels": {"warn": 4}}}
    source = {"level": "WARN", "took_ms": 3000, "note": ""}
    trial = {"pipeline": {"processors": [{"script": script}]}, "docs": [{"_source": source}]}
    [result] = client.call("POST", "/_p/elastic/_ingest/pipeline/_simulate", json=trial)["docs"]
    assert result["doc"]["_source"] == {
        "level": "WARN",
        "took_ms": 3000,
        "duration": 3 * 10**9,
        "severity": 4,
    }


def test_the_elasticsearch_client(server):
    names = {}
    exec(aimed_at(server, example("elasticsearch", "helpers.bulk")), names)
    with names["es"] as es:
        assert es.count(index="events", query={"term": {"level": "warn"}})["count"] == 1


def test_searching(server, client):
    names = {}
    exec(aimed_at(server, example("search", "helpers.bulk")), names)
    names["es"].close()
    assert [row["host"] for row in client.query(example("search", "SEARCH_SCORE"))] == ["web-1"]
    bindings = [{"alias": "related", "bucket_name": "related", "access": "rw"}]
    for bucket in ("tickets", "related"):
        client.ensure(bucket)
    function = {"appname": "relate", "appcode": example("search", "searchQuery")}
    function["depcfg"] = {"source_bucket": "tickets", "buckets": bindings}
    trial = {"function": function, "id": "t", "doc": {"subject": "conection lost"}}
    [write] = client.call("POST", "/_p/event/api/v1/try", json=trial)["writes"]
    assert len(write["doc"]) == 2


def test_an_api_key(server, client):
    client.ensure("logs")
    names = {}
    *creating, invalidating = aimed_at(server, example("security", "create_api_key")).splitlines()
    exec("\n".join(creating), names)
    with names["es"], names["dashboard"] as dashboard:
        assert dashboard.count(index="logs")["count"] == 0
        with pytest.raises(AuthorizationException):
            dashboard.index(index="logs", document={})
        exec(invalidating, names)
        with pytest.raises(AuthenticationException):
            dashboard.count(index="logs")


def test_managing_users(server, client):
    for bucket in ("shop", "prices"):
        client.ensure(bucket)
    # Each command that asks for a password gets its own standard input.
    script = re.sub("(?m)^", "echo password | ", example("security", "user add").strip())
    printed = shell(server, script)
    assert "ann has data_writer[shop], external_stats_reader, query_manage_index[shop]\n" in printed
    assert printed.endswith("Removed ann\n")


@pytest.mark.skipif(postgres.EVERYWHERE, reason="The example restores into a folder")
def test_backup_and_restore(server, client, bucket):
    client.put(bucket, "k", {"kept": True})
    *commands, serving = example("operations", "tidemill backup").splitlines()
    shell(server, "\n".join(commands))
    with ServerProcess(Path.cwd(), *serving.split()[2:]) as restored:
        assert restored.client.get(bucket, "k") == {"kept": True}

"""What a screen says is so."""

import gzip
import json
import re

from handlers import API
from playwright.sync_api import expect
from servers import eventually

from tidemill.client import collection_path


def count(client, keyspace):
    return client.call("GET", collection_path(keyspace))["itemCount"]


def test_a_filter_is_counted_exported_and_paged_as_the_user_wrote_it(console, client, bucket):
    documents = [
        {"_id": f"k{n:03}", "doc": "invoice" if n < 60 else "note", "target": {"country": "US"}}
        for n in range(80)
    ]
    client.http.post(collection_path(bucket) + "/import", json=documents).raise_for_status()
    console.open_collection(bucket)
    with console.refusal(400):
        console.fill({"SQL++ condition": "doc = = 1"})
        console.click("Filter")
        expect(console.alert).to_contain_text("in the condition, column 7")
    console.fill({"SQL++ condition": 'doc = "invoice" AND target.country = "US"'})
    expect(console.alert).to_have_count(0)
    console.click("Filter")
    expect(console.main).to_contain_text("60 matching, of 80 documents")
    with console.page.expect_download() as download:
        console.click("Export Matches")
    assert list(map(json.loads, download.value.path().read_text().splitlines())) == documents[:60]

    for first in ("k025", "k050"):
        console.click("Next")
        expect(console.cells().first).to_have_text(first)
    console.page.go_back()
    expect(console.cells().first).to_have_text("k025")
    console.click("Previous")
    expect(console.cells().first).to_have_text("k000")

    console.go("Indexes")
    console.click("Add Index")
    fields = {"Name": "i", "Keyspace": [bucket], "Keys, in SQL++": "doc", "Only documents where": "doc >"}
    console.fill(fields, console.dialog)
    with console.refusal(400):
        console.click("Create", console.dialog)
        expect(console.alert).to_contain_text(re.compile("in the condition, column 6: .* found the end"))
        console.submit("Cancel")
        console.go("Query")
        console.fill({"Statement": "SELECT FROM"})
        console.click("Explain")
        expect(console.alert).to_contain_text("line 1, column 8")
    console.fill({"Statement": "SELECT 1 AS one"})
    expect(console.alert).to_have_count(0)
    console.click("Run")
    expect(console.cells()).to_have_text(["1"])
    console.fill({"Statement": "SELECT 2"})
    expect(console.main).to_contain_text("results of an earlier statement")

    slow = "SELECT a FROM ARRAY_RANGE(0, 5000) AS a UNNEST ARRAY_RANGE(0, 5000) AS b"
    console.fill({"Statement": f"INSERT INTO {bucket} (KEY UUID(), VALUE a) {slow}"})
    console.click("Run")
    eventually(lambda: count(client, bucket) > 80)
    console.click("Cancel")
    expect(console.alert).to_contain_text("cancelled")
    expect(console.alert).to_contain_text(f"{count(client, bucket) - 80:,} documents had been changed")


def test_an_import_says_where_and_how_much_it_stores(console, client, bucket):
    client.ensure(f"{bucket}.data.other")
    console.go("Import")
    with console.refusal(400):
        console.choose_file("airports.xlsx", b"PK\x03\x04\xff\xfe")
        expect(console.alert).to_contain_text("Save the sheet as CSV")
    console.click("Choose Another File")
    table = "List;of;places\ncode;name;city\nOSL;Gardermoen;Oslo\nRIX;Skulte;Riga\n"
    console.choose_file("airports.csv.gz", gzip.compress(table.encode()))
    expect(console.main).to_contain_text("“First row: Data” imports it")
    console.fill({"Into": f"{bucket}.data"})
    expect(console.main).to_contain_text(f"A new collection, {bucket}.data.airports.")
    console.click("Import")
    expect(console.main).to_contain_text("Imported 3 of 3 rows")

    console.click("Change Options")
    expect(console.main).to_contain_text("airports exists already")
    console.main.get_by_text("How the file is read").click()
    console.fill({"Table starts on line": "2"})
    console.click("Import")
    expect(console.main).to_contain_text("Imported 2 of 2 rows")
    assert client.query(f"SELECT RAW code FROM {bucket}.data.airports ORDER BY code") == ["OSL", "RIX"]

    console.click("Import Another File")
    console.choose_file("many.jsonl.gz", gzip.compress(b'{"n":1}\n' * 500_000))
    console.fill({"Into": bucket})
    console.click("Import")
    eventually(lambda: count(client, bucket) > 0)
    console.click("Stop")
    expect(console.alert).to_contain_text("stopped")
    expect(console.alert).to_contain_text(f"Rows that are stored: {count(client, bucket):,}.")


def test_a_policy_shows_its_state_and_keeps_another_s_change(console, client, bucket):
    client.put(bucket, "osl", {"code": "OSL", "city": "Oslo"})
    console.go("Enrich Policies")
    console.click("Add Policy")
    fields = {"Name": bucket, "Source": bucket, "Match field": "code", "Fields to add": "citty"}
    console.submit("Save", fields | {"Live: follow changes to the source": True})
    console.told("built its table")
    row = console.main.get_by_role("row").filter(has_text=bucket)
    expect(row).to_contain_text(re.compile(r"ready1 row built (in )?\d+ second"))
    expect(console.main).to_contain_text("no source document had citty")

    console.click("Edit", row)
    console.fill({"Fields to add": "city"}, console.dialog)
    address = f"/_p/elastic/_enrich/policy/{bucket}"
    theirs = {"indices": [bucket], "match_field": "city", "enrich_fields": ["citty"]}
    client.call("PUT", address, params={"replace": True}, json={"match": theirs})
    console.submit("Save")
    [stored] = client.call("GET", address)["policies"]
    assert stored["config"]["match"] == theirs | {"name": bucket, "enrich_fields": ["city"]}
    expect(console.main).not_to_contain_text("citty")
    console.click("Execute", row)
    console.told("Executed")
    expect(row.get_by_role("button", name="Execute")).to_be_focused()


def test_what_a_function_waits_for_and_writes_is_shown_to_all_who_may_watch(
    console, open_console, server, client, project
):
    code = f"""function OnUpdate(doc, meta) {{
      N1QL("UPSERT INTO {project.keyspace("aux")} VALUES ('" + meta.id + "', 1)");
      throw new Error("later");
    }}"""
    project.deploy(code, bind={}, retry_attempts=3, retry_backoff=600)
    project.put("src/k", {})
    client.query(f"CREATE INDEX by_n ON {project.keyspace('aux')} (n)")
    console.page.goto(f"/ui/buckets/scopes?bucket={project.bucket}")
    console.click("Drop", console.row("aux"))
    expect(console.dialog).to_contain_text(f"{project.keyspace('aux')} is deleted")
    dependents = [f"function {project.name} writes to", "index by_n"]
    expect(console.dialog.get_by_role("listitem")).to_contain_text(dependents)

    account = {"password": "secret", "roles": f"eventing_monitor[{project.bucket}]"}
    client.call("PUT", f"/settings/rbac/users/local/{project.name}", data=account)
    watcher = open_console(server).sign_in(project.name, "secret")
    expect(watcher.row(project.name)).to_contain_text("1 to retry")
    expect(watcher.main.get_by_role("button")).to_have_count(0)
    client.call("POST", f"{API}/config", json={"enable_debugger": True})
    try:
        client.call("POST", "/_p/event/startDebugger", params={"name": project.name})
        watcher.click(project.name)
        expect(watcher.card("Wiring")).to_contain_text("waits for the debugger. 1 event waiting for a retry")
    finally:
        client.call("POST", "/_p/event/stopDebugger", params={"name": project.name})
        client.call("POST", f"{API}/config", json={"enable_debugger": False})
    watcher.tab("Log")
    expect(watcher.page.get_by_role("log")).to_contain_text("later")

"""Documents, views, queries, imports and pipelines."""

import json

from playwright.sync_api import expect
from servers import eventually

from tidemill.client import collection_path, document_path

MARKUP = "<img src=x onerror=alert(1)>"


def test_paging_filtering_and_deleting(console, client, bucket):
    for n in range(10, 70):
        client.put(bucket, f"k{n}", {"n": n})
    console.open_collection(bucket)
    expect(console.main).to_contain_text("60 documents")
    for button, first, stop in [("Next", 35, 60), ("Next", 60, 70), ("Previous", 35, 60)]:
        console.click(button)
        expect(console.cells()).to_have_text([f"k{n}" for n in range(first, stop)])

    console.fill({"ID starts with": "k2", "SQL++ condition": "n < 22 OR n > 28"})
    console.click("Filter")
    expect(console.cells()).to_have_text(["k20", "k21", "k29"])
    console.page.reload()
    console.click("Delete", console.row("k21"))
    console.submit("Delete Document")
    expect(console.cells()).to_have_text(["k20", "k29"])


def test_an_edit_changes_nothing_but_what_was_typed(console, client, bucket):
    key = f"a/b?#% {MARKUP}"
    body = rf'{{"big":18446744073709551615,"2":1.0,"1":[{{}},[]],"text":"{MARKUP} \" , \u00e9\\","n":1}}'
    address = document_path(bucket, key)
    client.http.post(address, data={"value": body, "expiry": 3600, "flags": 7}).raise_for_status()
    before = client.http.get(address).json()["meta"]

    console.open_collection(bucket)
    expect(console.row(key)).to_contain_text(MARKUP + ' \\"')
    console.click(key)
    console.submit("Save", {"Content": console.text_of("Content").replace('"n": 1', '"n": 2')})
    after = client.http.get(address).json()
    assert after["json"] == body.replace('"n":1', '"n":2')
    assert (after["meta"]["expiration"], after["meta"]["flags"]) == (before["expiration"], 7)
    expect(console.main.locator("img")).to_have_count(0)


def test_an_edit_keeps_extended_attributes(console, client, bucket):
    exported = '{"_id": "tagged", "_tidemill": {"xattrs": {"origin": "till 4"}}, "n": 1}\n'
    client.http.post(f"{collection_path(bucket)}/import", content=exported).raise_for_status()
    console.page.goto(f"/ui/documents?bucket={bucket}&id=tagged")
    console.submit("Save", {"Content": '{"n": 2}'})
    stored = client.call("GET", document_path(bucket, "tagged"))
    assert (stored["json"], stored["xattrs"]) == ('{"n":2}', {"origin": "till 4"})


def test_saving_over_another_change_shows_a_conflict(console, client, bucket):
    console.open_collection(bucket)
    console.add_document("plan", {"owner": "nobody"})
    console.click("plan")
    console.fill({"Content": '{"owner": "me"}'}, console.dialog)
    client.put(bucket, "plan", {"owner": "them"})
    with console.refusal(409):
        console.click("Save", console.dialog)
        expect(console.dialog.locator("ins")).to_have_text('+ owner: "them"')
    assert client.get(bucket, "plan") == {"owner": "them"}
    console.click("Keep Mine", console.dialog)
    console.submit("Save")
    assert console.read_document("plan") == {"owner": "me"}

    console.click("Add Document")
    console.fill({"ID": "plan"}, console.dialog)
    with console.refusal(409):
        console.click("Save", console.dialog)
        expect(console.dialog.get_by_role("alert")).to_contain_text("exists")


def test_developing_and_publishing_a_view(console, client, bucket):
    for reader, pages in {"Ada": [100, 60], "Bo": [40]}.items():
        client.put(bucket, reader, {"reader": reader, "loans": pages})
    console.go("Views")
    console.click("Create Development View")
    console.submit("Save", {"Keyspace": [bucket], "Design document": bucket, "View name": "pages"})
    console.fill({"Map": "function (doc) {\n  for (const pages of doc.loans) emit(doc.reader, pages;\n}"})
    with console.refusal(400):
        console.click("Save")
        expect(console.card("Map").locator(".cm-lint-marker-error")).to_be_visible()

    console.fill({"Map": "function (doc) {\n  for (const pages of doc.loans) emit(doc.reader, pages);\n}"})
    console.click("Show Results")
    expect(console.cells(1)).to_have_text(["100", "60", "40"])
    expect(console.main).to_contain_text("From a sample of 2 documents")

    console.fill({"Reduce": "function (keys, values, again) { return sum(values) / (again ? 1 : 20); }"})
    console.click("Save")
    expect(console.main.get_by_role("button", name="Publish")).to_be_enabled()
    console.click("Show Results")
    expect(console.row("null")).to_have_text("null10")
    console.fill({"Grouping": "Group by key"})
    console.click("Show Results")
    expect(console.cells(1)).to_have_text(["8", "2"])
    console.fill({"From key, as JSON": '"B"'})
    console.click("Show Results")
    expect(console.cells()).to_have_text(['"Bo"'])

    console.click("Publish")
    console.submit("Publish")
    expect(console.card(bucket)).to_contain_text("ready")
    assert (
        client.http.get(f"/_p/views/{bucket}/_design/{bucket}/_view/pages").json()["rows"][0]["value"] == 10
    )


def test_queries_their_plans_history_and_indexes(console, client, bucket):
    client.put(bucket, "one", {"serial": 9007199254740993, "note": MARKUP})
    statement = f"SELECT serial, note FROM {bucket} WHERE serial > 0"
    console.go("Indexes")
    console.click("Add Index")
    console.submit("Create", {"Name": bucket + "_serial", "Keyspace": [bucket], "Keys, in SQL++": "serial"})
    expect(console.row(bucket + "_serial")).to_contain_text("online")

    console.go("Query")
    console.fill({"Statement": statement})
    console.page.keyboard.press("Control+Enter")
    expect(console.row(MARKUP)).to_contain_text("9007199254740993")
    console.tab("JSON")
    assert json.loads(console.text_of("Results")) == [{"serial": 9007199254740993, "note": MARKUP}]
    console.click("Explain")
    expect(console.main.get_by_role("list", name="Plan")).to_contain_text(bucket + "_serial")

    console.fill({"Statement": "SELECT 1\nFROM WHERE"})
    with console.refusal(400):
        console.click("Run")
        expect(console.page.locator(".cm-lintRange-error")).to_have_text("WHERE")
    console.tab("History")
    console.main.get_by_role("button", name=statement).click()
    expect(console.main.get_by_label("Statement")).to_have_text(statement)


def test_a_file_becomes_reference_data_for_a_pipeline(open_console, own_server):
    console = open_console(own_server).sign_in()
    console.go("Import")
    console.choose_file("Harbours.csv", "code,berths,depth\nOSL,12,11.5\nRIX,7,9\nTLL,many,14\n")
    expect(console.row("depth")).to_contain_text("11.5")
    console.fill({"Document ID": "code", "Type of berths": "integer"})
    expect(console.card("Rows that would be rejected")).to_contain_text("many")
    console.click("Import")
    expect(console.main).to_contain_text("Imported 2 of 3 rows")
    with console.page.expect_download() as download:
        console.click("Download Rejected Rows")
    assert json.loads(download.value.path().read_text())["text"] == "TLL,many,14"

    console.go("Enrich Policies")
    console.click("Add Policy")
    policy = {
        "Name": "by-code",
        "Source": "harbours",
        "Match field": "code",
        "Fields to add": "berths, depth",
    }
    console.submit("Save", policy)
    console.click("Execute")
    expect(console.page.get_by_text("Executed by-code")).to_be_visible()

    processors = [
        {"enrich": {"policy_name": "by-code", "field": "bound_for", "target_field": "harbour"}},
        {"rename": {"field": "harbour.code", "target_field": "harbour.id"}},
        {"remove": {"field": "bound_for"}},
    ]
    console.go("Pipelines")
    console.click("Add Pipeline")
    console.fill({"Name": "docking", "Definition": json.dumps({"processors": processors})})
    console.fill({"Sample document": '{"ship": "Tern", "bound_for": "OSL"}'})
    console.click("Simulate")
    steps = console.main.get_by_label("Processors").get_by_role("listitem")
    expect(steps.nth(0)).to_contain_text("+ harbour.berths: 12")
    expect(steps.nth(1).locator("del, ins")).to_have_text(['− harbour.code: "OSL"', '+ harbour.id: "OSL"'])
    console.click("Save")
    console.click("Store Document")
    console.fill({"Into": "voyages", "ID": "v1"}, console.dialog)
    console.click("Store", console.dialog)
    harbour = {"id": "OSL", "berths": 12, "depth": 11.5}
    assert json.loads(console.text_of("Content")) == {"ship": "Tern", "harbour": harbour}
    console.submit("Cancel")

    console.go("Import")
    console.choose_file("voyages.jsonl", '{"ship": "Auk", "bound_for": "RIX"}\n')
    console.fill({"Pipeline": "docking", "Document ID": "ship"})
    console.click("Import")
    console.click("View Documents")
    expect(console.row("Auk")).to_contain_text('"berths":7')


def test_a_transaction_lasts_from_one_statement_to_the_next(console, client, bucket):
    def run(statement, shown):
        console.fill({"Statement": statement})
        console.click("Run")
        expect(console.main).to_contain_text(shown)

    console.go("Query")
    run("BEGIN WORK", "In a transaction")
    run(f"INSERT INTO {bucket} VALUES ('k', 20) RETURNING RAW {bucket} * 101", "2020")
    assert client.get(bucket, "k") is None
    console.fill({"Statement": "COMMIT"})
    console.click("Run")
    expect(console.main).not_to_contain_text("In a transaction")
    eventually(lambda: client.get(bucket, "k"), 20)

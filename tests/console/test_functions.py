"""Functions, from the form that adds one to the documents that it writes."""

import json
import re

import pytest
from playwright.sync_api import expect

WITH_MINUTES = """function OnUpdate(shift, meta) {
  shift.minutes = minutesOf(shift.until) - minutesOf(shift.since);
  log("measured", meta.id);
  %s[meta.id] = shift;
}
function minutesOf(time) {
  const [hours, minutes] = time.split(":").map(Number);
  return hours * 60 + minutes;
}"""
EARLY, LATE = {"since": "06:00", "until": "09:30"}, {"since": "20:15", "until": "22:00"}


@pytest.fixture
def target(client, bucket):
    client.ensure(name := f"{bucket}-target")
    yield name
    client.http.delete(f"/pools/default/buckets/{name}")


@pytest.fixture
def name(client, bucket):
    """A name for a function, which is gone after the test."""
    yield bucket
    client.http.post(f"/_p/event/api/v1/functions/{bucket}/undeploy")


def test_enriching_into_another_collection_and_then_in_place(open_console, own_server):
    console = open_console(own_server).sign_in()
    for bucket, scope, collections in [
        ("depot", "rota", ["raw", "measured"]),
        ("admin", "system", ["notes"]),
    ]:
        console.go("Buckets")
        console.click("Add Bucket")
        console.submit("Save", {"Name": bucket})
        console.click("Scopes & Collections", console.row(bucket))
        console.click("Add Scope")
        console.submit("Save", {"Name": scope})
        for collection in collections:
            console.click("Add Collection", console.card(scope))
            console.submit("Save", {"Name": collection})
    raw, measured = ["depot", "rota", "raw"], ["depot", "rota", "measured"]
    form = {"Eventing Storage": ["admin", "system", "notes"], "Description": "Adds the length of a shift"}
    console.open_collection(*raw)
    expect(console.main).to_contain_text("No documents yet")
    console.add_document("early", EARLY)

    bindings = [("raw", raw, "Read only"), ("out", measured, "Read and write")]
    console.add_function("copy", raw, WITH_MINUTES % "out", bindings, **form)
    console.deploy("copy")
    console.open_collection(*raw)
    console.add_document("late", LATE)
    assert console.read_document("early") == EARLY
    console.open_collection(*measured)
    assert console.read_document("early") == EARLY | {"minutes": 210}
    assert console.read_document("late") == LATE | {"minutes": 105}

    console.go("Functions")
    console.change_state("copy", "Undeploy", "undeployed")
    console.add_function("amend", raw, WITH_MINUTES % "same", [("same", raw, "Read and write")], **form)
    console.deploy("amend")
    console.open_collection(*raw)
    expect(console.row("late")).to_contain_text('"minutes":105')
    console.click("late")
    console.submit("Save", {"Content": json.dumps(LATE | {"until": "23:00", "minutes": 105})})
    expect(console.row("late")).to_contain_text('"minutes":165')

    console.go("Functions")
    console.change_state("amend", "Undeploy", "undeployed")
    console.go("Buckets")
    console.click("Edit", console.row("depot"))
    console.submit("Save", {"Allow flush, which deletes every document": True})
    console.click("Flush", console.row("depot"))
    expect(console.dialog.get_by_role("button", name="Flush Bucket")).to_be_disabled()
    console.submit("Flush Bucket", {"Type depot to confirm": "depot"})
    console.open_collection(*raw)
    expect(console.main).to_contain_text("No documents yet")


def test_a_timer_archives_a_document_before_it_expires(console, bucket, target, name):
    code = """function OnUpdate(ticket, meta) {
      if (meta.expiration) createTimer(keep, new Date((meta.expiration - 600) * 1000), meta.id, meta.id);
    }
    function keep(id) { archive[id] = { was: live[id] }; log("kept", id); }"""
    bindings = [("live", [bucket], "Read only"), ("archive", [target], "Read and write")]
    console.add_function(name, [bucket], code, bindings)
    console.deploy(name)
    console.open_collection(bucket)
    console.add_document("soon", {"seat": 4}, Expires="After some seconds", **{"Number of seconds": "601"})
    console.add_document("later", {"seat": 5}, Expires="After some days", **{"Number of days": "45"})
    expect(console.row("later")).to_contain_text("in 45 days")
    console.click("soon")
    console.tab("Metadata")
    assert json.loads(console.text_of("Metadata"))["expiration"] > 0
    console.submit("Cancel")

    console.go("Functions")
    console.click(name)
    console.tab("Log")
    expect(console.page.get_by_role("log")).to_contain_text('"kept" "soon"')
    console.tab("Timers")
    expect(console.row("later")).to_contain_text("keep")
    console.open_collection(target)
    assert console.read_document("soon") == {"was": {"seat": 4}}


def test_an_inline_query_and_a_reserved_word(console, client, bucket, target, name):
    client.put(bucket, "limit", {"grams": 50})
    client.put(target, "a", {"grams": 20})
    client.put(target, "b", {"grams": 80})
    console.add_function(name, [bucket], "function OnUpdate(doc) {\n  var select = 1;\n}")
    console.click("Settings")
    console.dialog.get_by_text("Settings", exact=True).click()
    console.submit("Save", {"Language compatibility": "6.0.0"})
    with console.refusal(422):
        console.click("Save")
        expect(console.page.get_by_role("alert")).to_contain_text("reserved")
    expect(console.page.locator(".cm-lintRange-error")).to_contain_text("select")

    code = f"""function OnUpdate(doc, meta) {{
      var most = doc.grams;
      var heavy = SELECT RAW META().id FROM `{target}` WHERE grams > $most;
      for (var id of heavy) log("too heavy", id);
    }}"""
    console.fill({"Code": code})
    console.deploy(name)
    console.click(name)
    console.tab("Log")
    expect(console.page.get_by_role("log").locator("div")).to_contain_text(['"too heavy" "b"'])
    expect(console.page.get_by_role("log")).not_to_contain_text('"a"')


def test_a_dry_run_a_dead_letter_and_its_replay_after_a_fix(console, client, bucket, target, name):
    client.put(bucket, "odd", {"size": 3})
    code = "function OnUpdate(doc, meta) {\n  out[meta.id] = { twice: doc%s.size * 2 };\n}"
    console.add_function(name, [bucket], code % ".box", [("out", [target], "Read and write")])
    expect(console.main.get_by_label("Document ID")).to_have_attribute("placeholder", "odd")
    console.click("Run")
    expect(console.page.get_by_role("alert")).to_contain_text("TypeError")
    expect(console.page.locator(".cm-lintRange-error").first).to_contain_text("size")
    console.deploy(name)
    console.click(name)
    console.tab("Dead Letters")
    console.click("Details", console.row("odd"))
    assert json.loads(console.text_of("What the handler got")) == {"size": 3}
    console.submit("Close")

    console.tab("Code")
    console.fill({"Code": code % ""})
    console.click("Run")
    expect(console.main.get_by_label("Effects")).to_contain_text('"twice": 6')
    console.click("Save and Redeploy")
    expect(console.page.get_by_text("Redeployed the function")).to_be_visible()
    assert client.call("GET", f"/pools/default/buckets/{target}/docs")["rows"] == []
    console.tab("Dead Letters")
    console.click("Replay All")
    expect(console.main).to_contain_text("No dead letters")
    console.open_collection(target)
    assert console.read_document("odd") == {"twice": 6}


def test_completion_the_debugger_pausing_and_moving_a_function_by_file(console, client, bucket, name):
    console.add_function(name, [bucket], "")
    for typed, offered in [
        ("createT", "createTimer(callback, date, reference, context)"),
        (";couchbase.mut", "mutateIn"),
    ]:
        console.page.keyboard.type(typed)
        expect(console.page.get_by_role("listbox", name="Completions")).to_contain_text(offered)
    console.fill({"Code": "function OnUpdate() {}"})
    console.deploy(name)
    console.change_state(name, "Pause", "paused")
    client.put(bucket, "waiting", {})
    console.click(name)
    expect(console.card("Wiring")).to_contain_text("1 change to go")
    console.click("Resume")
    console.submit("Resume Function")
    expect(console.card("Wiring")).to_contain_text("Up to date")

    console.click("Debug")
    console.dialog.get_by_label("Allow debugging on this server").click()
    console.click("Start Debugging", console.dialog)
    expect(console.dialog.get_by_label("DevTools address")).to_have_value(re.compile("^devtools://"))
    console.click("Stop Debugging", console.dialog)
    console.dialog.get_by_label("Allow debugging on this server").click()
    expect(console.dialog.get_by_role("button", name="Start Debugging")).to_be_disabled()
    console.submit("Close")

    with console.page.expect_download() as download:
        console.click("Export")
    renamed = download.value.path().read_text().replace(f'"appname": "{name}"', f'"appname": "{name}-copy"')
    console.go("Functions")
    console.choose_file("functions.json", renamed)
    expect(console.row(f"{name}-copy")).to_contain_text("undeployed")

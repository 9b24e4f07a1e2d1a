"""Nothing that was saved, or typed, is lost or overwritten."""

import json

from playwright.sync_api import expect

from tidemill.client import document_path

PIPELINES = "/_p/elastic/_ingest/pipeline"


def setting(field):
    return {"processors": [{"set": {"field": field, "value": 1}}]}


def test_a_pipeline_s_editor_starts_from_what_is_stored_and_overwrites_nobody(console, client, bucket):
    def stored():
        return client.call("GET", f"{PIPELINES}/{bucket}")[bucket]

    client.call("PUT", f"{PIPELINES}/other-{bucket}", json=setting("other"))
    console.page.goto("/ui/pipelines/detail")
    console.fill({"Name": f"other-{bucket}", "Definition": json.dumps(setting("first"))})
    console.click("Save")
    expect(console.alert).to_contain_text("already exists")
    console.fill({"Name": bucket, "Sample document": '{"mine": 1}'})
    console.press("Control+s")
    console.told("Saved the pipeline")
    console.fill({"Definition": json.dumps(setting("second"))})
    console.click("Save")
    expect(console.button("Store Document")).to_be_enabled()
    expect(console.button("Save")).to_be_focused()

    console.press("Control+k")
    console.page.keyboard.type(f"other-{bucket}")
    console.dialog.get_by_role("option").click()
    expect(console.main.get_by_label("Definition")).to_contain_text('"other"')
    console.page.go_back()
    expect(console.main.get_by_label("Definition")).to_contain_text('"second"')
    assert console.text_of("Sample document") == '{"mine": 1}'

    client.call("PUT", f"{PIPELINES}/{bucket}", json=setting("theirs"))
    console.fill({"Definition": json.dumps(setting("third"))})
    console.click("Save")
    expect(console.main.locator("ins")).to_contain_text("theirs")
    assert stored() == setting("theirs")
    console.click("Keep Mine")
    console.click("Save")
    expect(console.button("Store Document")).to_be_enabled()
    assert stored() == setting("third")


def test_two_windows_keep_each_other_s_changes_to_a_function(console, project):
    code = "function OnUpdate(doc, meta) {\n  dst[meta.id] = %s;\n}"
    project.deploy(code % 1)
    console.page.goto(f"/ui/functions/detail?name={project.name}&tab=code")
    console.click("Settings")
    console.fill({"Description": "mine"}, console.dialog)
    project.deploy(code % "RATE", constants={"RATE": "7"})
    console.submit("Save and Redeploy")
    saved = project.call("GET")
    assert (saved["settings"]["description"], saved["depcfg"]["constants"][0]["literal"]) == ("mine", "7")
    expect(console.main.get_by_label("Code")).to_contain_text("RATE")

    console.fill({"Code": code % "RATE * 2"})
    project.deploy(code % "RATE * 3", constants={"RATE": "7"})
    console.press("Control+s")
    expect(console.main.locator("ins")).to_contain_text("RATE * 3")
    console.click("Load Theirs")
    expect(console.main.get_by_label("Code")).to_contain_text("RATE * 3")

    with console.refusal(422):
        console.fill({"Code": code % 0 + "\nfunction OnDeploy() { throw new Error('not today'); }"})
        console.click("Save and Redeploy")
        expect(console.card("JavaScript").get_by_role("alert")).to_contain_text("not today")
        console.click("Settings")
        console.fill({"Value, in JavaScript": "hello"}, console.dialog)
        console.click("Save and Redeploy", console.dialog)
        expect(console.dialog.get_by_role("alert")).to_contain_text("previous one runs on")
    project.put("src/k", {})
    project.expect("dst/k", 21)


def test_a_write_between_reading_and_saving_is_refused_by_the_server_and_then_kept(console, client, bucket):
    def design(**views):
        return {"views": {name: {"map": f"function (doc) {{ emit({key}); }}"} for name, key in views.items()}}

    development, published = (f"/_p/views/{bucket}/_design/{name}" for name in ("dev_d", "d"))
    client.call("PUT", development, json=design(a=1))
    console.page.goto(f"/ui/views/detail?bucket={bucket}&design=dev_d&view=a")
    console.fill({"Map": design(a=2)["views"]["a"]["map"]})
    overtaking = [design(a=1, b=1)]

    def overtake(route):
        if route.request.method == "PUT" and overtaking:
            client.call("PUT", development, json=overtaking.pop())
        route.continue_()

    console.page.route(f"**/{bucket}/**/_design/dev_d", overtake)
    with console.refusal(412):
        console.click("Save")
        console.told("Saved the view")
    assert client.call("GET", development) == design(a=2, b=1)

    client.call("PUT", published, json=design(b=1))
    console.click("Publish")
    expect(console.dialog.get_by_role("listitem")).to_have_text(["unchanged b", "added a"])
    for address in (development, published):
        client.call("PUT", address, json=design(a=2, b=1, c=1))
    console.click("Publish", console.dialog)
    expect(console.dialog.get_by_role("listitem")).to_have_count(3)
    console.submit("Publish")
    assert client.call("GET", published) == design(a=2, b=1, c=1)


def test_an_expiry_and_typed_text_outlive_conflicts_and_leaving(console, client, bucket):
    client.put(bucket, "k", {"n": 0})
    console.open_collection(bucket)
    for choice in ("Load Theirs", "Keep Mine"):
        client.put(bucket, "k", {"n": 0})
        console.click("k")
        console.fill({"Content": '{"n": 1}'}, console.dialog)
        client.put(bucket, "k", {"n": 0}, expiry=3600)
        with console.refusal(409):
            console.click("Save", console.dialog)
            expect(console.dialog.locator("ins")).to_contain_text("(expires)")
        console.click(choice, console.dialog)
        console.submit("Save")
        assert client.call("GET", document_path(bucket, "k"))["meta"]["expiration"] > 0

    console.click("k")
    console.fill({"Content": '{"n": 1}'}, console.dialog)
    client.delete(bucket, "k")
    with console.refusal(404):
        console.click("Save", console.dialog)
        expect(console.dialog).to_contain_text("Someone else deleted the document")
    console.click("Keep Mine", console.dialog)
    console.submit("Save")
    assert client.get(bucket, "k") == {"n": 1}

    console.click("Add Document")
    console.fill({"ID": "new", "Content": '{"kept": true}'}, console.dialog)
    with console.page.expect_event("dialog") as asked:
        console.page.once("dialog", lambda question: question.dismiss())
        console.page.evaluate("() => history.back()")
    assert "Discard" in asked.value.message
    console.page.on("dialog", refuse := lambda question: question.dismiss())
    console.dialog.get_by_label("ID").focus()
    console.press("Escape", "Escape", "Escape")
    console.page.remove_listener("dialog", refuse)
    console.submit("Save")
    assert client.get(bucket, "new") == {"kept": True}

    statement = f"UPDATE {bucket} USE KEYS 'k' SET n = n + 10"
    console.go("Query")
    console.fill({"Statement": statement})
    console.go("Buckets")
    console.page.reload()
    console.go("Query")
    assert console.text_of("Statement") == statement
    console.button("Run").click()
    expect(console.main).to_contain_text("1 document changed")
    console.page.mouse.down(click_count=2)  # The second half of a double click, however late it comes.
    console.page.mouse.up(click_count=2)
    console.fill({"Statement": f"SELECT RAW n * 101 FROM {bucket} USE KEYS 'k'"})
    console.press("Control+Enter")
    expect(console.cells()).to_have_text(["1111"])

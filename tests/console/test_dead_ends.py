"""There is a way on from every screen, by the keyboard too, and on a phone."""

import json

from playwright.sync_api import expect


def test_a_view_of_any_name_shows_whole_values_and_remembers_its_range(console, client, bucket):
    client.put(bucket, "k", {"text": "long " * 100 + "end"})
    rows = "function (doc) { for (let n = 0; n < 120; n++) emit(n, n ? n : doc.text); }"
    stats = {"map": "function () { emit(1, 123456.789); }", "reduce": "_stats"}
    views = {"constructor": {"map": rows}, "stats": stats}
    client.call("PUT", f"/_p/views/{bucket}/_design/dev_d", json={"views": views})
    console.page.set_viewport_size({"width": 390, "height": 800})
    console.go("Views")
    console.click("stats", console.card(bucket))
    console.click("Show Results")
    expect(console.button("Show Results")).to_be_focused()
    expect(console.cells()).to_have_count(1)
    console.press("End")
    expect(console.cells(1).get_by_text("sumsqr")).to_be_in_viewport(ratio=1)

    console.page.go_back()
    console.click("constructor", console.card(bucket))
    console.main.get_by_label("Map").focus()
    console.press("Control+a", "Escape", "Tab")
    expect(console.main.get_by_label("Map")).not_to_be_focused()
    console.press("Control+Enter")
    console.click("Show All")
    expect(console.dialog).to_contain_text("long end")
    console.submit("Close")
    console.fill({"From key, as JSON": "30"})
    console.click("Next")
    expect(console.cells().first).to_have_text("50")
    expect(console.main).to_contain_text("another range")
    console.page.go_back()
    console.page.go_forward()
    expect(console.main.get_by_label("From key, as JSON")).to_have_value("30")

    console.page.route("**/_designs", lambda route: route.fulfill(json={"designs": [None]}))
    console.page.go_back()
    expect(console.alert).to_contain_text("This screen failed")
    assert not [error for error in console.errors if "TypeError" not in error and "null" not in error]
    console.errors.clear()
    console.go("Buckets")


def test_a_refused_pipeline_points_at_its_processor(console):
    good, bad = {"set": {"field": "a", "value": 1}}, {"set": {"value": 1}}
    console.page.goto("/ui/pipelines/detail")
    console.fill({"Name": "refused", "Definition": json.dumps({"processors": [good, bad]}, indent=1)})
    for key, card in (("Control+s", "Definition"), ("Control+Enter", "Sample document")):
        with console.refusal(400):
            console.press(key)
            expect(console.card(card)).to_contain_text("Line 10 (set, processor 2): [field] required")
    expect(console.main.locator(".cm-lintRange-error")).to_contain_text('"set"')
    console.fill({"Definition": json.dumps({"processors": [good]})})
    expect(console.alert).to_have_count(0)


def test_a_file_replaces_a_deployed_function_and_a_dialog_s_labels_are_its_own(console, project):
    code = "function OnUpdate(doc, meta) { dst[meta.id] = %d; }"
    project.deploy(code % 1)
    console.go("Functions")
    console.choose_file("functions.json", json.dumps([project.definition(code % 2)]))
    expect(console.dialog).to_contain_text("runs at once")
    console.submit("Replace Functions")
    project.put("src/k", {})
    project.expect("dst/k", 2)

    console.click(project.name)
    console.click("Settings")
    console.dialog.get_by_text("Description").click()
    expect(console.dialog.get_by_label("Description")).to_be_focused()
    ids = console.page.locator("[id]").evaluate_all("all => all.map(({id}) => id)")
    assert len(ids) == len(set(ids))

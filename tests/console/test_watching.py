"""Searching, drawing and following a collection, and the things that follow it."""

import socket
import subprocess
import sys

from playwright.sync_api import expect

from tidemill.client.bundling import bundle, read_sources
from tidemill.client.http import collection_path, subscription_path

MARKUP = "<img src=x onerror=alert(1)>"
HANDLER = """import tidemill

@tidemill.connect().on_change("%s", name="%s")
def read(change, tx):
    change.document["word"]
"""


def test_exploring_and_drawing_a_collection_that_has_no_mapping(console, client, bucket):
    lines = [
        {
            "at": f"2026-03-{1 + n // 2:02}T10:00:00Z",
            "host": f"Web {n % 3 // 2}",
            "ms": n,
            "text": "all is well",
        }
        for n in range(60)
    ]
    lines[5]["text"] = lines[6]["text"] = f"Disk is full {MARKUP}"
    lines[0] |= {"_id": "!first", "at": "soon", "text": "long " * 60}
    client.http.post(collection_path(bucket) + "/import", json=lines).raise_for_status()
    console.page.goto(f"/ui/explore?bucket={bucket}")
    expect(console.card("60 hits").get_by_role("listitem").first).to_contain_text("2026-03-30")
    expect(console.card("Top values").get_by_role("button")).to_have_text(["Web 040", "Web 120"])

    box = console.card("Over time").locator(".u-over").bounding_box()
    console.page.mouse.move(box["x"] + 1, box["y"] + 20)
    console.page.mouse.down()
    console.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=3)
    console.page.mouse.up()
    expect(console.card("29 hits")).to_be_visible()

    console.fill({"Search for": "disk"})
    console.click("Search")
    expect(console.main.locator("mark")).to_have_text(["Disk", "Disk"])
    expect(console.main.locator("img")).to_have_count(0)
    console.card("Top values").get_by_role("button", name="Web 1").click()
    expect(console.card("1 hit").get_by_role("listitem")).to_contain_text('"ms":5')

    console.page.goto(f"/ui/explore?bucket={bucket}&field=text")
    console.card("Top values").get_by_role("button", name="long").click()
    expect(console.card("1 hit")).to_contain_text("!first")

    console.go("Query")
    console.fill({"Statement": f"SELECT host, SUM(ms) / 1e7 AS ms FROM {bucket} GROUP BY host ORDER BY host"})
    console.click("Run")
    console.tab("Chart")
    for shape, kind in (("Bars", "bar"), ("Lines", "line")):
        console.fill({"Chart": shape})
        chart = console.main.get_by_role("img", name=f"A {kind} chart of ms by host")
        chart.locator(".u-over").hover(position={"x": 200, "y": 50})
        expect(chart.locator(".u-value")).to_have_text(["Web 0", "0.000116"])


def test_a_tail_shows_each_difference_and_a_subscription_its_lag(console, client, bucket):
    client.call("PUT", subscription_path(bucket, bucket), json={})
    console.page.goto(f"/ui/changes?bucket={bucket}")
    expect(console.main.get_by_text("live", exact=True)).to_be_visible()
    client.put(bucket, "k", {"n": 1, "same": True, "text": "x" * 400 + "old"})
    entries = console.main.get_by_role("list", name="Changes").get_by_role("listitem")
    expect(entries).to_have_count(1)
    console.click("Pause")
    client.put(bucket, "k", {"n": 2**63, "same": True, "text": "x" * 400 + "new"})
    client.delete(bucket, "k")
    console.click("Resume")
    expect(entries.locator(".badge")).to_have_text(["delete", "update", "create"])
    expect(entries.nth(1).locator("del, ins")).to_have_text(
        ["− n: 1", f"+ n: {2**63}", f'− text: …{"x" * 40}old"', f'+ text: …{"x" * 40}new"']
    )

    console.go("Overview")
    node = console.main.locator("[data-kind=subscription].flow-node", has_text=bucket)
    expect(node).to_contain_text("3 waiting")
    node.click()
    console.click("Delete")
    console.submit("Delete Subscription", {f"Type {bucket} to confirm": bucket})
    assert client.find(subscription_path(bucket, bucket)) is None


def test_a_module_s_files_are_shown_and_its_outbox_says_why_it_waits(console, server, project, tmp_path):
    (tmp_path / "greeting.ts").write_text('export const GREETING: string = "héllo";')
    (tmp_path / "main.ts").write_text(
        'import { GREETING } from "./greeting.ts";\n'
        'export function OnUpdate() { tidemill.send("POST", hook, { body: GREETING }); }'
    )
    code = bundle(read_sources(tmp_path / "main.ts"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hook = {
            "value": "hook",
            "hostname": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "auth_type": "no-auth",
        }
        project.deploy(code, curl=[hook])
        project.put("src/k", {})
        console.go("Overview")
        console.main.locator(f"[data-kind=outbox][href*={project.name}]", has_text="1 waiting").click()
        expect(console.row("k")).to_contain_text("POST hook")
        expect(console.row("k").locator(".wrapped")).not_to_be_empty()
        project.call("POST", "/undeploy")

    console.tab("Code")
    expect(console.main.get_by_label("Code")).to_contain_text("import { GREETING }")
    console.fill({"File": "greeting.ts"})
    expect(console.main.get_by_label("Code")).to_have_text('export const GREETING: string = "héllo";')
    expect(console.main.get_by_label("Code")).to_have_attribute("aria-readonly", "true")


def test_a_python_handler_and_a_materialized_view_show_their_failures(console, server, client, project):
    source, view = project.keyspace("src"), project.keyspace("shouted")
    processors = [{"uppercase": {"field": "word"}}]
    client.call("PUT", f"/_p/elastic/_ingest/pipeline/{project.name}", json={"processors": processors})
    project.put("src/fine", {"word": "hi"})
    project.put("src/odd", {})
    project.put("src/" + "long" * 50, {})
    client.query(f"CREATE MATERIALIZED VIEW {view} FROM {source} USING PIPELINE {project.name}")
    console.go("Overview")
    console.main.locator(f"[data-kind=materialized][href*={project.bucket}]", has_text="2 failed").click()
    expect(console.row("odd")).to_contain_text("[word] not present")
    console.click("Documents")
    expect(console.main).to_contain_text("read-only")
    expect(console.button("Add Document")).to_have_count(0)
    console.page.go_back()
    console.click("Drop")
    console.submit("Drop Materialized View", {"Type shouted to confirm": "shouted"})
    assert client.find(collection_path(view)) is None

    (script := server.folder / f"{project.name}.py").write_text(HANDLER % (source, project.name))
    command = [sys.executable, "-m", "tidemill", "run", script]
    with subprocess.Popen(command, env=server.env) as process:
        try:
            console.go("Overview")
            node = console.main.locator(f"[data-kind=handler][href*={project.name}]", has_text="2 failed")
            node.scroll_into_view_if_needed()
            expect(node.locator(".alarm")).to_be_in_viewport(ratio=0.99)
            node.click()
            expect(console.row("odd")).to_contain_text("KeyError")
        finally:
            process.terminate()
    console.row("odd").get_by_text("odd").hover()
    expect(console.row("odd").get_by_role("button", name="Discard")).to_be_in_viewport()
    console.click("Pause")
    expect(console.main.get_by_text("paused", exact=True)).to_be_visible()
    console.click("Discard All")
    console.submit("Discard")
    expect(console.main).to_contain_text("No dead letters")

    console.page.set_viewport_size({"width": 390, "height": 2000})
    console.go("Subscriptions")
    expect(console.row(project.name).get_by_text("paused")).to_be_in_viewport()
    console.click(project.name)
    expect(console.button("Resume")).to_be_visible()
    client.call("DELETE", subscription_path(source, project.name))
    expect(console.main.get_by_text("paused", exact=True)).to_have_count(0)
    console.errors[:] = [error for error in console.errors if "status of 404" not in error]

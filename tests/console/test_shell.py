"""The first run, getting around, and what each user sees."""

import json
import re

import httpx
from handlers import API
from playwright.sync_api import expect

SCREENS = {
    "Buckets": "No buckets yet",
    "Documents": "No buckets yet",
    "Explore": "No buckets yet",
    "Changes": "No buckets yet",
    "Query": "No results yet",
    "Indexes": "No indexes yet",
    "Import": "Drop a file here",
    "Functions": "No functions yet",
    "Subscriptions": "No Python handlers yet",
    "Views": "No development views",
    "Materialized Views": "No materialized views yet",
    "Pipelines": "No pipelines yet",
    "Enrich Policies": "No enrich policies yet",
    "Nodes": "this node",
    "Users": "No API keys",
    "Overview": "Welcome to Tidemill",
}


def test_a_new_server_explains_each_screen_and_loads_the_example(open_console, own_server):
    console = open_console(own_server).sign_in()
    for screen, words in SCREENS.items():
        console.go(screen)
        expect(console.main).to_contain_text(words)

    console.click("Load the Example")
    node = console.page.locator(".flow-node")
    for name in ("customers", "by_product", "demo-pricing"):
        expect(node.filter(has_text=name).locator("small").last).to_have_text(re.compile("^[1-9]"))
    expect(node).to_have_count(9)
    expect(console.main.get_by_label("Legend")).to_contain_text("looked up only")
    console.click("Stop Example Orders")

    console.go("Nodes")
    code = f"{API}/functions/customer_profiles/appcode"
    own_server.client.call("POST", f"{API}/functions/customer_profiles/pause")
    own_server.client.call("POST", code, content=(edited := "function OnUpdate() { log('mine'); }"))
    own_server.client.call("DELETE", "/pools/default/buckets/demo/scopes/shop/collections/orders")
    console.go("Overview")
    console.click("Load the Example")
    console.click("Stop Example Orders")
    expect(node).to_have_count(9)
    assert own_server.client.http.get(code).text == edited

    console.page.keyboard.press("Control+k")
    console.page.keyboard.type("reminders")
    expect(console.dialog.get_by_role("option")).to_have_count(2)
    console.page.keyboard.press("ArrowDown")
    console.page.keyboard.press("Enter")
    expect(console.page).to_have_title("payment_reminders · Tidemill")
    console.tab("Timers")
    console.page.reload()
    expect(console.main.get_by_role("columnheader", name="Due")).to_be_visible()


def test_unsaved_work_survives_a_stray_click_and_the_end_of_the_session(console, bucket):
    console.page.goto("/ui/pipelines/detail")
    console.fill({"Definition": '{"processors": []}', "Name": bucket})
    console.page.once("dialog", lambda question: question.dismiss())
    console.page.get_by_role("link", name="Buckets").click()

    console.page.context.clear_cookies()
    with console.refusal(401):
        console.click("Save")
        expect(console.dialog).to_contain_text("Your session has ended")
    console.submit("Sign In", {"Password": "password"})
    console.click("Save")
    expect(console.page).to_have_url(re.compile(f"name={bucket}$"))
    assert console.text_of("Definition") == '{"processors": []}'


def test_a_new_user_sees_only_their_bucket_and_manages_their_own_account(
    console, open_console, server, bucket
):
    console.go("Users")
    console.click("Add User")
    console.click("Add Role", console.dialog)
    console.submit(
        "Save", {"User name": bucket, "Password": "first-secret", "Role": "Data Reader", "Bucket": bucket}
    )
    expect(console.row(bucket)).to_contain_text(f"data_reader[{bucket}]")

    reader = open_console(server).sign_in(bucket, "first-secret")
    expect(reader.main.locator("tbody tr")).to_contain_text([bucket])
    expect(reader.page.get_by_role("link", name="Functions")).to_have_count(0)
    reader.open_collection(bucket)
    server.client.put(bucket, "theirs", {"n": 1})
    reader.click("theirs")
    assert json.loads(reader.text_of("Content")) == {"n": 1}
    expect(reader.page.get_by_role("button", name=re.compile("Add|Delete|Save"))).to_have_count(0)
    expect(reader.page.get_by_role("link", name="Import")).to_have_count(0)
    reader.submit("Close")

    reader.page.get_by_title("Your account").click()
    reader.click("Change Password")
    new = {"New password": "second-secret", "New password again": "second-secret"}
    reader.fill({"Present password": "a-guess", **new}, reader.dialog)
    with reader.refusal(403):
        reader.click("Save", reader.dialog)
        expect(reader.dialog.get_by_role("alert")).to_contain_text("present password is wrong")
    reader.submit("Save", {"Present password": "first-secret"})
    reader.click("Create Key")
    reader.fill({"Name": "nightly"}, reader.dialog)
    reader.click("Create", reader.dialog)
    reader.page.context.grant_permissions(["clipboard-read"])
    reader.click("Copy", reader.dialog)
    key = reader.page.evaluate("() => navigator.clipboard.readText()")
    who = httpx.get(f"{server.url}/whoami", headers={"Authorization": f"ApiKey {key}"})
    assert who.json()["id"] == bucket
    reader.submit("Close")

    reader.page.get_by_role("button", name="Sign out").click()
    reader.fill({"User name": bucket, "Password": "first-secret"}, reader.dialog)
    with reader.refusal(401):
        reader.click("Sign In", reader.dialog)
        expect(reader.dialog.get_by_role("alert")).to_contain_text("wrong")


def test_the_role_editor_narrows_a_role_to_a_collection(console, server, bucket):
    server.client.ensure(f"{bucket}.sales.orders")
    console.go("Users")
    console.click("Add User")
    console.click("Add Role", console.dialog)
    where = {"Bucket": bucket, "Scope": "sales", "Collection": "orders"}
    console.submit("Save", {"User name": bucket, "Password": "a-secret", "Role": "Query Select", **where})
    expect(console.row(bucket)).to_contain_text(f"query_select[{bucket}:sales:orders]")

    console.row(bucket).get_by_role("button", name="Edit").click()
    console.submit("Save", {"Role": "Execute Scope Functions"})
    expect(console.row(bucket)).to_contain_text(f"query_execute_functions[{bucket}:sales]")

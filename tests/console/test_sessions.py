"""Sessions and static files, over plain HTTP."""

import re

import httpx
import pytest
from servers import PASSWORD, USER, ServerProcess

from tidemill.api.console.sessions import LIFETIME_SECONDS, Sessions
from tidemill.auth.users import Users

TOKEN = "X-Tidemill-Token"


def sign_in(server, user=USER, password=PASSWORD):
    """The headers of a signed-in browser."""
    form = {"user": user, "password": password}
    reply = httpx.post(f"{server.url}/ui/session", data=form, headers={TOKEN: ""}).raise_for_status()
    cookie, *attributes = reply.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    return {"Cookie": cookie, TOKEN: reply.json()["token"]}


def status(server, headers, path="/pools"):
    return httpx.get(server.url + path, headers=headers).status_code


@pytest.mark.parametrize("path", ["/", "/ui", "/ui/documents?bucket=b", "/ui/index.html"])
def test_the_page_needs_no_login_and_allows_only_its_own_code(server, path):
    page = httpx.get(server.url + path)
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    files = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert [status(server, {}, file) for file in files] == [200] * 3


def test_only_the_bundle_is_served(server):
    assert status(server, {}, "/ui/static/pages.py") == 404
    assert httpx.get(f"{server.url}/ui/static/..%2Fpages.py").text.startswith("<!doctype html>")


def test_a_session_needs_both_of_its_secrets_and_ends_at_sign_out(server):
    session, other = sign_in(server), sign_in(server)
    assert status(server, session) == status(server, session, "/_p/event/api/v1/status") == 200
    for partial in ({"Cookie": session["Cookie"]}, {TOKEN: session[TOKEN]}, session | {TOKEN: other[TOKEN]}):
        assert status(server, partial) == 401
    assert httpx.get(f"http://127.0.0.1:{server.ports.elastic}/", headers=session).status_code == 401

    httpx.delete(f"{server.url}/ui/session", headers=session)
    ended = httpx.get(f"{server.url}/pools", headers=session)
    assert (ended.status_code, status(server, other)) == (401, 200)
    assert "WWW-Authenticate" not in ended.headers


def test_signing_in_is_refused_to_a_plain_form_and_a_wrong_password(server):
    address = f"{server.url}/ui/session"
    assert httpx.post(address, data={"user": USER, "password": PASSWORD}).status_code == 403
    wrong = httpx.post(address, data={"user": USER, "password": "guess"}, headers={TOKEN: ""})
    assert wrong.status_code == 401
    assert not {"www-authenticate", "set-cookie"} & set(wrong.headers)


def test_a_session_follows_its_user_s_roles_password_and_deletion(server, client, bucket):
    user, buckets = f"/settings/rbac/users/local/{bucket}", f"/pools/default/buckets/{bucket}"
    client.call("PUT", user, data={"password": "secret-1", "roles": f"data_reader[{bucket}]"})
    session = sign_in(server, bucket, "secret-1")
    assert status(server, session, buckets) == 200
    client.call("PUT", user, data={"roles": ""})
    assert status(server, session, buckets) == 403
    client.call("PATCH", user, data={"password": "secret-2"})
    assert status(server, session) == 401

    session = sign_in(server, bucket, "secret-2")
    client.call("DELETE", user)
    client.call("PUT", user, data={"password": "secret-2", "roles": ""})
    assert status(server, session) == 401


def test_a_session_holds_on_another_node(tmp_path, postgres_url):
    one, other = (ServerProcess(tmp_path / name, env={"TIDEMILL_STORE": postgres_url}) for name in "ab")
    with one, other:
        balanced = sign_in(one) | {"Host": one.url.removeprefix("http://")}
        assert status(other, balanced) == 200
        httpx.delete(f"{other.url}/ui/session", headers=balanced)
        assert status(one, balanced) == 401


async def test_a_session_ends_by_itself(store):
    users = await Users.open(store)
    await users.create_first(PASSWORD)
    sessions = Sessions(users, store)
    proof = await sessions.begin(USER)
    store.clock.advance(LIFETIME_SECONDS - 60)
    assert (await sessions.principal(proof)).name == USER
    store.clock.advance(120)
    assert await sessions.principal(proof) is None
    assert await sessions.principal(proof._replace(token="f" + proof.token[1:])) is None

import asyncio

import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.exceptions import GroupNotFoundException, InvalidArgumentException, UserNotFoundException
from couchbase.management import users as sdk
from couchbase.options import ClusterOptions
from elasticsearch import AuthenticationException, AuthorizationException, BadRequestError, Elasticsearch
from hypothesis import given
from hypothesis import strategies as st
from kv.wire import Wire, packet
from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op, Status
from tidemill.auth import throttle
from tidemill.auth.access import (
    InvalidAccount,
    Principal,
    Role,
    TooManyAttempts,
    Unauthenticated,
    shared_rights,
)
from tidemill.auth.api_keys import ApiKeys
from tidemill.auth.users import Group, Users

ADMIN = Role("admin")


@pytest.fixture
async def users(store):
    opened = await Users.open(store)
    await opened.create_first(PASSWORD)
    return opened


def test_the_sdks_user_manager(server, bucket, http):
    def connect(*login):
        return Cluster(
            f"couchbase://127.0.0.1:{server.ports.kv}", ClusterOptions(PasswordAuthenticator(*login))
        )

    manager = (cluster := connect(USER, PASSWORD)).users()
    manager.upsert_group(sdk.Group("writers", "They write", roles=[sdk.Role("data_writer", bucket)]))
    reader = sdk.Role("data_reader", bucket)
    manager.upsert_user(sdk.User("zoe", "Zoë", groups=["writers"], roles=[reader], password="pa,ss=word"))
    found = manager.get_user("zoe")
    assert (found.user.display_name, found.user.groups) == ("Zoë", {"writers"})
    origins = {it.role.name: it.origins[0].type for it in found.effective_roles}
    assert origins == {"data_reader": "user", "data_writer": "group"}
    assert {"admin", "data_reader"} < {it.role.name for it in manager.get_roles()}

    own = connect("zoe", "pa,ss=word")
    own.bucket(bucket).default_collection().upsert("k", 1)
    own.users().change_password("another")
    own.close()
    path = f"/pools/default/buckets/{bucket}/docs/k"
    manager.drop_group("writers")
    assert http.get(path, auth=("zoe", "pa,ss=word")).status_code == 401
    assert http.get(path, auth=("zoe", "another")).status_code == 200
    assert http.delete(path, auth=("zoe", "another")).status_code == 403

    with pytest.raises(InvalidArgumentException):
        manager.upsert_user(sdk.User("zoe", roles=[sdk.Role("fts_searcher", bucket)]))
    manager.drop_user("zoe")
    with pytest.raises(UserNotFoundException):
        manager.get_user("zoe")
    with pytest.raises(GroupNotFoundException):
        manager.get_group("writers")
    cluster.close()


@pytest.mark.parametrize(
    ("path", "form", "cause"),
    [
        ("local/a", {"roles": "ro_admin"}, "not supported"),
        ("local/a", {"roles": "admin[b]"}, "not supported"),
        ("local/a", {"roles": "data_reader"}, "not supported"),
        ("local/a", {"roles": "data_reader[*:s:c]"}, "from some part on"),
        ("local/a", {"roles": "data_reader[missing]"}, "no bucket 'missing'"),
        ("local/a", {"groups": "missing"}, "no group 'missing'"),
        ("local/a", {"password": "short"}, "6 to 1024"),
        ("local/a", {"role": "admin"}, "no fields but"),
        ("local/@local", {}, "not start with @"),
        ("local/a:b", {}, "none of"),
        ("external/a", {}, "no external users"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, path, form, cause):
    reply = client.http.put(f"/settings/rbac/users/{path}", data={"password": "long enough"} | form)
    assert (reply.status_code, cause in reply.json()["reason"]) == (400, True), reply.text
    assert client.http.get("/settings/rbac/users/local/a").status_code == 404


async def test_the_last_administrator_stays(users):
    for change in (users.remove(USER), users.save(USER, None, [], [])):
        with pytest.raises(InvalidAccount, match="last administrator"):
            await change
    await users.save_group("admins", Group((ADMIN,)))
    await users.save("deputy", PASSWORD, [], ["admins"])
    outcomes = await asyncio.gather(
        users.remove(USER), users.save_group("admins", Group(())), return_exceptions=True
    )
    assert [type(outcome) for outcome in outcomes] == [type(None), InvalidAccount]
    with pytest.raises(InvalidAccount, match="last administrator"):
        await users.remove_group("admins")
    assert users.principal("deputy").may("manage")


def test_the_user_commands(server, bucket, http):
    def roles(password):
        return [role["role"] for role in http.get("/whoami", auth=("cli", password)).json().get("roles", [])]

    assert server.run("user", "add", "cli", "--read", bucket, input="first pass\n").returncode == 0
    assert "exists" in server.run("user", "add", "cli", "--admin", input="another\n").stderr
    server.run("user", "grant", "cli", "--write", bucket, "--monitor")
    server.run("user", "revoke", "cli", "--read", bucket)
    server.run("user", "password", "cli", input="second\n")
    assert (roles("first pass"), roles("second")) == ([], ["external_stats_reader", "data_writer"])
    assert f"data_writer[{bucket}]" in server.run("user", "list").stdout
    server.run("user", "remove", "cli")
    assert roles("second") == []


def test_api_keys_with_the_elasticsearch_client(server, client, bucket, new_user, http):
    url, login = f"http://127.0.0.1:{server.ports.elastic}", new_user(f"data_writer[{bucket}]")
    with Elasticsearch(url, basic_auth=login) as es:

        def limited(*privileges, names="*"):
            return {"role": {"indices": [{"names": [names], "privileges": privileges}]}}

        full = es.security.create_api_key(name="full", expiration="1d", metadata={"app": "shop"})
        narrow = es.security.create_api_key(name="narrow", role_descriptors=limited("read"))
        writing, reading = (
            es.options(api_key=full["encoded"]),
            es.options(api_key=(narrow["id"], narrow["api_key"])),
        )
        writing.index(index=bucket, id="k", document={"n": 1})
        assert reading.get(index=bucket, id="k")["_source"] == {"n": 1}
        assert reading.security.authenticate()["username"] == login[0]
        for forbidden in (
            lambda: reading.delete(index=bucket, id="k"),
            lambda: reading.get(index="elsewhere", id="k"),
            lambda: reading.security.create_api_key(name="wider"),
        ):
            with pytest.raises(AuthorizationException):
                forbidden()
        as_key = {"Authorization": "ApiKey " + narrow["encoded"]}
        assert (
            http.post(
                "/controller/changePassword", data={"password": "taken over"}, headers=as_key
            ).status_code
            == 403
        )
        for descriptors in (limited("create_doc"), limited("write"), limited("read", names="logs-*")):
            with pytest.raises(BadRequestError):
                es.security.create_api_key(name="inexact", role_descriptors=descriptors)

        assert [key["name"] for key in es.security.get_api_key()["api_keys"]] == ["full", "narrow"]
        for outsider in (reading, es.options(basic_auth=new_user())):
            assert outsider.security.invalidate_api_key(ids=[full["id"]])["invalidated_api_keys"] == []
        assert es.security.invalidate_api_key(name="nar*")["invalidated_api_keys"] == [narrow["id"]]
        with pytest.raises(AuthenticationException):
            reading.info()
        assert writing.info()
        client.call("DELETE", f"/settings/rbac/users/local/{login[0]}")
        with pytest.raises(AuthenticationException):
            writing.info()


async def test_an_api_key_expires(users, store):
    keys = ApiKeys(users)
    made, secret = await keys.create(users.principal(USER), "brief", 60, None, {})
    assert keys.log_in(made.id, secret).may("manage")
    with pytest.raises(Unauthenticated):
        keys.log_in(made.id, secret + "x")
    store.clock.advance(61)
    with pytest.raises(Unauthenticated):
        keys.log_in(made.id, secret)


per_bucket = st.builds(Role, st.sampled_from(["data_reader", "data_writer"]), st.sampled_from("ab*"))


@given(st.lists(per_bucket | st.sampled_from([ADMIN, Role("external_stats_reader")])), st.lists(per_bucket))
def test_a_limited_key_may_do_what_both_its_user_and_its_limits_may(held, limits):
    user, limit, key = (
        Principal("", tuple(roles)) for roles in (held, limits, shared_rights(held, tuple(limits)))
    )
    for action in ("read", "write", "monitor", "manage"):
        for bucket in "abc*":
            assert key.may(action, bucket) == (user.may(action, bucket) and limit.may(action, bucket))


@pytest.mark.parametrize("name", [USER, "no such user"])
async def test_guesses_are_slowed_and_lock_nobody_out(users, monkeypatch, name):
    monkeypatch.setattr(throttle, "FIRST_DELAY_SECONDS", 600)
    monkeypatch.setattr(throttle, "LONGEST_DELAY_SECONDS", 600)
    await users.log_in(USER, PASSWORD, "192.0.2.1")
    # Sent all at once, with the right one last. The addresses are only labels here, and are in one /64.
    guesses = [*map(str, range(20)), PASSWORD]
    attempts = (users.log_in(name, guess, f"2001:db8::{n}") for n, guess in enumerate(guesses))
    outcomes = [type(outcome) for outcome in await asyncio.gather(*attempts, return_exceptions=True)]
    looked_at = throttle.FREE_FAILURES + 1
    assert outcomes == [Unauthenticated] * looked_at + [TooManyAttempts] * (len(guesses) - looked_at)
    assert await users.log_in(USER, PASSWORD, "192.0.2.1")


def test_failures_on_http_and_kv_count_together(server, new_user, http):
    name, password = new_user()
    with Wire(server.ports.kv) as wire:
        for _ in range(2):
            assert http.get("/pools", auth=(name, "wrong")).status_code == 401
            [challenge] = wire.exchange(packet(Op.AUTHENTICATE, b"SCRAM-SHA512", f"n,,n={name},r=x".encode()))
            proof = b"c=biws," + challenge.value.split(b",")[0] + b",p=AAAA"
            plain = packet(Op.AUTHENTICATE, b"PLAIN", f"\0{name}\0wrong".encode())
            assert wire.statuses(packet(Op.AUTHENTICATE_STEP, value=proof), plain) == [Status.AUTH_FAILED] * 2
    assert "Slowing down logins" in server.log.read_text()
    assert http.get("/pools", auth=(name, password)).status_code == 200


async def test_an_unknown_name_keeps_its_salt_across_restarts(users, store):
    again = await Users.open(store)
    assert users.salted_keys("ghost", "sha512") == again.salted_keys("ghost", "sha512")
    assert len(users.salted_keys("ghost", "sha1").salt) == len(users.salted_keys(USER, "sha1").salt)

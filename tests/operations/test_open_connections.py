"""A change to an account holds from the next request on a connection that has already logged in."""

from contextlib import ExitStack

import httpx
import pytest
from servers import ServerProcess

ACCOUNT, GROUP = "/settings/rbac/users/local/ann", "/settings/rbac/groups/writers"
DOCUMENT = "/pools/default/buckets/b/docs/k"


@pytest.fixture(params=["one node", "two nodes"])
def nodes(request, tmp_path):
    """The node that changes accounts, and the one that the user is connected to."""
    shared = ["--store", request.getfixturevalue("postgres_url")] if request.param == "two nodes" else []
    with ExitStack() as running:
        started = [
            running.enter_context(ServerProcess(tmp_path / name, *shared))
            for name in "ab"[: 1 + bool(shared)]
        ]
        yield started[0], started[-1]


def test_each_kind_of_change_holds_at_once(nodes):
    admin, connections = nodes[0].client, set()
    admin.ensure("b")
    admin.call("PUT", GROUP, data={"roles": "data_writer[b]"})
    admin.call("PUT", ACCOUNT, data={"password": "the first", "groups": "writers"})

    def write(login=("ann", "the first"), **headers):
        """Twice, so that the second meets whatever the first left behind."""
        replies = [http.post(DOCUMENT, json={}, auth=login, headers=headers) for _ in range(2)]
        connections.update(reply.extensions["network_stream"] for reply in replies)
        [status] = {reply.status_code for reply in replies}
        return status

    with httpx.Client(base_url=nodes[1].url, trust_env=False) as http:
        for login, headers, status in [
            (None, {}, 401),
            (("ann", "a wrong one"), {}, 401),
            (("ann", "the first"), {"Origin": "http://elsewhere.example"}, 403),
        ]:
            assert (write(), write(login, **headers)) == (200, status)
        for method, path, form, status in [
            ("PUT", GROUP, {"roles": "data_reader[b]"}, 403),
            ("PUT", GROUP, {"roles": "data_writer[b]"}, 200),
            ("DELETE", GROUP, None, 403),
            ("PUT", ACCOUNT, {"roles": "data_writer[b]"}, 200),
            ("PUT", ACCOUNT, {"roles": "data_reader[b]"}, 403),
            ("PATCH", ACCOUNT, {"password": "the second"}, 401),
            ("PUT", ACCOUNT, {"password": "the first", "roles": "admin"}, 200),
            ("DELETE", ACCOUNT, None, 401),
        ]:
            write()
            admin.call(method, path, data=form)
            assert write() == status, (method, path, form)
    assert len(connections) == 1

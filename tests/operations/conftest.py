import secrets

import httpx
import pytest


@pytest.fixture
def new_user(client):
    """Makes a user with the given roles, and gives its name and password."""

    def make(roles="", **more):
        name, password = "u" + secrets.token_hex(4), secrets.token_hex(8)
        form = {"password": password, "roles": roles, **more}
        client.call("PUT", f"/settings/rbac/users/local/{name}", data=form)
        return name, password

    return make


@pytest.fixture
def http(server):
    """A client of the management port that has no login of its own."""
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60, verify=False) as anonymous:
        yield anonymous

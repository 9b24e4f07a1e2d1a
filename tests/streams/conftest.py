import pytest

from tidemill.client import Client


@pytest.fixture
def user_with(server, client, bucket):
    """Makes a user with those roles, and gives a client for that user."""
    made = []

    def make(roles):
        name = f"{bucket}-{len(made)}"
        client.call(
            "PUT", f"/settings/rbac/users/local/{name}", data={"password": "password", "roles": roles}
        )
        made.append(Client(server.url, name, "password"))
        return made[-1]

    yield make
    for each in made:
        each.close()
        client.http.delete(f"/settings/rbac/users/local/{each.user}")

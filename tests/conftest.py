import secrets

import pytest
from hypothesis import HealthCheck, settings
from servers import ServerProcess

from tidemill.documents.database import Database
from tidemill.store import Clock
from tidemill.store.sqlite import SqliteStore

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests that can share it. Each keeps to names of its own."""
    with ServerProcess(tmp_path_factory.mktemp("server")) as running:
        yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()


@pytest.fixture
def own_server(tmp_path):
    """A server for a test that restarts it or changes its settings."""
    with ServerProcess(tmp_path) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def bucket(client):
    """The name of a new bucket on the shared server."""
    name = "b" + secrets.token_hex(5)
    client.ensure(name)
    yield name
    client.http.delete(f"/pools/default/buckets/{name}")


@pytest.fixture
async def store(tmp_path):
    opened = SqliteStore(tmp_path / "store", Clock())
    yield opened
    await opened.close()


@pytest.fixture
async def database(store):
    return await Database.open(store)

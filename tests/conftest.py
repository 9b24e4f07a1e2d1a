import secrets
import signal

import postgres
import pytest
from hypothesis import HealthCheck, settings
from servers import ServerProcess

from tidemill.documents.database import Database
from tidemill.store.opening import open_store

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# A run in the background ignores Ctrl-C, and so would the commands that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
def postgres_url():
    """The URL of a new, empty database."""
    if not postgres.programs():
        pytest.skip(postgres.MISSING)
    return postgres.shared().new_database()


@pytest.fixture
def store_url(request):
    return request.getfixturevalue("postgres_url") if postgres.EVERYWHERE else None


@pytest.fixture
async def store(tmp_path, store_url):
    opened = await open_store(tmp_path / "store", store_url)
    yield opened
    await opened.close()


@pytest.fixture
async def database(store):
    return await Database.open(store)

import secrets

import httpx
import pytest
from elasticsearch import ApiError, Elasticsearch
from servers import PASSWORD, USER


@pytest.fixture(scope="session")
def connect():
    def client(server, login=(USER, PASSWORD)):
        url = f"http://127.0.0.1:{server.ports.elastic}"
        return Elasticsearch(url, basic_auth=login, request_timeout=120, max_retries=0)

    return client


@pytest.fixture(scope="session")
def es(server, connect):
    with connect(server) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    """For what the official client will not send."""
    with httpx.Client(base_url=f"http://127.0.0.1:{server.ports.elastic}", auth=(USER, PASSWORD)) as client:
        yield client


@pytest.fixture
def name():
    """A fresh name for an index, a pipeline and a policy."""
    return "e" + secrets.token_hex(5)


@pytest.fixture(scope="session")
def refusal():
    """Calls a client method that must fail, and gives the status and the error's type."""

    def call(method, **arguments):
        with pytest.raises(ApiError) as raised:
            method(**arguments)
        return raised.value.status_code, raised.value.body["error"]["type"]

    return call

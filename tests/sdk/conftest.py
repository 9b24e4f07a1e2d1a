import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from servers import PASSWORD, USER


@pytest.fixture(scope="package")
def connect(server):
    clusters = []

    def connect(authenticator=None, port=server.ports.kv):
        options = ClusterOptions(authenticator or PasswordAuthenticator(USER, PASSWORD))
        clusters.append(Cluster(f"couchbase://127.0.0.1:{port}", options))
        return clusters[-1]

    yield connect
    for cluster in clusters:
        cluster.close()


@pytest.fixture(scope="package")
def cluster(connect):
    return connect()


@pytest.fixture
def collection(cluster, bucket):
    """A named collection, `shop.orders`, in a new bucket."""
    opened = cluster.bucket(bucket)
    opened.collections().create_scope("shop")
    opened.collections().create_collection("shop", "orders")
    return opened.scope("shop").collection("orders")

"""The examples of the page on transactions."""

import subprocess
import sys
from pathlib import Path

from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from docs.manual import example
from servers import PASSWORD, USER


def test_each_example_moves_thirty(server, client):
    for name in ("accounts", "transfers"):
        client.ensure(f"bank.retail.{name}")
    for name in ("ann", "bob"):
        client.put("bank.retail.accounts", name, {"balance": 100})
    path = f"{Path(sys.executable).parent}:{server.env['PATH']}"
    subprocess.run(
        ["bash", "-ec", example("transactions", "<<'END'")], env=server.env | {"PATH": path}, check=True
    )

    exec(example("transactions", "db.transaction"), names := {"db": client})
    assert names["left"] == 40

    cluster = Cluster(
        f"couchbase://127.0.0.1:{server.ports.kv}", ClusterOptions(PasswordAuthenticator(USER, PASSWORD))
    )
    accounts = cluster.bucket("bank").scope("retail").collection("accounts")
    exec(example("transactions", "attempt.replace"), {"cluster": cluster, "accounts": accounts})
    cluster.close()
    assert [client.get("bank.retail.accounts", name)["balance"] for name in ("ann", "bob")] == [10, 190]

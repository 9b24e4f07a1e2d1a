"""The Python client."""

import subprocess
import sys

import pytest

import tidemill


def test_it_finds_a_local_server_and_loads_nothing_of_it(server, bucket):
    program = f"""if True:
        import sys, tidemill
        with tidemill.connect() as db:
            db.put("{bucket}", "k", {{"n": 1}})
            print(db.query("SELECT RAW n + $more FROM {bucket}", more=1), db.query("SELECT RAW $1", 5))
        print([name for name in ("aiohttp", "apsw", "psycopg", "tidemill.store") if name in sys.modules])
    """
    variables = {name: value for name, value in server.env.items() if name != "TIDEMILL_PASSWORD"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.stdout == "[2] [5]\n[]\n", done.stderr


def test_every_refusal_is_a_client_error(server):
    with tidemill.connect(server.url, password=server.client.password) as db:
        with pytest.raises(tidemill.ClientError, match="not a keyspace"):
            db.get("a.b", "k")
        with pytest.raises(tidemill.ClientError, match="Keyspace not found"):
            db.query("SELECT * FROM nowhere")

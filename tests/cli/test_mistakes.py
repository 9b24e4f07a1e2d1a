"""A mistaken command says what to change, and does nothing."""

import subprocess
import sys

import pytest
from servers import ServerProcess


def said(done):
    """Standard error, without the box that wraps a usage error."""
    return " ".join(done.stderr.replace("│", " ").split())


def run_without(variables, server, *arguments):
    env = {name: value for name, value in server.env.items() if name not in variables}
    command = [sys.executable, "-m", "tidemill", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--url localhost:8091 nodes", "not an address such as http://"),
        ("--url http://localhost:x nodes", "not an address such as http://"),
        ("export any absent/out.json", "no folder absent"),
        ("backup absent/out.backup", "no folder absent"),
        ("import - any --rejects absent/rows", "no folder absent"),
        ("check absent", "Error: absent: No such file"),
    ],
)
def test_addresses_and_paths(server, tmp_path, arguments, advice):
    done = server.run(*arguments.split(), cwd=tmp_path, input="")
    assert done.returncode and advice in said(done)


def test_an_expiry_that_has_passed_keeps_the_document(server, bucket):
    server.client.put(bucket, "k", 1)
    assert "Unix time" in said(server.run("put", bucket, "k", "2", "--expiry", 31 * 86_400))
    assert server.client.get(bucket, "k") == 1
    assert server.run("put", bucket, "k", "3", "--expiry", 30 * 86_400).returncode == 0
    assert server.client.get(bucket, "k") == 3


def test_a_missing_login_names_what_is_missing(server):
    unset = ["TIDEMILL_PASSWORD"]
    assert "password of ann" in said(run_without(unset, server, "--user", "ann", "nodes"))
    elsewhere = run_without(unset, server, "--port-offset", str(server.offset + 1), "nodes")
    assert f"--port-offset {server.offset}" in said(elsewhere)


def test_serve_obeys_an_offset_before_its_name(tmp_path):
    server = ServerProcess(tmp_path)
    env = server.env | {"TIDEMILL_PORT_OFFSET": str(server.offset + 10)}
    command = [sys.executable, "-m", "tidemill", "--port-offset", str(server.offset), "serve"]
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert server.url in process.stdout.readline()
        finally:
            process.terminate()

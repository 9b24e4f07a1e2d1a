"""Transfers through the Node.js SDK, which `npm install --prefix tests/transactions/node` installs."""

import subprocess
from pathlib import Path

import pytest
from servers import PASSWORD, USER

FOLDER = Path(__file__).with_name("node")

pytestmark = pytest.mark.skipif(
    not (FOLDER / "node_modules").exists(), reason="The Node.js SDK is not installed"
)


def test_clients_that_are_killed_midway_lose_no_money_and_hold_up_nobody(server, project):
    def start(name, count, stop_at=""):
        login = [f"couchbase://127.0.0.1:{server.ports.kv}", USER, PASSWORD, project.bucket]
        command = ["node", FOLDER / "transfers.js", *login, name, str(count), str(stop_at)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    project.load("src", {f"k{n}": {"n": 0} for n in range(3)})
    with start("staged", 10, stop_at=2) as staged, start("busy", 10_000) as busy:
        lines = [staged.stdout.readline().strip() for _ in range(3)]
        staged.kill()
        acknowledged = [busy.stdout.readline().strip() for _ in range(10)]
        with start("one", 20) as one, start("two", 20) as two:
            acknowledged.append(one.stdout.readline().strip())
            busy.kill()
            acknowledged += one.stdout.read().split() + two.stdout.read().split() + busy.stdout.read().split()
    assert (lines, one.returncode, two.returncode) == (["staged-0", "staged-1", "midway"], 0, 0)

    ledger = dict(project.query("SELECT RAW [META().id, aux] FROM aux"))
    assert set(ledger) >= {*acknowledged, "staged-1", "one-19", "two-19"} and "staged-2" not in ledger
    expected = {f"k{n}": 0 for n in range(3)}
    for transfer in ledger.values():
        expected[transfer["from"]] -= transfer["amount"]
        expected[transfer["to"]] += transfer["amount"]
    assert dict(project.query("SELECT RAW [META().id, n] FROM src")) == expected

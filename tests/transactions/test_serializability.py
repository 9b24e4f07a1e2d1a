"""Whatever writes, and whenever the server dies, the history has a serial order."""

import pytest
from transactions.histories import run
from transactions.serial_order import NotSerializable, Operation, serial_order

START = {"a": ("start", "red"), "b": ("start", "blue")}


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_random_history_with_kills_has_a_serial_order(tmp_path, request, store):
    url = request.getfixturevalue("postgres_url") if store == "postgresql" else None
    counts = run(tmp_path, seed=1, kills=2, store_url=url)
    assert set(counts) == {"sql", "sdk", "job", "plain"}


def history(**events):
    return [Operation(name, its_events) for name, its_events in events.items()]


def test_the_checker_finds_an_order_that_is_not_that_of_the_commits():
    operations = history(
        plain=[["read", "a", "start"], ["write", "a", "green"]],
        late=[["scan", "green", {"a": "plain"}], ["read", "b", "scanner"], ["delete", "b"]],
        scanner=[
            ["scan", "green", {}],
            ["write", "b", "red"],
            ["scan", "red", {"a": "start", "b": "scanner"}],
        ],
    )
    assert serial_order(START, operations, {"a": ("plain", "green")}) == ["scanner", "plain", "late"]


ANOMALIES = {
    "a write from a scan overwrites an acknowledged one": (
        history(
            plain=[["read", "a", "start"], ["write", "a", "red"]],
            handler=[["scan", "red", {"a": "start"}], ["write", "a", "red"]],
        ),
        {"a": ("handler", "red")},
    ),
    "two insert because neither finds the other": (
        history(
            handler=[["scan", "one", {}], ["write", "x", "one"]],
            timer=[["scan", "one", {}], ["write", "y", "one"]],
        ),
        {"x": ("handler", "one"), "y": ("timer", "one")},
    ),
    "each writes what the other only read": (
        history(
            one=[["read", "a", "start"], ["write", "b", "blue"]],
            other=[["read", "b", "start"], ["write", "a", "red"]],
        ),
        {"a": ("other", "red"), "b": ("one", "blue")},
    ),
    "a reader sees half of a transaction": (
        history(
            both=[["write", "a", "red"], ["write", "b", "blue"]],
            reader=[["read", "a", "both"], ["read", "b", "start"]],
        ),
        {"a": ("both", "red"), "b": ("both", "blue")},
    ),
    "a write that was rolled back is seen": (history(reader=[["read", "a", "rolled back"]]), {}),
    "a write is lost": (history(writer=[["write", "a", "red"]]), {}),
}


@pytest.mark.parametrize("anomaly", ANOMALIES)
def test_the_checker_rejects(anomaly):
    operations, changed = ANOMALIES[anomaly]
    with pytest.raises(NotSerializable):
        serial_order(START, operations, START | changed)

"""Transactions on nodes that share a PostgreSQL store."""

import pytest
from handlers import Project
from servers import ServerProcess
from transactions.sessions import Session
from transactions.steps import begin, commit, connected, one_by_one, stage

from tidemill.api.kv.codes import Status


@pytest.fixture
def nodes(tmp_path, postgres_url):
    with (
        ServerProcess(tmp_path / "one", "--store", postgres_url) as one,
        ServerProcess(tmp_path / "other", "--store", postgres_url) as other,
    ):
        yield one, other


def test_a_transaction_stays_on_its_node_and_its_outcome_is_known_on_all(nodes):
    one, other = nodes
    here, there = Project(one.client, "b"), Project(other.client, "b")
    sessions = [Session(here).begin(), Session(there).begin()]
    [error] = Session(there).reply("SELECT 1", txid=sessions[0].fields["txid"])["errors"]
    assert error["code"] == 17004 and "another node" in error["msg"]
    for session in sessions:
        assert session("SELECT RAW COUNT(*) FROM src WHERE taken") == [0]
        session("INSERT INTO src VALUES (UUID(), {'taken': true})")
    assert [session.code("COMMIT") for session in sessions] == [None, 17007]

    staging = begin(), stage(b"new", "insert"), stage(b"old", "remove")
    one.client.put("b", "old", 0)
    with connected(one, "b", "moved") as first, connected(other, "b", "moved") as second:
        assert one_by_one(first, *staging) == [0] * 3
        # Once the other node has said that it is aborted, a commit that was still under way must fail.
        assert [*second.statuses(commit("b")), *first.statuses(commit("b"))] == [Status.SPEC_FAILED] * 2
    assert one.client.get("b", "new") is None
    with connected(one, "b", "unanswered") as first, connected(other, "b", "unanswered") as second:
        assert [*one_by_one(first, *staging, commit("b")), *second.statuses(commit("b"))] == [0] * 5
    assert other.client.get("b", "new") == {"n": 1}

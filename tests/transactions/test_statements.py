"""SQL++ transactions over the query service."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from handlers import Project
from servers import ServerProcess, eventually
from transactions.sessions import RECORDING, Session

from tidemill.client import Client, ClientError
from tidemill.documents.open_transactions import MAX_OPEN_FOR_ONE_USER


def everything(run):
    return dict(run("SELECT RAW [META().id, src] FROM src"))


def metric(client, name):
    lines = client.call("GET", "/metrics").splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"tidemill_{name} "))


def test_writes_are_seen_only_by_their_transaction_until_it_commits(project, client):
    client.ensure(other := project.bucket + "x")
    project.load("src", {"a": {"n": 1}, "b": {"n": 2}})
    project.query("CREATE INDEX by_n ON src(n)")
    project.deploy(RECORDING, dcp_stream_boundary="from_now")
    session = Session(project).begin()
    session("UPDATE src SET n = n + 10 WHERE n = 1")
    assert session("UPDATE src SET n = n + 10 WHERE n > 10 RETURNING RAW n") == [21]
    session("DELETE FROM src USE KEYS 'b'")
    session("INSERT INTO src VALUES ('c', {'n': 3}), ('passing', {'n': 4})")
    session("DELETE FROM src WHERE n = 4")
    session(f"INSERT INTO default:{other} VALUES ('total', (SELECT RAW SUM(n) FROM src)[0])")
    assert session("SELECT RAW n FROM src WHERE n > 0 ORDER BY n") == [3, 21]
    assert session("SELECT RAW COUNT(*) FROM src") == [2]
    project.settle()
    assert everything(project.query) == {"a": {"n": 1}, "b": {"n": 2}}
    assert (project.get("dst/seen"), client.get(other, "total")) == (None, None)

    session("COMMIT")
    assert everything(project.query) == {"a": {"n": 21}, "c": {"n": 3}}
    assert client.get(other, "total") == 24
    project.settle()
    assert sorted(project.get("dst/seen")) == [["a", {"n": 21}], ["b", None], ["c", {"n": 3}]]
    assert session.code("SELECT 1") == 17004


def test_a_rollback_stores_nothing(project):
    session = Session(project).begin()
    session("INSERT INTO src VALUES ('a', 1)")
    session("ROLLBACK TRANSACTION")
    assert session.code("COMMIT") == 17004 and everything(project.query) == {}


def test_savepoints(project):
    session = Session(project).begin()
    session("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    for name in "abc":
        session(f"INSERT INTO src VALUES ('{name}', 1)")
        session(f"/* a comment */ savepoint {name}")
    session("ROLLBACK WORK TO SAVEPOINT b")
    assert session.code("ROLLBACK TO SAVEPOINT c") == 17009
    session("UPSERT INTO src VALUES ('a', 2)")
    assert everything(session) == {"a": 2, "b": 1}
    session("ROLLBACK TO SAVEPOINT b")
    session("COMMIT WORK")
    assert everything(project.query) == {"a": 1, "b": 1}


def test_a_statement_that_fails_leaves_nothing_and_the_transaction_goes_on(project):
    project.put("src/taken", 0)
    session = Session(project).begin()
    session("INSERT INTO src VALUES ('first', 1)")
    reply = session.reply("INSERT INTO src VALUES ('second', 2), ('taken', 3) RETURNING *")
    assert (reply["errors"][0]["code"], reply["results"]) == (17012, [])
    assert "mutationCount" not in reply["metrics"]
    late = "CASE WHEN n < 9000 THEN n ELSE ABORT('late') END"
    assert session.code(
        f"INSERT INTO src (KEY TO_STRING(n), VALUE {late}) SELECT RAW n FROM ARRAY_RANGE(0, 9001) n"
    )
    session("COMMIT")
    assert everything(project.query) == {"first": 1, "taken": 0}


@pytest.mark.parametrize(
    ("read", "meanwhile", "conflicts"),
    [
        ("SELECT n FROM src USE KEYS 'a'", "UPDATE src USE KEYS 'a' SET n = 5", True),
        ("SELECT n FROM src USE KEYS 'a'", "UPDATE src USE KEYS 'b' SET n = 5", False),
        ("SELECT n FROM src USE KEYS 'new'", "INSERT INTO src VALUES ('new', {})", True),
        ("UPDATE src USE KEYS 'a' SET n = n + 1", "DELETE FROM src USE KEYS 'a'", True),
        ("INSERT INTO src VALUES ('new', {})", "INSERT INTO src VALUES ('new', {})", True),
        ("SELECT COUNT(*) FROM src WHERE n = 7", "INSERT INTO src VALUES ('new', {'n': 7})", True),
        ("SELECT COUNT(*) FROM src WHERE n = 7", "INSERT INTO src VALUES ('new', {'n': 8})", False),
        ("SELECT n FROM src WHERE n = 1", "UPDATE src USE KEYS 'a' SET n = 8", True),
        ("SELECT COUNT(*) FROM src", "DELETE FROM src USE KEYS 'b'", True),
        ("DELETE FROM src WHERE n = 7", "UPDATE src USE KEYS 'b' SET n = 7", True),
    ],
)
def test_a_commit_fails_if_and_only_if_what_it_read_has_changed(project, read, meanwhile, conflicts):
    project.load("src", {"a": {"n": 1}, "b": {"n": 2}})
    session = Session(project).begin()
    session(read)
    session("INSERT INTO dst VALUES ('done', true)")
    project.query(meanwhile)
    errors = session.reply("COMMIT").get("errors", [])
    assert [(it["code"], it["cause"]["retry"]) for it in errors] == ([(17007, True)] if conflicts else [])
    assert project.get("dst/done") is (None if conflicts else True)


def test_what_was_read_after_a_savepoint_or_by_a_reader_is_checked_too(project):
    project.put("src/a", 1)
    undone, reader = Session(project).begin(), Session(project).begin()
    undone("SAVEPOINT here")
    for session in (undone, reader):
        session("SELECT * FROM src USE KEYS 'a'")
    undone("ROLLBACK TO SAVEPOINT here")
    project.put("src/a", 2)
    assert [undone.code("COMMIT"), reader.code("COMMIT")] == [17007, 17007]


def test_a_statement_that_outgrows_the_event_loop_writes_once(project):
    project.load("src", {"small": {"n": 0}, "large": {"n": 0, "padding": "x" * 2_000_000}})
    session = Session(project).begin()
    small = [f"k{n}" for n in range(16)]
    project.load("src", {key: {"n": 0} for key in small})
    for keys in [["small"]] * 3 + [[*small, "large"]]:
        session("UPDATE src USE KEYS $1 SET n = n + 1", args=[keys])
    assert session("SELECT RAW n FROM src USE KEYS ['small', 'k0', 'large']") == [3, 1, 1]


def test_pipelines_run_once_at_the_statement(project, client):
    processors = [
        {"fail": {"if": "ctx.n < 0", "message": "negative"}},
        {"script": {"source": "ctx.n *= 100"}},
    ]
    client.call("PUT", f"/_p/elastic/_ingest/pipeline/{project.name}", json={"processors": processors})
    client.call("PUT", f"/_p/elastic/{project.name}/_settings", json={"default_pipeline": project.name})
    session, target = Session(project).begin(), f"default:{project.bucket}"
    for key in "abc":
        assert session(f"INSERT INTO {target} VALUES ($1, {{'n': 5}}) RETURNING RAW n", args=[key]) == [500]
    assert "negative" in session.reply(f"UPDATE {target} SET n = -1")["errors"][0]["msg"]
    session("COMMIT")
    assert client.get(project.bucket, "c") == {"n": 500}


def test_an_implicit_transaction_is_whole_and_is_run_again_after_a_conflict(project):
    project.put("src/taken", 0)
    session = Session(project)
    assert session.code("INSERT INTO src VALUES ('a', 1), ('taken', 2)", tximplicit=True) == 17012
    assert everything(lambda statement: session(statement, tximplicit=True)) == {"taken": 0}

    numbering = "INSERT INTO dst VALUES (UUID(), (SELECT RAW COUNT(*) FROM dst d)[0]) RETURNING RAW dst"
    with ThreadPoolExecutor(8) as threads:
        numbers = list(threads.map(lambda _: session(numbering, tximplicit=True), range(24)))
    assert sorted(numbers) == [[n] for n in range(24)]


def test_an_abandoned_transaction_holds_nothing_and_times_out(project, client):
    before = metric(client, 'transactions_total{outcome="timed_out"}')
    session = Session(project).begin(txtimeout="500ms")
    session("INSERT INTO src VALUES ('a', 1), ('b', 1)")
    project.put("src/a", 2)
    eventually(lambda: metric(client, 'transactions_total{outcome="timed_out"}') > before)
    assert session.code("COMMIT") == 17010 and everything(project.query) == {"a": 2}


def test_a_statement_ends_with_its_transactions_time(project):
    endless = "SELECT COUNT(*) FROM ARRAY_RANGE(0, 30000) a, ARRAY_RANGE(0, 30000) b WHERE a + b < 0"
    assert Session(project).begin(txtimeout="200ms").code(endless) == 17010


@pytest.mark.parametrize(
    ("inside", "statement", "fields", "code"),
    [
        (False, "COMMIT", {}, 17002),
        (False, "SAVEPOINT a", {}, 17002),
        (False, "SELECT 1", {"txid": "nonesuch"}, 17004),
        (False, "SELECT 1", {"txid": 5}, 1070),
        (False, "BEGIN WORK", {"txtimeout": "soon"}, 1040),
        (False, "BEGIN WORK", {"txdata": {"id": 1}}, 1040),
        (False, "BEGIN WORK ISOLATION LEVEL CHAOS", {}, 3000),
        (True, "START TRANSACTION", {}, 17002),
        (True, "CREATE INDEX i ON src(n)", {}, 17002),
        (True, "SELECT 1", {"txstmtnum": 3}, 17005),
        (True, "DELETE FROM src", {"readonly": True}, 1000),
        (True, "EXECUTE __get", {"args": ["default:nonesuch", "k"]}, 12003),
        (True, "EXECUTE __insert", {"args": [1]}, 1040),
    ],
)
def test_mistakes(project, inside, statement, fields, code):
    session = Session(project)
    if inside:
        session.begin()("SELECT 1", txstmtnum=3)
    assert session.code(statement, **fields) == code
    if inside:
        session("COMMIT")


def test_a_transaction_is_its_users_alone_and_needs_its_rights_until_the_commit(project, server):
    def grant(roles):
        path = f"/settings/rbac/users/local/{project.name}"
        server.client.call("PUT", path, data={"password": "password", "roles": roles})

    grant(f"data_writer[{project.bucket}]")
    session = Session(project, Client(server.url, project.name, "password")).begin()
    session("INSERT INTO src VALUES ('a', 1)")
    assert Session(project).code("COMMIT", txid=session.fields["txid"]) == 17004
    grant(f"data_reader[{project.bucket}]")
    assert session.code("DELETE FROM src") == session.code("COMMIT") == 13014
    assert project.get("src/a") is None
    session.client.close()


def test_a_collection_that_is_dropped_fails_the_commit(project):
    session = Session(project).begin()
    session("INSERT INTO dst VALUES ('a', 1)")
    session("INSERT INTO src VALUES ('a', 1)")
    project.query("DROP COLLECTION src")
    [error] = session.reply("COMMIT")["errors"]
    assert (error["code"], error["cause"]["retry"], project.get("dst/a")) == (17007, False, None)


def test_limits(tmp_path):
    sizes = {"TIDEMILL_TRANSACTION_BYTES": str(1 << 20), "TIDEMILL_OPEN_TRANSACTIONS_BYTES": str(2 << 20)}
    with ServerProcess(tmp_path, env=sizes) as server:
        project = Project(server.client, "b")
        sessions = [Session(project).begin() for _ in range(3)]
        fill = "INSERT INTO src VALUES (UUID(), REPEAT('x', 800000))"
        assert [session.code(fill) for session in sessions] == [None, None, 17013]
        assert sessions[0].code(fill) == 17016
        assert [session.code("COMMIT") for session in sessions] == [None] * 3
        assert (project.count("src"), metric(server.client, "transactions_open_bytes")) == (2, 0)

        codes = [Session(project).code("BEGIN") for _ in range(MAX_OPEN_FOR_ONE_USER + 1)]
        assert codes == [None] * MAX_OPEN_FOR_ONE_USER + [17013]


def test_the_python_client_runs_a_transaction_again_after_a_conflict(project):
    project.load("src", {"a": {"n": 100}, "b": {"n": 0}})
    attempts = []

    def transfer(transaction):
        [balance] = transaction.query("SELECT RAW n FROM src USE KEYS $1", "a")
        attempts.append(balance)
        time.sleep(0.005)
        transaction.query("UPDATE src USE KEYS 'a' SET n = $left", left=balance - 5)
        transaction.query("UPDATE src USE KEYS 'b' SET n = n + 5")
        return balance

    def run(logic):
        return project.client.transaction(logic, scope=f"{project.bucket}.s", timeout=60)

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(run, [transfer] * 12)) == list(range(45, 105, 5))
    assert len(attempts) > 12
    with pytest.raises(ClientError, match="syntax error"):
        run(lambda transaction: (transfer(transaction), transaction.query("nonsense")))
    assert everything(project.query) == {"a": {"n": 40}, "b": {"n": 60}}


@pytest.mark.parametrize(
    ("ending", "status", "stored"),
    [("COMMIT", 0, {"a": 1}), ("ROLLBACK", 0, {}), ("SELECT FROM; COMMIT", 1, {}), ("", 1, {})],
)
def test_the_query_command(project, server, ending, status, stored):
    script = f"""BEGIN; INSERT INTO src VALUES ("a", 1); SAVEPOINT s; DELETE FROM src;
        ROLLBACK TO SAVEPOINT s; SELECT RAW COUNT(*) FROM src; {ending}"""
    done = server.run("query", "--scope", f"{project.bucket}.s", "--format", "jsonl", input=script)
    assert (done.returncode, json.loads(done.stdout)) == (status, 1), done.stderr
    assert everything(project.query) == stored
    assert ("rolled back" in done.stderr) == bool(status)

"""Databases that are not set up as usual.

Citus itself is not here: plain PostgreSQL runs the statements meant for it, with its functions stubbed.
"""

import asyncio
import secrets
import threading
from urllib.parse import urlsplit

import postgres
import psycopg
import pytest

from tidemill.store import JSON, Claims, Document, StoreError, Writes
from tidemill.store.opening import open_store
from tidemill.store.postgres import connections, schema
from tidemill.store.postgres import store as postgres_store

C = 8
STUBS = """
CREATE SCHEMA tidemill;
CREATE TABLE tidemill.distributed (name text);
CREATE FUNCTION tidemill.create_reference_table(text) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION tidemill.create_distributed_table(text, text, colocate_with text) RETURNS void
    LANGUAGE sql AS 'INSERT INTO tidemill.distributed VALUES ($1)';
"""


def put(transaction, *keys):
    versions = [Document(key, 0, 1, 0, 0, 0, JSON, 0, b"", '"é😀"'.encode()) for key in keys]
    return transaction.put_documents(C, Writes.of(versions))


async def round_trip(folder, url):
    store = await open_store(folder, url)
    try:
        await store.transact(Claims(), lambda t: (t.create_collection(C), put(t, "é")))
        assert (await store.nodes())[0].this_node
        return (await store.read(lambda reader: reader.get(C, ["é"])))["é"].body.decode()
    finally:
        await store.close()


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_a_database_in_another_encoding(tmp_path, postgres_url, encoding):
    name = "d" + secrets.token_hex(6)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    assert await round_trip(tmp_path, postgres.shared().url_of(name)) == '"é😀"'


async def test_a_role_that_owns_only_the_schema(tmp_path, postgres_url):
    role, address = "r" + secrets.token_hex(6), urlsplit(postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            f"CREATE ROLE {role} LOGIN PASSWORD 'p'; CREATE SCHEMA tidemill AUTHORIZATION {role}"
        )
    assert (
        await round_trip(tmp_path, f"postgresql://{role}:p@127.0.0.1:{address.port}{address.path}") == '"é😀"'
    )


@pytest.fixture
def observer(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
async def citus(tmp_path, postgres_url, observer, monkeypatch):
    observer.execute(STUBS)
    for module in (connections, schema):
        monkeypatch.setattr(module, "has_citus", lambda _: True)
    store = await open_store(tmp_path, postgres_url, partitions=4)
    await store.transact(Claims(), lambda t: (t.create_collection(C), t.keep_history(C)))
    yield store
    await store.close()


async def test_on_citus_claims_are_locked_on_the_coordinator(citus, observer):
    def locks_held(transaction):
        put(transaction, "a", "b")  # the second was not claimed
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        return observer.execute(
            f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND {here}"
        ).fetchone()

    assert citus.partition_of("a") != citus.partition_of("b")
    assert await citus.transact(Claims({C: ["a"]}, names=["n"]), locks_held) == (2,)
    distributed = {name for (name,) in observer.execute("SELECT name FROM tidemill.distributed")}
    assert distributed == {"heads", "documents", "history", "entries"}


async def test_on_citus_reads_name_their_shards_and_carry_the_planner_settings(citus, monkeypatch):
    def execute(cursor, sql, *rest, real=psycopg.Cursor.execute, **options):
        sent.append(sql)
        return real(cursor, sql, *rest, **options)

    def read(reader):
        [page] = reader.versions(C, 0, [partition << 48 | seqs[-1]])
        assert page.documents == [reader.get(C, ["a"])["a"]]
        assert [page.revisions for page in reader.previous(C, partition, seqs)] == [[1, 2]]

    sent, partition = [], citus.partition_of("a")
    await citus.transact(Claims({C: ["a"]}), lambda t: put(t, "a"))
    seqs = await citus.transact(Claims({C: ["a"]}), lambda t: put(t, "a", "a"))
    monkeypatch.setattr(psycopg.Cursor, "execute", execute)
    await citus.read(read)
    assert [f"partition = ANY('{{{partition}}}'" in sql for sql in sent if "FROM documents" in sql] == [
        True
    ] * 2
    assert any("SET LOCAL enable_seqscan = off" in sql for sql in sent)


async def test_on_citus_a_backup_begins_between_commits(citus):
    started, may_commit = threading.Event(), threading.Event()

    def write(transaction):
        put(transaction, "a", "b")
        started.set()
        may_commit.wait(20)

    def back_up():
        with citus.backup_snapshot() as reader:
            return reader.count(C, 0)

    writing = asyncio.create_task(citus.transact(Claims({C: ["a", "b"]}), write))
    await asyncio.to_thread(started.wait, 20)
    asyncio.get_running_loop().call_later(0.3, may_commit.set)
    assert await asyncio.to_thread(back_up) == 2
    await writing


async def test_on_citus_a_backup_is_refused_if_a_worker_has_no_snapshot(citus, monkeypatch):
    monkeypatch.setattr(postgres_store, "_SNAPSHOT", "BEGIN READ ONLY")
    with pytest.raises(StoreError, match="would not be consistent"), citus.backup_snapshot():
        pass

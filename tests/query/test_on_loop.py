"""A statement that was quick last time starts on the event loop, and leaves it before it can take long."""

import random

import pytest

from tidemill import tuning
from tidemill.documents.mutations import Put
from tidemill.query import engine, execution
from tidemill.query.syntax.statements import Execute
from tidemill.store import Document, shortcut
from tidemill.values.json import dumps

ARRAY_DOUBLINGS = ", ".join(f"a{n + 1} = [a{n}, a{n}]" for n in range(16))
TEXT_DOUBLINGS = ", ".join(f"a{n + 1} = a{n} || a{n}" for n in range(16))


@pytest.fixture(autouse=True)
def no_hurry(store, monkeypatch):
    """The clock decides nothing here, as it cannot in the middle of a step."""
    if not store.is_local:
        pytest.skip("Only the embedded store is read on the event loop")
    for module in (engine, execution, shortcut):
        monkeypatch.setattr(module, "ON_LOOP_SECONDS", 1000)


async def run(sql, statement, *arguments, **options):
    """Whether it began on the event loop, and all its rows."""
    with sql.engine.start(sql.request(statement, *arguments, **options)) as cursor:
        first = cursor.first_on_loop(list, len(statement) + len(dumps(arguments)))
        rows = first or []
        while not cursor.done:
            rows += await cursor.next()
    return first is not None, rows


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM t USE KEYS 'k' || $2",
        "SELECT META().id, b FROM t WHERE a = $1 ORDER BY META().id",
        "SELECT a FROM t WHERE a <= $1 ORDER BY a DESC LIMIT 3",
        "SELECT b, COUNT(*) AS n, SUM(a) AS s FROM t WHERE a < $1 GROUP BY b ORDER BY b",
        "SELECT r.a FROM t l USE KEYS 'k' || $2 JOIN t r ON META(r).id = l.next",
        "SELECT RAW META().id FROM t WHERE ANY v IN tags SATISFIES v = $2 END",
        "SELECT RAW COUNT(*) FROM t",
    ],
)
async def test_the_loop_gives_what_a_thread_gives(sql, statement):
    chance = random.Random(1)

    def document():
        a, b, c = (chance.randrange(12) for _ in range(3))
        return {"a": a, "b": chance.choice([None, "x", 1]), "next": f"k{b}", "tags": [str(c), c]}

    await sql.load("t", [document() for _ in range(30)])
    await sql("CREATE INDEX by_a ON t(a)")
    for _ in range(10):
        await sql.load("t", {f"k{chance.randrange(30)}": document()})
        arguments = (n := chance.randrange(12)), str(n)
        expected = await sql(statement, *arguments)
        assert await run(sql, statement, *arguments) == (True, expected)


async def test_a_result_begun_on_the_loop_is_finished_on_a_thread(sql, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK_ROWS", 2)
    await sql.load("t", [0])
    statement = "SELECT RAW d FROM t d LIMIT 100000"
    await sql(statement)
    await sql.load("t", documents := [*range(100), "x" * 1_000_000])
    assert await run(sql, statement) == (True, documents)


@pytest.mark.parametrize(
    ("statement", "elements"),
    [
        ("SELECT RAW -1 WITHIN d FROM t d USE KEYS $1", 100_000),
        ("SELECT RAW -1 IN r.a FROM [$1] k JOIN t r ON META(r).id = k", 100_000),
        ("SELECT RAW ANY x IN a SATISFIES -x - 1 IN a END FROM t USE KEYS $1", 1000),
    ],
)
@pytest.mark.parametrize("is_pending", [False, True])
async def test_a_large_document_needs_a_thread(sql, statement, elements, is_pending):
    large = {"a": [10**30] * elements}
    collection = await sql.load("t", {"small": {"a": [1]}} | ({} if is_pending else {"large": large}))
    pending = {collection.id: {"large": Document("large", 0, 1, 1, 0, 0, 0, 0, b"", dumps(large))}}
    options = {"pending": pending} if is_pending else {}
    await sql(statement, "small")
    assert await run(sql, statement, "small", **options) == (True, [False])
    assert await run(sql, statement, "large", **options) == (False, [False])


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT RAW CASE WHEN $1 THEN a16 = a16 END FROM [1] a0 LET {ARRAY_DOUBLINGS}",
        f"SELECT RAW $1 AND a16 = '' FROM ['x'] a0 LET {TEXT_DOUBLINGS}",
        "SELECT RAW ARRAY $1 FOR x IN $1 END",
        "WITH RECURSIVE r AS (SELECT RAW 1 UNION SELECT RAW [[r, r]] FROM r WHERE $1) SELECT RAW 1",
        "SELECT RAW REPEAT('x', $1)",
        "UPSERT INTO t VALUES ('k', $1)",
    ],
)
async def test_what_can_make_much_of_little_or_writes_needs_a_thread(sql, statement):
    await sql.load("t", [0])
    expected = await sql(statement, False)
    assert await run(sql, statement, False) == (False, expected)


async def test_a_name_prepared_anew_as_a_write_writes_once(sql):
    await sql.load("t", [{"n": 0}])
    await sql("PREPARE p FROM SELECT RAW n FROM t")
    execute = sql.request(Execute("p", None))
    await sql.engine.rows(execute)
    with sql.engine.start(execute) as cursor:
        assert cursor.first_on_loop(list, 10) == [0]
    await sql("PREPARE FORCE p FROM UPDATE t SET n = n + 1 RETURNING RAW n")
    for expected in (1, 2):
        with sql.engine.start(execute) as cursor:
            assert cursor.first_on_loop(list, 10) is None
            assert await cursor.next() == [expected]


async def test_many_changes_that_an_index_has_yet_to_follow_need_a_thread(sql, database):
    collection = await sql.load("t", [{"a": 1}])
    await sql("CREATE INDEX by_a ON t(a)")
    await sql.engine.indexes.of(collection.uid)[0].follower.stop()
    statement = "SELECT RAW a FROM t WHERE a = 1"
    await sql(statement)
    assert await run(sql, statement) == (True, [1])
    await database.mutate(collection, [Put(f"n{n}", dumps({"a": "x" * 100})) for n in range(3000)])
    assert await run(sql, statement) == (False, [1])


async def test_duckdb_needs_a_thread(sql, monkeypatch):
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 3)
    await sql.load("t", [{"a": 1}])
    statement = "SELECT RAW SUM(a) FROM t"
    await sql(statement)
    assert await run(sql, statement) == (True, [1])
    await sql.load("t", [{"a": 1}] * 3)
    for _ in range(3):
        assert await run(sql, statement) == (False, [3])

import random
import tracemalloc

import pytest

from tidemill.query import run, sorting
from tidemill.query.syntax.expression_parser import MAX_DEPTH

ENDLESS = "SELECT COUNT(*) FROM ARRAY_RANGE(0, 100000) a, ARRAY_RANGE(0, 100000) b WHERE a + b < 0"


@pytest.mark.parametrize(
    "statement",
    [
        ENDLESS,
        f"SELECT EVALUATE('{ENDLESS}')",
        "WITH r AS (ARRAY_RANGE(0, 9999)) SELECT ANY a IN r SATISFIES ANY b IN r SATISFIES "
        "ANY c IN r SATISFIES c < 0 END END END",
        "SELECT ANY x IN r SATISFIES -x IN r END FROM [ARRAY_RANGE(1, 50000)] r",
        "SELECT ARRAY x FOR x IN r WHEN -x IN r END FROM [ARRAY_RANGE(1, 50000)] r",
        "SELECT SUM(n) OVER (ORDER BY n ROWS 50000 PRECEDING) FROM ARRAY_RANGE(0, 200000) n",
    ],
)
async def test_a_statement_stops_at_its_timeout(sql, statement):
    assert (await sql.error(statement, timeout_seconds=0.05)).code == 1080


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT ARRAY_AGG(n) FROM {} n GROUP BY n % 2",
        "SELECT ARRAY_AGG(n) FROM {} n",
        "SELECT RANK() OVER (ORDER BY n) FROM {} n",
        "SELECT (SELECT n FROM {} n)",
        "SELECT 1 FROM [1] m LEFT JOIN {} n ON TRUE",
    ],
)
async def test_what_outgrows_the_memory_quota_fails_clearly(sql, statement):
    error = await sql.error(statement.format("ARRAY_RANGE(0, 100000)"), memory_quota=1 << 20)
    assert (error.code, "memory quota" in error.message) == (5500, True)


async def test_what_streams_needs_little_memory(sql):
    rows = "FROM ARRAY_RANGE(0, 100000) n"
    assert await sql(f"SELECT RAW n {rows} ORDER BY n DESC LIMIT 1", memory_quota=1 << 20) == [99999]
    assert await sql(f"SELECT RAW COUNT(*) {rows} GROUP BY n % 2", memory_quota=1 << 20) == [50000, 50000]
    joined = "SELECT RAW COUNT(*) FROM [0, 1, 1] m JOIN ARRAY_RANGE(0, 100000) n ON n % 2 = m"
    assert await sql(joined, memory_quota=1 << 20) == [150000]


@pytest.mark.parametrize(
    ("opening", "closing", "levels"),
    [
        ("1 * ", "", 1),
        ("ABS(", ")", 1),
        ("CASE ", " WHEN 1 THEN 1 END", 1),
        ("FIRST ", " FOR v IN [1] END", 1),
        ("(SELECT RAW ", ")[0]", 2),
    ],
)
async def test_the_deepest_statement_allowed_runs(sql, opening, closing, levels):
    depth = (MAX_DEPTH - 4) // levels
    assert await sql.value(opening * depth + "$1" + closing * depth, 1) == 1


async def test_huge_rows_come_a_few_at_a_time(sql):
    with sql.engine.start(
        sql.request("SELECT REPEAT('x', 5000000 + n) FROM ARRAY_RANGE(0, 2000) n")
    ) as cursor:
        assert 0 < len(await cursor.next()) < 20


async def test_long_flat_statements_run_up_to_a_stated_limit(sql):
    assert await sql.value(" OR ".join(f"$1 = {n}" for n in range(500)), 499) is True
    assert await sql.value(f"$1 IN {list(range(100_000))}", 99_999) is True
    assert "10,000 parts" in (await sql.error(f"SELECT [{'$1, ' * 20_000} 1]", 1)).message


async def test_endless_recursion_is_an_error(sql):
    error = await sql.error("WITH RECURSIVE r AS (SELECT RAW 0 UNION SELECT RAW r + 1 FROM r) SELECT 1")
    assert "10,000 levels" in error.message


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT ARRAY_LENGTH(ARRAY_AGG(n) OVER (ORDER BY n)) FROM ARRAY_RANGE(0, 2000) n",
        "SELECT n FROM ARRAY_RANGE(0, 2000) n ORDER BY REPEAT('x', 10000 + n)",
        "SELECT COUNT(*) FROM ARRAY_RANGE(0, 2000) n GROUP BY REPEAT('x', 1000000 + n)",
        "SELECT ARRAY_LENGTH(ARRAY ARRAY_RANGE(0, n) FOR n IN ARRAY_RANGE(0, 2000) END)",
    ],
)
async def test_large_values_made_from_small_rows_count_towards_the_quota(sql, statement):
    assert (await sql.error(statement, memory_quota=2 << 20)).code == 5500


async def test_statements_share_one_memory_limit(sql, monkeypatch):
    monkeypatch.setattr(run, "SHARED_MEMORY_BYTES", 30 << 20)
    large = "SELECT RAW n FROM ARRAY_RANGE(0, 20000) n ORDER BY REPEAT('x', 1000), n"
    with sql.engine.start(sql.request(large)) as cursor:
        await cursor.next()
        assert "together" in (await sql.error(large)).message
        assert await sql("SELECT RAW n FROM [2, 1] n ORDER BY n") == [1, 2]
        while not cursor.done:
            await cursor.next()
    assert len(await sql(large)) == 20000


async def test_a_long_run_of_unions_is_not_deep(sql):
    terms = [f"SELECT RAW {n % 100}" for n in range(300)]
    assert await sql(" UNION ALL ".join(terms)) == list(range(100)) * 3
    assert await sql(" UNION ".join(terms) + " UNION ALL SELECT RAW 0") == [*range(100), 0]


@pytest.mark.parametrize("spread", [1, 3, 10_000])
async def test_a_sort_in_parts_equals_one_sort(sql, monkeypatch, spread):
    monkeypatch.setattr(sorting, "ITEMS_PER_SORT", 50)
    chance = random.Random(spread)
    rows = [[chance.randrange(spread), chance.choice([None, "a", "b"]), n] for n in range(2000)]
    expected = sorted(rows, key=lambda row: (-row[0], row[1] or ""))
    assert await sql("SELECT RAW r FROM $1 r ORDER BY r[0] DESC, r[1]", rows) == expected


@pytest.mark.parametrize("spread", [1, 3, 10_000])
@pytest.mark.parametrize("paging", ["", "LIMIT 15000 OFFSET 3000"])
async def test_a_sort_larger_than_its_memory_gives_the_same_order(sql, spread, paging):
    chance = random.Random(spread)
    kinds = [{}, {"b": None}, {"b": "a"}, {"b": 1.5}, {"b": [{}]}]
    rows = [{"a": chance.randrange(spread), "n": n} | chance.choice(kinds) for n in range(20_000)]
    for order in ("r.a DESC, r.b NULLS LAST", "r.b, r.n DESC", "r.a", "r.n"):
        statement = f"SELECT RAW r FROM $1 r ORDER BY {order} {paging}"
        assert await sql(statement, rows, memory_quota=3 << 20) == await sql(statement, rows)


async def test_a_sort_with_no_room_on_disk_says_so(sql, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    statement = (
        "SELECT RAW LENGTH(c) FROM ARRAY_RANGE(0, $1) n LET c = REPEAT('x', 500 + n % 2) ORDER BY n % 2"
    )
    assert await sql(statement, 6000, memory_quota=24 << 20) == [500] * 3000 + [501] * 3000
    error = await sql.error(statement, 100_000, memory_quota=24 << 20)
    assert error.code == 5500
    assert "cannot use the disk" in error.message


async def test_text_that_would_be_too_long_is_refused_before_it_is_built(sql):
    text = "x" * (1 << 20)
    tracemalloc.start()
    try:
        assert (await sql.error(f"SELECT CONCAT({'$1, ' * 200} '')", text)).code == 5035
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def nested(template, levels):
    text = "[1]"
    for _ in range(levels):
        text = template.format(text)
    return text


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT RAW a50 FROM [1] a0 LET " + ", ".join(f"a{n + 1} = [a{n}, a{n}]" for n in range(50)),
        "WITH a0 AS (1), " + ", ".join(f"a{n + 1} AS ([a{n}, a{n}])" for n in range(50)) + " SELECT RAW a50",
        "SELECT RAW " + nested("ARRAY [v, v, v, v] FOR v IN {} END", 18),
        "SELECT RAW " + nested("(SELECT RAW [v, v, v, v, v, v, v, v] FROM {} v)", 12),
    ],
)
async def test_a_value_that_doubles_again_and_again_is_refused(sql, statement):
    assert (await sql.error(statement)).code == 5500


@pytest.mark.parametrize(
    "doubling",
    ["FIRST [v, v] FOR v IN [{}] END", "FIRST {} FOR v IN [[v, v]] END", "twice({})", "deep(v, 30)"],
)
async def test_a_value_that_doubles_within_one_expression_is_refused(sql, doubling):
    await sql("CREATE FUNCTION twice(v) { [v, v] }")
    await sql("CREATE FUNCTION deep(v, n) { 0 }")
    await sql(
        "CREATE OR REPLACE FUNCTION deep(v, n) { CASE WHEN n = 0 THEN v < v ELSE deep([v, v], n - 1) END }"
    )
    key = "v"
    for _ in range(50 if doubling == "twice({})" else 20):
        key = doubling.format(key)
    error = await sql.error(f"SELECT COUNT(*) FROM [1] v GROUP BY {key}", memory_quota=8 << 20)
    assert error.code == 5500


@pytest.mark.parametrize(
    ("statement", "first"),
    [
        ("SELECT RAW [v, d.name] FROM t d UNNEST d.items v ORDER BY v DESC", [999, "a"]),
        ("SELECT RAW [v, OBJECT_LENGTH(d)] FROM t d UNNEST d.items v ORDER BY v DESC", [999, 2]),
        ("SELECT RAW [MEDIAN(v) OVER (), d.items[1]] FROM t d UNNEST d.items v", [499.5, 1]),
        ("SELECT RAW [v, d.items[1]] FROM t d UNNEST d.items v JOIN [7] w ON w = v", [7, 1]),
        ("SELECT RAW [v, COUNT(d)] FROM t d UNNEST d.items v GROUP BY v ORDER BY v", [0, 5]),
    ],
)
async def test_the_rows_of_an_unnest_are_charged_for_their_parent_once(sql, statement, first):
    await sql.load("t", [{"name": "a", "items": list(range(1000))}] * 5)
    assert (await sql(statement, memory_quota=8 << 20))[0] == first


async def test_an_unnested_array_does_not_go_to_disk_with_each_element(sql):
    await sql.load("t", [{"items": [f"item {n}" for n in range(3000)]}] * 3)
    rows = await sql("SELECT RAW v FROM t UNNEST items v ORDER BY v", memory_quota=3 << 20)
    assert (len(rows), rows[0]) == (9000, "item 0")

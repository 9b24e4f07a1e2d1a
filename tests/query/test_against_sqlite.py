"""Where SQL++ and SQL agree, SQLite is an independent judge of joins, groups and windows."""

import itertools
import random
import sqlite3

import pytest

FRAMES = [
    f"{unit} BETWEEN {start} AND {end} {exclude}"
    for unit, (start, end), exclude in itertools.product(
        ["ROWS", "RANGE", "GROUPS"],
        [
            ("UNBOUNDED PRECEDING", "1 PRECEDING"),
            ("2 PRECEDING", "1 FOLLOWING"),
            ("CURRENT ROW", "UNBOUNDED FOLLOWING"),
            ("1 FOLLOWING", "3 FOLLOWING"),
        ],
        ["", "EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES"],
    )
]
JOINS = [
    "a.g = b.g",
    "a.g = b.g AND a.v < b.v AND b.v > 2",
    "a.g = b.g AND a.v = b.v",
    "b.v BETWEEN a.v AND a.v + 1",
    "a.g = b.g OR a.v = b.v",
    "b.v IN (a.v, a.g) AND a.id > 20",
]


@pytest.fixture
async def compare(sql):
    chance, judge = random.Random(4), sqlite3.connect(":memory:")
    for table in "ab":
        rows = [(n, chance.choice([None, 1, 2, 3]), chance.choice([None, *range(8)])) for n in range(40)]
        judge.execute(f"CREATE TABLE {table} (id, g, v)")
        judge.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
        await sql.load(table, [dict(zip(("id", "g", "v"), row, strict=True)) for row in rows])

    async def compare(columns, rest):
        named = ", ".join(f"{column} AS c{number}" for number, column in enumerate(columns))
        found = await sql(f"SELECT {named} {rest}")
        rows = [tuple(row.get(f"c{number}") for number in range(len(columns))) for row in found]
        assert rows == judge.execute(f"SELECT {named} {rest}").fetchall(), (columns, rest)

    yield compare
    judge.close()


async def test_window_frames(compare):
    for frame, order in itertools.product(FRAMES, ["v", "v DESC", "v NULLS LAST", "v DESC NULLS FIRST"]):
        over = f"OVER (PARTITION BY g ORDER BY {order}{', id' * frame.startswith('ROWS')} {frame})"
        await compare([f"SUM(id) {over}", f"COUNT(*) {over}", f"LAST_VALUE(v) {over}"], "FROM a ORDER BY id")


async def test_ranks_and_neighbours(compare):
    ranks = [f"{name}() OVER w" for name in ("RANK", "DENSE_RANK", "PERCENT_RANK", "CUME_DIST")]
    await compare(ranks, "FROM a WINDOW w AS (PARTITION BY g ORDER BY v) ORDER BY id")
    calls = ["ROW_NUMBER()", "NTILE(4)", "LAG(v)", "LEAD(v, 2, -1)", "NTH_VALUE(v, 3)", "FIRST_VALUE(id)"]
    await compare([f"{call} OVER (PARTITION BY g ORDER BY v, id)" for call in calls], "FROM a ORDER BY id")


async def test_groups(compare):
    aggregates = ["COUNT(v)", "COUNT(DISTINCT v)", "MIN(v)", "AVG(v)", "SUM(SUM(v)) OVER (ORDER BY g)"]
    await compare(["g", *aggregates], "FROM a GROUP BY g HAVING COUNT(*) > 1 ORDER BY g")


@pytest.mark.parametrize("indexed", [False, True])
async def test_joins(sql, compare, indexed):
    for table, key in itertools.product("ab", "gv") if indexed else ():
        await sql(f"CREATE INDEX {key} ON {table}({key})")
    for kind, on, where in itertools.product(["JOIN", "LEFT JOIN", "RIGHT JOIN"], JOINS, ["TRUE", "b.g = 2"]):
        await compare(["a.id", "b.id"], f"FROM a {kind} b ON {on} WHERE {where} ORDER BY a.id, b.id")
    await compare(["id"], "FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.v = a.v AND b.g > a.g) ORDER BY id")

"""However a group's values are gathered and cut up, its aggregates are what one accumulator gives."""

import math
import random

import pytest

from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.operators import base, group
from tidemill.values.collation import MISSING

KINDS = [
    [0, 1, -7, 2**62, 2**63, -(2**70), 10**400],
    [0.5, -0.0, 3.0, 1e308, math.inf, -math.inf, math.nan],
    ["", "a", "B", "\uffff", "\U00010000"],
    [True, False],
    [None],
    [MISSING, None, True, 1, 2.5, "a", [1], {}],
]


@pytest.mark.parametrize("name", [name for name, each in AGGREGATES.items() if each.built_in])
def test_built_in_functions_agree_with_accumulators(name):
    chance = random.Random(name)
    for _ in range(300):
        kind, distinct = chance.choice(KINDS), chance.random() < 0.2
        groups = [chance.choices(kind, k=chance.randrange(6)) for _ in range(2)]
        expected = [AGGREGATES[name].of(values, distinct) for values in groups]
        assert repr(AGGREGATES[name].of_each(groups, distinct)) == repr(expected), groups


@pytest.mark.parametrize("gathered_bytes", [0, 3000, 1 << 30])
@pytest.mark.parametrize("groups", [1, 5, 200])
async def test_groups_that_are_thinned_out_lose_nothing(sql, monkeypatch, gathered_bytes, groups):
    monkeypatch.setattr(group, "GATHERED_BYTES", gathered_bytes)
    monkeypatch.setattr(group, "GATHERED_BYTES_PER_GROUP", 0)
    monkeypatch.setattr(base, "PIECE_ROWS", 37)
    chance = random.Random(groups)
    rows = [
        [int(groups * chance.random() ** 4), chance.randrange(50), chance.choice([None, "a", "b", 1, [2]])]
        for _ in range(1500)
    ]
    calls = [
        ("sum", 1, False),
        ("count", 2, False),
        ("max", 2, False),
        ("median", 1, False),
        ("avg", 1, True),
    ]
    terms = ", ".join(f"{name}({'DISTINCT ' * distinct}r[{n}])" for name, n, distinct in calls)
    expected = [
        [key, *(AGGREGATES[name].of([r[n] for r in rows if r[0] == key], once) for name, n, once in calls)]
        for key in sorted({row[0] for row in rows})
    ]
    assert await sql(f"SELECT RAW [r[0], {terms}] FROM $1 r GROUP BY r[0] ORDER BY r[0]", rows) == expected


async def test_the_values_that_max_keeps_count_towards_the_quota(sql):
    statement = "SELECT RAW LENGTH(MAX(REPEAT('x', 50000 + n))) FROM ARRAY_RANGE(0, 2000) n GROUP BY n % $1"
    assert len(await sql(statement, 10, memory_quota=32 << 20)) == 10
    assert (await sql.error(statement, 2000, memory_quota=32 << 20)).code == 5500

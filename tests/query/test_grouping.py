"""However a group's values are gathered and cut up, its aggregates are what one accumulator gives."""

import math
import random

import pytest

from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.operators import base, group


def test_a_sum_of_doubles_does_not_depend_on_their_order_or_batches():
    chance = random.Random(0)
    numbers = [chance.uniform(-1, 1) * 10 ** chance.randrange(12) for _ in range(500)]
    for size in (1, 7, 500):
        chance.shuffle(numbers)
        total = AGGREGATES["sum"].start()
        for start in range(0, len(numbers), size):
            total.add(numbers[start : start + size])
        assert total.result() == math.fsum(numbers)
    assert AGGREGATES["sum"].of([1e308, 1e308, 10**400]) == math.inf
    assert math.isnan(AGGREGATES["sum"].of([math.inf, 1.0, -math.inf]))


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
    assert (await sql.error(statement, 2000, memory_quota=128 << 10)).code == 5500

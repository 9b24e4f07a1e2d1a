"""Hashing, key look-ups and indexes give what trying the condition on every pair gives."""

import random
import re

import pytest

from tidemill.query.operators import join

VALUES = [
    None,
    True,
    False,
    0,
    -0.0,
    1,
    1.0,
    1.5,
    2**53,
    2**53 + 1,
    float(2**53),
    10**30,
    "",
    "1",
    "k1",
    "k2",
]
VALUES += [[], [1], [1.0], [True], [None], ["k1", "k1", "k3"], {}, {"x": 1}, {"x": 1.0}, {"x": None}]
MATCHES = [
    "r.a = l.a",
    "r.a = l.b AND r.b = l.a",
    "r.a = l.a AND r.b > l.b",
    "r.a = l.a OR r.b = l.b",
    "[r.a, r.b] = [l.a, l.a]",
    "r.a = l.a AND l.b",
    "r.a IN l.b",
    "l.a IN r.b",
    "r.a BETWEEN l.a AND l.b",
    "META(r).id = l.a",
    "META(r).id IN l.a",
    "META(r).id = l.a OR META(r).id IN l.b",
    "r.a = 1 AND META(l).id = r.b",
    "SQRT(r.a - 1) = SQRT(l.a - 2)",
]
SHAPES = [
    "SELECT RAW [META(l).id, META(r).id] FROM t l JOIN t r ON @",
    "SELECT RAW [META(l).id, META(r).id] FROM t l LEFT JOIN t r ON @ WHERE r.b IS NOT VALUED",
    "SELECT RAW [META(l).id, META(r).id] FROM t l RIGHT JOIN t r ON @",
    "SELECT RAW [META(l).id, META(r).id] FROM t l, t r WHERE @",
    "SELECT RAW [META(l).id, ARRAY_SORT(ARRAY META(d).id FOR d IN r END)] FROM t l LEFT NEST t r ON @",
    "SELECT RAW [META(l).id, (SELECT RAW COUNT(*) FROM t r WHERE @)] FROM t l",
    "SELECT RAW META(l).id FROM t l WHERE NOT EXISTS (SELECT 1 FROM t r WHERE @)",
]


@pytest.mark.parametrize("indexes", [[], ["a, b", "b DESC", "DISTINCT b"]])
async def test_a_condition_gives_the_same_when_the_planner_cannot_see_into_it(sql, monkeypatch, indexes):
    monkeypatch.setattr(join, "BATCH_ROWS", 7)
    chance = random.Random(len(indexes))

    def document():
        return {name: chance.choice(VALUES) for name in "ab" if chance.random() < 0.9}

    await sql.load("t", [document() for _ in range(45)])
    for number, keys in enumerate(indexes):
        await sql(f"CREATE INDEX i{number} ON t({keys})")
    for match in MATCHES:
        await sql.load("t", {f"k{chance.randrange(50)}": document() for _ in range(3)})
        for shape in SHAPES:
            planned = await sql(shape.replace("@", f"({match})"))
            tried = await sql(shape.replace("@", f"CASE WHEN {match} THEN TRUE END"))
            assert sorted(map(repr, planned)) == sorted(map(repr, tried)), (shape, match)


async def test_like_gives_what_a_regular_expression_gives(sql):
    chance = random.Random(0)
    texts = ["".join(chance.choices("ab%\n", k=chance.randrange(5))) for _ in range(100)]
    pieces = {"a": "a", "b": "b", "%": ".*", "_": ".", "\\%": "%"}
    for _ in range(150):
        pattern = chance.choices([*pieces, "%", "%"], k=chance.randrange(5))
        matches = re.compile("".join(map(pieces.get, pattern)), re.DOTALL).fullmatch
        found = await sql("SELECT RAW s FROM $1 s WHERE s LIKE $2", texts, "".join(pattern))
        assert found == list(filter(matches, texts)), pattern

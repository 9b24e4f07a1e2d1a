"""A query that an index covers reads no bodies, and gives what a scan gives."""

import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import until

from tidemill.documents.mutations import Put, Remove
from tidemill.indexes import visibility
from tidemill.query.run import Run
from tidemill.values import scalars, sortable
from tidemill.values.collation import MISSING
from tidemill.values.json import dumps
from tidemill.values.scalars import decode_scalars

SCALARS = st.one_of(
    st.sampled_from([MISSING, None, True, False, "\0\x17", "\x01"]),
    st.integers(-(10**14), 10**14),
    st.floats(-1e14, 1e14),
    st.text(),
)
COVERED = [
    "SELECT RAW [n, o.x, s] FROM t WHERE n BETWEEN 10 AND 150 AND kind = 'a'",
    "SELECT META().id, s, kind FROM t WHERE n > 100 AND kind = 'a' AND o.x IS VALUED",
    "SELECT s, COUNT(*) AS c FROM t WHERE n >= 0 AND kind = 'a' GROUP BY s",
    "SELECT RAW n FROM t WHERE n < 90 AND kind = 'a' ORDER BY n DESC LIMIT 5",
]


KINDS = st.sampled_from([SCALARS, st.text("a\0\1\x17é😀"), st.integers(0, 2**53 - 1), st.floats(0, 1e14)])
ROWS = st.tuples(KINDS, KINDS).flatmap(lambda kinds: st.lists(st.tuples(*kinds), min_size=1))


@given(ROWS, st.tuples(st.booleans(), st.booleans()), st.sampled_from([1, scalars.FEWEST_KEYS_FOR_NUMPY]))
def test_scalars_are_told_from_their_keys(rows, descending, copies):
    keys = [sortable.composite(row, descending) + b"\0\x17rest" for row in rows] * copies
    assert list(zip(*decode_scalars(keys, descending), strict=True)) == rows * copies


@given(
    st.lists(st.integers(0, 2**54))
    | st.lists(st.sampled_from([0, -0.0, 1.5, 2**53 - 1, 2**53 + 1, 10**400, -1, float("nan")]), max_size=3)
    | st.lists(st.text("a\0\1\x17é😀"))
    | st.lists(st.text())
    | st.lists(SCALARS)
)
def test_a_column_gets_the_keys_of_its_values(values):
    with mock.patch.object(sortable, "FEWEST_NUMBERS_FOR_NUMPY", 1):
        assert sortable.encode_all(values) == list(map(sortable.encode, values))


@pytest.mark.parametrize("value", [[], {}, 2**53, -(2**53) - 1, 1e300])
@pytest.mark.parametrize("count", [1, scalars.FEWEST_KEYS_FOR_NUMPY])
def test_other_values_are_not_guessed(value, count):
    assert decode_scalars([sortable.encode(1)] * count + [sortable.encode(value)], (False,)) is None


@pytest.mark.parametrize("odd", [[], [[1], {"b": 1, "a": 2}, 2**53 + 1]])
async def test_covered_queries_under_random_writes(sql, monkeypatch, odd):
    monkeypatch.setattr(visibility, "FEWEST_LOOK_UPS", 0)
    chance, clock, bodies_read = random.Random(1), sql.database.clock, []
    collections = [await sql.load(name, {}) for name in ("t", "plain")]

    async def write(count):
        def mutation():
            key, luck = f"k{chance.randrange(400)}", chance.random()
            document = {"n": chance.randrange(200), "kind": chance.choice("aab"), "rest": "x"}
            document |= chance.choice([{}, {"s": chance.choice([None, "é", "", True, -2.5, *odd])}])
            document |= chance.choice([{}, {"o": 1}, {"o": {"x": luck}}])
            expiry = int(clock.now()) + 250 if luck > 0.9 else 0
            return Remove(key) if luck < 0.2 else Put(key, dumps(document), expiry=expiry)

        mutations = [mutation() for _ in range(count)]
        for collection in collections:
            await sql.database.mutate(collection, mutations)

    async def has_map():
        await sql(COVERED[0])
        return index._visibility._map is not None

    await write(600)
    await sql("CREATE INDEX narrow ON t(n) WHERE kind = 'a'")
    await sql("CREATE INDEX wide ON t(n, s DESC, o.x) WHERE kind = 'a'")
    [index] = [each for each in sql.engine.indexes.all() if each.name == "wide"]
    await until(has_map)
    admit = Run.admit
    monkeypatch.setattr(Run, "admit", lambda run, page: bodies_read.append(len(page)) or admit(run, page))
    for _ in range(8):
        await write(10)
        clock.advance(100)  # a large step, so that nothing expires between the two queries
        for statement in COVERED:
            assert '"covering":true' in await sql.plan(statement)
            expected = await sql(statement.replace("FROM t", "FROM plain"))
            bodies_read.clear()
            assert sorted(map(repr, await sql(statement))) == sorted(map(repr, expected))
            assert odd or sum(bodies_read) <= 20  # only changes that the index has yet to follow
    assert "covering" not in await sql.plan("SELECT n, rest FROM t WHERE n > 5 AND kind = 'a'")

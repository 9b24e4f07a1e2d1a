"""Random queries on random documents give the same with DuckDB and without, under writes and restarts.

TIDEMILL_TEST_SEEDS=100 tries more than the usual few.
"""

import logging
import math
import os
import random

import pytest

from tidemill import tuning
from tidemill.columns import shredding
from tidemill.documents.catalog import Keyspace
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.sweeper import Sweeper
from tidemill.query.errors import QueryError
from tidemill.store import BINARY
from tidemill.values.collation import sort_key
from tidemill.values.json import dumps

INTEGERS = [0, 1, 2, 3, -1, -7, 10, 250]
FLOATS = [0.5, -2.25, 1.0, 3.0, 0.1, 1e-9, 123456.789]
LARGE = [2**53, 2**53 + 1, float(2**53), 2**63 - 1, -(2**63), 2**63, 10**30, 10**30 + 1, 1e30, -(2**62)]
WORDS = ["", "a", "A", "ab", "b%", "k1", "k2", "k3", "1", "a\nb"]
UNICODE = ["é", "\0", "a\0", "\uffff", "😀", "İ"]
COMPOSITES = [[], [1], [1.0], [None], ["a", 2], [[1]], {}, {"x": 1}, {"x": None}, {"x": "a", "y": [2]}]
PALETTES = [
    INTEGERS,
    WORDS,
    FLOATS,
    [True, False],
    [*INTEGERS, None],
    INTEGERS + FLOATS,
    INTEGERS + LARGE,
    [*WORDS, *UNICODE, None],
    [*INTEGERS, *WORDS, True, None],
    [*INTEGERS, *FLOATS, *LARGE, *WORDS, *UNICODE, *COMPOSITES, True, False, None],
]
FIELDS = ["a", "b", "c", "o.x", "o.y", "absent", "list[0]", "list[-1]", "items[1].x"]
FORMS = [
    *(f"(@ {operator} @)" for operator in ["=", "!=", "<", ">=", "AND", "OR", "+", "-", "*", "/"]),
    *(f"(@ {operator} #)" for operator in ["=", "<", ">", "<=", "+", "*", "/", "%"]),
    *(f"(@ IS {what})" for what in ["NULL", "NOT NULL", "MISSING", "VALUED"]),
    *(f"{name}(@)" for name in ["FLOOR", "CEIL", "LOWER", "LENGTH", "IS_NUMBER", "IS_STRING", "TYPE", "ABS"]),
    *(
        "IDIV(@, #)",
        "(NOT @)",
        "(- @)",
        "(@ BETWEEN # AND @)",
        "(@ IN [#, #])",
        "(@ IN [])",
        "(@ IN [#, NULL])",
    ),
    *("(@ IN ARRAY_RANGE(-3, 30))", "(@ LIKE 'a%')", "(@ LIKE '_')", "(@ LIKE '%\\\\%')", "SUBSTR(@, 1, 2)"),
    *(
        "IFMISSING(@, @)",
        "COALESCE(@, @, #)",
        "(CASE WHEN @ THEN @ ELSE @ END)",
        "(CASE @ WHEN # THEN @ END)",
    ),
    *("(# IN d.list)", "ARRAY_CONTAINS(d.list, #)", "ARRAY_LENGTH(d.list)", "(@ || 'x')", "META(d).id"),
    *("ANY v IN d.list SATISFIES v = # END", "ANY v IN d.list SATISFIES v > @ END"),
    *("EVERY v IN d.items SATISFIES v.x IS VALUED END", "ANY AND EVERY v IN d.a SATISFIES v < 2 END"),
]
SHAPES = [
    "SELECT RAW [META(d).id, @] FROM t d WHERE @",
    "SELECT d.*, META(d).cas FROM t d WHERE @ AND @",
    "SELECT RAW [n, @] FROM t d LET n = @ WHERE n OR @",
    "SELECT RAW [k, COUNT(*), ~] FROM t d GROUP BY @ AS k",
    "SELECT RAW [k, j, ~] FROM t d WHERE @ GROUP BY ^ AS k, ^ AS j HAVING COUNT(*) > 1",
    "SELECT RAW [~, ~, ~] FROM t d",
    "SELECT RAW [k, COUNT(*)] FROM t d GROUP BY ^ AS k ORDER BY COUNT(^) DESC, k LIMIT 4",
    "SELECT RAW [k, j, COUNT(*)] FROM t d GROUP BY ^ AS k, @ AS j ORDER BY j !, k ! LIMIT 9",
    "SELECT DISTINCT RAW @ FROM t d",
    "SELECT DISTINCT ^ AS p, ^ AS q FROM t d ORDER BY p !, q ! LIMIT 7 OFFSET 1",
    "SELECT RAW [META(d).id, d.b] FROM t d ORDER BY @ !, ^ !, META(d).id LIMIT 9",
    "SELECT RAW d FROM t d WHERE @ ORDER BY ^ !, META(d).id",
    "SELECT RAW [META(d).id, META(e).id, e.o] FROM t d JOIN u e ON ^ = e.a AND @",
    "SELECT RAW [META(d).id, e.b, e.o.x] FROM t d LEFT JOIN u e ON @ = e.b AND e.c < ^",
    "SELECT RAW [e.c, ~] FROM t d JOIN u e ON META(e).id = ^ GROUP BY e.c",
    "SELECT RAW [META(d).id, e] FROM t d LEFT JOIN u e ON KEYS ^",
    "SELECT RAW [v, UNNEST_POSITION(v), @] FROM t d UNNEST d.list v WHERE v != #",
    "SELECT RAW [v.x, ~] FROM t d LEFT UNNEST d.items v GROUP BY v.x",
    "SELECT RAW [META(d).id, RANK() OVER (PARTITION BY ^ ORDER BY ^ !), ~ OVER (PARTITION BY ^)] FROM t d",
    "SELECT RAW [META(d).id, ROW_NUMBER() OVER (ORDER BY ^, META(d).id), ~ OVER (ORDER BY ^)] FROM t d",
    "SELECT RAW [META(d).keyspace, k, ~] FROM `*` d WHERE @ GROUP BY META(d).keyspace, ^ AS k",
]
AGGREGATES = ["COUNT(@)", "SUM(^)", "AVG(^)", "MIN(@)", "MAX(^)", "COUNTN(^)", "SUM(^ * 3)"]
AGGREGATES += ["COUNT(DISTINCT ^)", "SUM(DISTINCT ^)", "MAX(^) FILTER (WHERE @)"]


class Generator:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.palettes = {name: chance.choice(PALETTES) for name in ["a", "b", "c", "x", "y", "list"]}

    def members(self, *names):
        return {
            name: self.chance.choice(self.palettes[name]) for name in names if self.chance.random() < 0.85
        }

    def mutation(self, now):
        chance = self.chance
        key, luck = f"k{chance.randrange(60)}", chance.random()
        if luck < 0.1:
            return Remove(key)
        if luck < 0.13:
            return Put(key, b"\x1e", kind=BINARY) if luck < 0.115 else Put(key, b"[1]")
        parts = {
            "o": self.members("x", "y"),
            "list": chance.choices(self.palettes["list"], k=chance.randrange(4)),
            "items": [self.members("x") for _ in range(chance.randrange(3))],
        }
        document = self.members("a", "b", "c") | {
            name: v for name, v in parts.items() if chance.random() < 0.9
        }
        if luck > 0.99:
            document[chance.choice([*document, "a"])] = chance.choice(PALETTES[-1])
        return Put(key, dumps(document), expiry=int(now) + 500 if luck < 0.2 else 0)

    def filled(self, template, depth=2):
        """@ is an expression, ^ a field, # a constant, ~ an aggregate, and ! before a comma an order."""
        chance, text = self.chance, []
        for character, following in zip(template, template[1:] + " ", strict=True):
            if character == "@" and depth and chance.random() < 0.7:
                text.append(self.filled(chance.choice(FORMS), depth - 1))
            elif character in "@^":
                text.append(f"d.{chance.choice(FIELDS[:5] if chance.random() < 0.8 else FIELDS)}")
            elif character == "#":
                constants = chance.choice(list(self.palettes.values()))
                text.append(f"({dumps(chance.choice(constants)).decode()})")
            elif character == "~":
                text.append(self.filled(chance.choice(AGGREGATES), 1))
            elif character == "!" and following != "=":
                text.append(chance.choice(["", "DESC", "NULLS LAST", "DESC NULLS FIRST"]))
            else:
                text.append(character)
        return "".join(text)


def same(ours, theirs, roughly):
    if type(ours) is list and type(theirs) is list:
        return len(ours) == len(theirs) and all(
            same(*pair, roughly) for pair in zip(ours, theirs, strict=True)
        )
    if roughly and type(ours) is float and type(theirs) is float:
        return math.isclose(ours, theirs, rel_tol=1e-15)  # A sum may differ in its last digit.
    return sort_key(ours) == sort_key(theirs)


async def outcome(sql, statement):
    try:
        with sql.engine.start(sql.request(statement)) as cursor:
            rows = []
            while not cursor.done:
                rows += await cursor.next()
    except QueryError as error:
        return [error.message]
    is_ordered = "ORDER BY" in statement and "OVER" not in statement
    return [*(rows if is_ordered else sorted(rows, key=sort_key)), sorted(cursor.outcome.warnings)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIDEMILL_TEST_SEEDS", 3))))
async def test_the_rule_changes_no_result(sql, monkeypatch, caplog, seed):
    caplog.set_level(logging.DEBUG, "tidemill.query.columnar")
    monkeypatch.setattr(shredding, "FEW_COMPOSITES", 32 if seed % 2 else 2)
    generator, database, answered = Generator(seed), sql.database, 0
    chance, clock = generator.chance, database.clock
    collections = [await database.catalog.ensure(Keyspace(name)) for name in "tu"]
    for round_number in range(10):
        for collection in collections:
            count = chance.choice([1, 3, 20]) if round_number else 80
            await database.mutate(collection, [generator.mutation(clock.now()) for _ in range(count)])
        if chance.random() < 0.2:
            clock.advance(1000)
            await Sweeper(database).tidy()
        if chance.random() < 0.5:
            await sql.columns_catch_up()
        if chance.random() < 0.2:
            await sql.stop()
            await sql.start()
        answered -= sql.engine.columns.statements["answered"]
        for shape in chance.sample(SHAPES, 10):
            statement = generator.filled(shape)
            monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 10**9)
            expected = await outcome(sql, statement)
            monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 0)
            found = await outcome(sql, statement)
            if not same(found, expected, roughly="SUM" in statement or "AVG" in statement):
                assert found == expected, statement
                pytest.fail(statement)
            failures = [each for each in caplog.messages if "gave up" in each]
            assert not failures, statement
        answered += sql.engine.columns.statements["answered"]
    assert answered > 50

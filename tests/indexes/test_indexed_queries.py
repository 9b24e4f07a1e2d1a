"""An index never changes a result: two buckets get the same random writes, and only one has indexes."""

import json
import random

import pytest

SCALARS = [None, True, False, -1, 0, 1, 1.0, 1.5, 2, 3, 2**53, 2**53 + 1, "", "a", "ab", "a%", "B", "é"]
VALUES = [*SCALARS, [], [1], [None], [1, "a"], {}, {"x": 1}]
INDEXES = [
    "(a)",
    "(a DESC, b)",
    "(b, c DESC, a)",
    "(c INCLUDE MISSING, a)",
    "(LOWER(b))",
    "(a + 1, c)",
    "(b) WHERE c > 0",
    "(a) WHERE b IN [1, 'a'] OR b IS NULL",
    "(DISTINCT ARRAY t FOR t IN tags END)",
    "(a, ALL tags)",
    "(ALL ARRAY p.x FOR p IN parts WHEN p.y > 0 END, b)",
    "(DISTINCT ARRAY FLATTEN_KEYS(p.x DESC, p.y) FOR p IN parts END)",
    "(b, META().id)",
]
PATTERNS = ["a%", "a_", "%b", "a", "é%", "%", "a\\%"]
SUBJECTS = ["d.a", "d.a", "d.b", "d.b", "d.c", "LOWER(d.b)", "d.a + 1"]


class Chance(random.Random):
    def value(self):
        return self.choice(self.choice([SCALARS, [0, 1, 2, "a"], VALUES]))

    def literal(self):
        return "MISSING" if self.random() < 0.02 else json.dumps(self.value())

    def fields(self, names):
        return {name: self.value() for name in names if self.random() < 0.85}

    def document(self):
        arrays = {
            "tags": [self.value() for _ in range(self.randrange(4))],
            "parts": [self.fields("xy") for _ in range(self.randrange(3))],
        }
        kept = {name: array for name, array in arrays.items() if self.random() < 0.8}
        return (
            self.fields(["a", "b", "c", "tags"]) | kept if self.random() < 0.97 else self.choice([1, "a", []])
        )

    def comparison(self, subject):
        one, two = self.literal(), self.literal()
        operator = self.choice(["=", "=", "<", "<=", ">", ">=", "!="])
        return self.choice(
            [
                *[f"{subject} {operator} {one}"] * 4,
                f"{one} {operator} {subject}",
                f"{subject} {operator} $value",
                f"{subject} {self.choice(['IN', 'IN', 'NOT IN'])} [{one}, {two}, {one}]",
                f"{subject} BETWEEN {one} AND {two}",
                f"{subject} LIKE {json.dumps(self.choice(PATTERNS))}",
                f"{subject} IS {self.choice(['', 'NOT'])} {self.choice(['NULL', 'MISSING', 'VALUED'])}",
            ]
        )

    def condition(self, depth=2):
        luck = self.random()
        if depth and luck < 0.5:
            joiner = self.choice(["AND", "AND", "OR"])
            return f"({self.condition(depth - 1)} {joiner} {self.condition(depth - 1)})"
        if depth and luck < 0.55:
            return f"NOT ({self.condition(depth - 1)})"
        quantifier = self.choice(["ANY", "ANY", "EVERY", "ANY AND EVERY"])
        parts = f"{self.comparison('q.x')} {self.choice(['AND', 'AND', 'OR'])} "
        parts += self.choice(["q.y > 0", self.comparison("q.y")])
        return self.choice(
            [
                *[self.comparison(self.choice(SUBJECTS))] * 6,
                "d.c > 0",
                f"{quantifier} u IN d.tags SATISFIES {self.comparison('u')} END",
                f"{quantifier} q IN d.parts SATISFIES {parts} END",
                f"{self.literal()} IN d.tags",
            ]
        )

    def query(self):
        """A statement, and whether its rows come in a set order."""
        where, limit = self.condition(), self.choice(["LIMIT 5", "LIMIT 7 OFFSET 3", ""])
        keys = self.sample(["d.a", "d.b", "d.c"], self.randint(1, 2))
        ways = ["", "", " DESC", " DESC", " NULLS LAST", " DESC NULLS FIRST"]
        order = ", ".join(key + self.choice(ways) for key in keys)
        shown = ", ".join(f"{key}, TYPE({key})" for key in keys)
        join = f"{self.choice(['', 'LEFT'])} {self.choice(['JOIN', 'JOIN', 'NEST'])} @ d ON {keys[0]} = o.a"
        return self.choice(
            [
                *[(f"SELECT RAW META(d).id FROM @ d WHERE {where}", False)] * 3,
                *[(f"SELECT RAW [{shown}] FROM @ d WHERE {where} ORDER BY {order} {limit}", True)] * 2,
                (f"SELECT RAW [{shown}] FROM @ d ORDER BY {order} {limit}", True),
                (f"SELECT COUNT(*), MIN(d.a), MAX(d.b) FROM @ d WHERE {where}", True),
                (f"SELECT META(d).id, u FROM @ d UNNEST d.tags u WHERE {self.comparison('u')}", False),
                (f"SELECT META(o).id, LEN(d) FROM @ o USE KEYS ['k1', 'k2', 'k3'] {join} AND {where}", False),
            ]
        )

    def write(self):
        rows = (
            f'("k{self.randrange(120)}", {json.dumps(self.document())})' for _ in range(self.randint(1, 30))
        )
        return self.choice(
            [
                *[f"UPSERT INTO @ VALUES {', '.join(rows)}"] * 3,
                f"UPDATE @ d SET d.a = d.b, d.c = {self.literal()} WHERE d.b = 1 AND {self.condition(0)}",
                f"DELETE FROM @ d WHERE d.a = {self.literal()} AND {self.condition(0)}",
            ]
        )


@pytest.mark.parametrize("seed", range(2))
def test_indexed_plans_equal_full_scans_under_random_writes(client, bucket, seed):
    chance, indexed, plain = Chance(seed), f"{bucket}._default.indexed", f"{bucket}._default.plain"

    def run(statement, keyspace, value=None):
        request = {"statement": statement.replace("@", keyspace), "$value": value}
        reply = client.call("POST", "/_p/query/query/service", json=request)
        assert reply["status"] == "success", (statement, reply)
        return [json.dumps(row, sort_keys=True) for row in reply["results"]]

    for keyspace in (indexed, plain):
        client.ensure(keyspace)
    searches = rows = 0
    for number, definition in enumerate(chance.sample(INDEXES, len(INDEXES))):
        run(f"CREATE INDEX chosen{number} ON @{definition}", indexed)
        for _ in range(6):
            write = chance.write()
            assert run(write, indexed) == run(write, plain)
            for _ in range(4):
                (query, is_ordered), value = chance.query(), chance.value()
                arrange = list if is_ordered else sorted
                expected = arrange(run(query, plain, value))
                assert arrange(run(query, indexed, value)) == expected, (query, value)
                searches += "chosen" in run("EXPLAIN " + query, indexed, value)[0]
                rows += len(expected)
    assert searches > 80
    assert rows > 1000

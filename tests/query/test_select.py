import itertools

import pytest

from tidemill.documents.mutations import Put
from tidemill.store import BINARY
from tidemill.values.collation import MISSING

PEOPLE = {
    "ann": {"name": "Ann", "age": 34, "city": "Oslo", "tags": ["a", "b"], "friends": ["bob", "cy", "gone"]},
    "bob": {"name": "Bob", "age": 27, "city": "Rome", "tags": ["b"], "friends": ["ann"]},
    "cy": {"name": "Cy", "age": None, "city": "Oslo", "tags": []},
    "di": {"name": "Di", "city": "Oslo"},
}
SAMPLES = [
    "MISSING",
    "NULL",
    "TRUE",
    "0",
    "1",
    "1.0",
    "-2.5",
    "NAN()",
    "9223372036854775807",
    "''",
    "'a'",
    "[1]",
    "{}",
]


@pytest.mark.parametrize(
    ("operator", "function"),
    [
        ("=", "EQ"),
        ("<", "LT"),
        ("<=", "LE"),
        ("+", "ADD"),
        ("*", "MULT"),
        ("AND", "`and`"),
        ("OR", "`or`"),
        ("IN", "`in`"),
    ],
)
async def test_operators_agree_with_their_functions_wherever_the_operands_come_from(sql, operator, function):
    values = f"[{', '.join(SAMPLES)}]"
    loops = f"ARRAY ARRAY [{{}}] FOR b IN {values} END FOR a IN {values} END".replace("{}]", "%s]", 1)
    expected = repr(await sql.value(loops % f"{function}(a, b)"))
    assert repr(await sql.value(loops % f"a {operator} b")) == expected
    for fixed, written in (("a", f"%s {operator} b"), ("b", f"a {operator} %s")):
        rows = [
            await sql.value(f"ARRAY [{written % each}] FOR {'b' if fixed == 'a' else 'a'} IN {values} END")
            for each in SAMPLES
        ]
        assert repr(rows if fixed == "a" else list(map(list, zip(*rows, strict=True)))) == expected


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("[NULL AND MISSING, NULL OR MISSING, FALSE AND NULL, NOT MISSING]", [MISSING, None, False, MISSING]),
        ("{'a': MISSING, 'b': NULL, LOWER('C'): 1}", {"b": None, "c": 1}),
        ("CASE 2 WHEN 1 THEN 'a' WHEN 2 THEN FALSE ELSE 'c' END", False),
        ("CASE WHEN NULL THEN 1 END", None),
        ("[EVERY v IN [] SATISFIES FALSE END, ANY AND EVERY v IN [] SATISFIES TRUE END]", [True, False]),
        ("ANY v WITHIN {'a': [{'b': 7}]} SATISFIES v = 7 END", True),
        ("OBJECT k: a + b FOR k:a IN {'x': 1, 'y': 2}, b IN [10, 20, 30] END", {"x": 11, "y": 22}),
        ("[ARRAY v FOR v IN 3 END, FIRST v FOR v IN [] END]", [None, MISSING]),
        ("[{'a': [1, 2]}, {'a': 3}, {}][].a", [1, 2, 3]),
        ("{'Name': 1}.`name`i", 1),
        ("EVALUATE('SELECT RAW $1 + 1', [2])", [3]),
    ],
)
async def test_expressions(sql, expression, value):
    assert await sql.value(expression) == value


async def test_what_is_random_is_drawn_once_for_each_row(sql):
    rows = "FROM ARRAY_RANGE(0, 300) n"
    assert set(
        await sql(f"SELECT RAW CASE FLOOR(RANDOM() * 2) WHEN 0 THEN 'a' WHEN 1 THEN 'b' END {rows}")
    ) == {"a", "b"}
    drawn = await sql(f"SELECT RAW RANDOM() AS r {rows} ORDER BY r")
    assert drawn == sorted(set(drawn))


QUERIES = {
    "SELECT RAW name FROM p ORDER BY age, name": ["Di", "Cy", "Bob", "Ann"],
    "SELECT RAW name FROM p ORDER BY age NULLS LAST LIMIT 3 OFFSET 1": ["Ann", "Di", "Cy"],
    "SELECT RAW name FROM p ORDER BY age DESC NULLS FIRST": ["Cy", "Di", "Ann", "Bob"],
    "SELECT DISTINCT RAW city FROM p ORDER BY city DESC": ["Rome", "Oslo"],
    "SELECT *, 1 FROM p USE KEYS 'di'": [{"p": PEOPLE["di"], "$1": 1}],
    "SELECT * EXCLUDE city, 'tags, age' FROM p USE KEYS 'cy'": [{"p": {"name": "Cy"}}],
    "SELECT RAW META().id FROM p WHERE META().id > 'ann' ORDER BY META().id LIMIT 2": ["bob", "cy"],
    "SELECT RAW META().id FROM p WHERE META().id LIKE 'b%'": ["bob"],
    "SELECT c, n, LEN(g) AS m FROM p GROUP BY UPPER(city) AS c GROUP AS g "
    "LETTING n = COUNT(age) HAVING COUNT(*) > 1": [{"c": "OSLO", "n": 1, "m": 3}],
    "SELECT COUNT(*) n, SUM(age) s, ARRAY_AGG(age) a FROM p WHERE FALSE": [{"n": 0, "s": None, "a": None}],
    "SELECT RAW COUNT(*) FILTER (WHERE city = 'Oslo') FROM p": [3],
    "SELECT RAW [UNNEST_POSITION(t), t] FROM p UNNEST tags t WHERE p.name = 'Ann'": [[0, "a"], [1, "b"]],
    "SELECT RAW p.name FROM p LEFT UNNEST tags t WHERE t IS MISSING ORDER BY p.name": ["Cy", "Di"],
    "SELECT RAW f.name FROM p USE KEYS 'ann' JOIN p f ON KEYS p.friends": ["Bob", "Cy"],
    "SELECT RAW f[*].name FROM p USE KEYS ['ann', 'di'] NEST p f ON KEYS p.friends": [["Bob", "Cy"]],
    "SELECT RAW f FROM p USE KEYS 'di' LEFT NEST p f ON f.age > p.age": [[]],
    "SELECT RAW f.name FROM p USE KEYS 'ann' JOIN p f ON KEY f.friends[0] FOR p": ["Bob"],
    "SELECT RAW (SELECT RAW COUNT(*) FROM p WHERE city = o.city)[0] FROM p o ORDER BY name": [3, 1, 3, 3],
    "SELECT RAW name FROM p WHERE age = (SELECT RAW MAX(age) FROM p)[0]": ["Ann"],
    "SELECT RAW n FROM [1, 1, 1, 2] n EXCEPT ALL SELECT RAW 1": [1, 1, 2],
    "SELECT RAW n FROM [1, 1, 2] n INTERSECT SELECT RAW 1.0": [1],
    "SELECT RAW n FROM [3, TRUE] n UNION SELECT RAW 1 ORDER BY n LIMIT 2": [True, 1],
    "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT r.n % 3 + 1 n FROM r) "
    "CYCLE n RESTRICT SELECT RAW r.n FROM r": [
        1,
        2,
        3,
    ],
    "WITH RECURSIVE r AS (SELECT RAW 0 UNION SELECT RAW r + 1 FROM r) OPTIONS {'levels': 2} SELECT RAW r": [
        [0, 1, 2]
    ],
    "SELECT RAW a FROM [[NULL], [1], NULL] a JOIN [[NULL], [1.0], NULL] b ON a = b": [[1]],
    "FROM p LET x = age + 1 WHERE x = 28 SELECT name, x": [{"name": "Bob", "x": 28}],
}


async def test_queries(sql):
    await sql.load("p", PEOPLE)
    for statement, rows in QUERIES.items():
        assert await sql(statement) == rows, statement


@pytest.mark.parametrize(
    ("statement", "code", "words"),
    [
        ("SELECT name FROM p a, p b", 3000, "Ambiguous reference to field 'name'"),
        ("SELECT 1 FROM p, p", 4020, "Duplicate alias 'p'"),
        ("SELECT name, p.name FROM p", 3000, "Duplicate result alias"),
        ("SELECT name FROM p GROUP BY city", 4210, "`name`"),
        ("SELECT (SELECT RAW p.name) FROM p GROUP BY city", 4210, "`name`"),
        ("SELECT 1 FROM p WHERE COUNT(*) > 1", 3000, "not allowed here"),
        ("SELECT ARRAY SUM(v) FOR v IN [1] END FROM p", 3000, "Cannot use v here"),
        ("SELECT ARRAY LAG(v) OVER () FOR v IN [1] END FROM p", 3000, "Cannot use v here"),
        ("SELECT SUM(1) OVER (ROWS age PRECEDING) FROM p", 3000, "cannot depend on the row"),
        ("SELECT RANK() FROM p", 3000, "needs an OVER"),
        ("SELECT NOPE(1)", 3000, "Invalid function NOPE"),
        ("SELECT LOWER()", 3000, "Number of arguments"),
        ("SELECT 1 FROM nowhere", 12003, "Keyspace not found"),
        ("SELECT 1 FROM p.no.where", 12021, "Scope not found"),
        ("SELECT $name", 5010, "$name"),
        ("SELECT 1 LIMIT 'a'", 5030, "LIMIT"),
        ("FLUSH COLLECTION t", 3100, "not supported"),
    ],
)
async def test_refusals(sql, statement, code, words):
    await sql.load("p", PEOPLE)
    error = await sql.error(statement)
    assert error.code == code
    assert words in error.message


async def test_parameters_are_only_ever_values(sql):
    await sql.load("p", PEOPLE)
    assert await sql("SELECT RAW name FROM p WHERE name = ? OR name = ?", "x' OR '1'='1", "Di") == ["Di"]
    assert await sql("SELECT RAW v FROM $1 v", "p") == ["p"]
    assert await sql("SELECT RAW v.name FROM $1 v USE KEYS 'di'", "p") == ["Di"]
    assert (await sql.error("SELECT 1 FROM $1 v USE KEYS 'di'", "p WHERE TRUE")).code == 5030
    for direction, first in (("asc", "Ann"), ("DESC", "Di")):
        assert await sql("SELECT RAW name FROM p ORDER BY name $1 LIMIT 1", direction) == [first]


async def test_documents_that_are_not_objects_and_names_that_are_odd(sql):
    names = ["", "f0", "__class__", 'a"b', "é\\", "x) or (1"]
    collection = await sql.load("odd", {"array": [1], "null": None, "object": dict.fromkeys(names, 1)})
    await sql.database.mutate(collection, [Put("binary", b"\xff", BINARY)])
    for name in names:
        quoted = "`" + name.replace("\\", "\\\\") + "`"
        assert await sql(f"SELECT RAW META().id FROM odd WHERE {quoted} = 1") == ["object"]
    kinds = await sql("SELECT RAW [TYPE(odd), META().type] FROM odd WHERE f0 IS MISSING ORDER BY META().id")
    assert kinds == [["array", "json"], ["binary", "base64"], ["null", "json"]]


async def test_top_rows_of_a_sort_that_drops_the_rest_as_it_goes(sql):
    values = [(n * 7919) % 1009 if n % 50 else f"s{n}" for n in range(9000)]
    await sql.load("t", [{"v": value, "n": n} for n, value in enumerate(values)])
    for direction, offset in itertools.product(("ASC", "DESC"), (0, 700)):
        statement = f"SELECT RAW n FROM t ORDER BY v {direction}, n DESC"
        assert (
            await sql(f"{statement} LIMIT 20 OFFSET {offset}") == (await sql(statement))[offset : offset + 20]
        )


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT RAW COUNT(r.*) FROM [1, 2] n LEFT JOIN [{'n': 1}] r ON r.n = n", [1]),
        ("SELECT RAW 1 UNION ALL WITH x AS (2) SELECT RAW x", [1, 2]),
        ("SELECT RAW [1 IN (1), 'a' NOT IN ('a'), 1 IN ([1])]", [[True, False, True]]),
        ("WITH a AS ([1, 2]) SELECT RAW a + b FROM a CROSS JOIN [10] b", [11, 12]),
        ("SELECT 0 AS z, -n AS m FROM [1, 2] n ORDER BY 2", [{"z": 0, "m": -2}, {"z": 0, "m": -1}]),
        ("SELECT 1 AS a UNION SELECT 2 AS a ORDER BY 1 DESC", [{"a": 2}, {"a": 1}]),
        ("SELECT RAW 1 UNION SELECT RAW 2 ORDER BY 1 DESC", [2, 1]),
    ],
)
async def test_forms_that_sql_has_too(sql, statement, expected):
    assert await sql(statement) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1 FROM t FULL JOIN t u ON u.n = 1",
        "SELECT NEXT VALUE FOR numbers",
        "SELECT META(d).id FROM (SELECT RAW t FROM t) d",
        "SELECT META(d).id FROM t NEST t u ON TRUE UNNEST u d",
        "SELECT ARRAY META(d).id FOR d IN [t] END FROM t",
        "UPDATE t SET d.id = META(d).id FOR d IN parts END",
    ],
)
async def test_what_would_be_answered_wrongly_is_refused(sql, statement):
    await sql.load("t", [{"n": 1}])
    assert "not supported" in (await sql.error(statement)).message


async def test_meta_follows_a_document_through_let_and_nest(sql):
    await sql.load("t", {"a": {"to": ["c", "b", "gone"]}, "b": {"n": 1}, "c": {"n": 2}})
    assert await sql("SELECT RAW META(d).id FROM t LET d = t WHERE n = 2") == ["c"]
    for nest in ("ON KEYS t.`to`", "ON META(u).id IN t.`to`", "ON u.n <= ARRAY_LENGTH(t.`to`)"):
        named = "OBJECT META(d).id: d.n FOR d IN u END"
        assert await sql(f"SELECT RAW {named} FROM t NEST t u {nest}") == [{"b": 1, "c": 2}]


async def test_chance_inside_a_function_or_subquery_is_drawn_for_each_row(sql):
    await sql("CREATE FUNCTION draw() { RANDOM() }")
    await sql("CREATE FUNCTION redraw() { draw() }")
    drawn = await sql("SELECT RAW redraw() AS r FROM ARRAY_RANGE(0, 50) n ORDER BY r")
    assert drawn == sorted(set(drawn))
    [kept] = await sql("SELECT RAW COUNT(*) FROM [1] m, ARRAY_RANGE(0, 200) n WHERE redraw() < 0.5")
    assert 0 < kept < 200
    assert len(set(await sql("SELECT RAW (SELECT RAW UUID() WHERE n = 1)[0] FROM [1, 1, 1] n"))) == 3

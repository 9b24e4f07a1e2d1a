"""What names and modifiers mean, and that none is dropped in silence."""

import pytest


@pytest.mark.parametrize(
    "query",
    [
        "SELECT x, 1 AS one FROM [1, 2] x ORDER BY one, x DESC",
        "SELECT x, one FROM [1, 2] x GROUP BY x, 1 AS one ORDER BY one, x DESC",
    ],
)
async def test_an_alias_of_a_number_is_not_a_position(sql, query):
    assert [row["x"] for row in await sql(query)] == [2, 1]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("SELECT COUNT(DISTINCT *) FROM b", "expected an expression"),
        ("SELECT SUM(x) IGNORE NULLS FROM b", "SUM does not take IGNORE NULLS"),
        ("SELECT RANK() RESPECT NULLS OVER () FROM b", "RANK does not take RESPECT NULLS"),
        ("SELECT LAG(x) IGNORE NULLS RESPECT NULLS OVER () FROM b", "syntax error"),
        ("SELECT 0x10", "decimal digits"),
        ("SELECT 1_000", "decimal digits"),
        ("SELECT 1 FROM b USE KEYS 'k0' KEYS 'k1'", "already has its keys"),
        ("SELECT 1 FROM b JOIN b c USE KEYS 'k0' ON KEYS 'k1'", "already has its keys"),
        (
            "MERGE INTO b USE KEYS 'k0' USING [1] s ON KEY 'k1' WHEN MATCHED THEN DELETE",
            "already has its keys",
        ),
        ("SELECT RANK() OVER w FROM b WINDOW w AS (ORDER BY x), w AS ()", "Duplicate window"),
        ("DROP INDEX ON b", "syntax error"),
    ],
)
async def test_what_would_be_misread_is_refused(sql, statement, words):
    await sql.load("b", [{"x": 1}, {"x": 2}])
    assert words in (await sql.error(statement)).message


async def test_use_keys_on_the_target_of_a_merge_is_not_the_key_to_insert(sql):
    await sql.load("b", [{"x": 1}])
    merge = """MERGE INTO b USE KEYS "k0" USING [1, 2] s ON b.x = s
               WHEN NOT MATCHED THEN INSERT (KEY "new", VALUE {"x": s}) RETURNING META(b).id, b.x"""
    assert await sql(merge) == [{"id": "new", "x": 2}]


async def test_exclude_takes_any_name_and_slice(sql):
    await sql.load("b", [{"a\\b": 1, "c`d": 2, "e": [1, 2, 3]}])
    assert await sql(r"SELECT b.* EXCLUDE `a\\b`, `c``d`, e[-2:] FROM b") == [{"e": [1]}]


async def test_an_index_key_may_call_a_function_named_like_a_keyword(sql):
    await sql.load("b", [{"x": 1}, {"x": 2}])
    await sql("CREATE INDEX pairs ON b(`array`(x, x))")
    query = "SELECT RAW x FROM b WHERE `array`(x, x) = [2, 2]"
    assert "pairs" in await sql.plan(query)
    assert await sql(query) == [2]


async def test_aliases_of_aliases_cannot_multiply_without_end(sql, monkeypatch):
    monkeypatch.setattr("tidemill.query.resolver.expressions.MAX_REPEATED_PARTS", 1000)
    query = "SELECT RAW a"
    for _ in range(20):
        query = f"SELECT RAW ({query}) GROUP BY [a, a, a, a] AS a"
    assert "parts in all" in (await sql.error(f"WITH a AS (1) {query}")).message


async def test_variables_are_limited(sql):
    bindings = ", ".join(f"v{n} = 1" for n in range(1001))
    assert "1,000 variables" in (await sql.error(f"SELECT 1 LET {bindings}")).message

import pytest

INDEXES = {
    "by_ab": "(a, b DESC)",
    "by_name": "(LOWER(t.name))",
    "by_tag": "(DISTINCT ARRAY t.id FOR t IN tags END)",
    "big_c": "(c) WHERE kind = 'x' AND c > 10",
    "by_low": "(low)",
}


@pytest.fixture
async def indexed(sql):
    await sql.load("t", [{"a": n % 3, "b": n, "low": 10 * n, "high": 10 * n + 5} for n in range(30)])
    for name, definition in INDEXES.items():
        await sql(f"CREATE INDEX {name} ON t{definition}")
    return sql


async def test_what_an_index_is_used_for(indexed):
    for rest, expected in {
        "WHERE a = 1 AND b > $1": ["by_ab"],
        "WHERE a IN [1, 2] OR a > 7": ["by_ab"],
        "WHERE LOWER(name) LIKE 'an%'": ["by_name"],
        "WHERE ANY x IN tags SATISFIES x.id = 3 END": ["by_tag"],
        "UNNEST tags x WHERE x.id = 3": ["by_tag"],
        "WHERE c BETWEEN 11 AND 20 AND kind = 'x'": ["big_c"],
        "WHERE a = 1 OR low = 5": ["by_ab", "by_low"],
        "WHERE a = 1 ORDER BY b LIMIT 3": ["by_ab", '"reverse":true', '"ordered":true'],
        "JOIN t u ON u.a = t.b": ["IndexLookup", "by_ab"],
        "JOIN t u ON META(u).id = t.name": ["KeyLookup"],
        "WHERE META().id IN $1": ["KeyFetch"],
    }.items():
        plan = await indexed.plan(f"SELECT 1 FROM t {rest}")
        assert all(word in plan for word in expected), (rest, plan)


async def test_an_index_that_could_miss_a_document_is_not_used(indexed):
    for rest in [
        "WHERE b = 1",
        "WHERE a IS MISSING",
        "WHERE a = 1 OR b = 1",
        "WHERE c > 5 AND kind = 'x'",
        "WHERE c > 11",
        "WHERE EVERY x IN tags SATISFIES x.id = 3 END",
        "LEFT UNNEST tags x WHERE x.id IS MISSING",
        "ORDER BY a LIMIT 1",
        "WHERE a = RANDOM()",
    ]:
        assert "IndexScan" not in await indexed.plan(f"SELECT 1 FROM t {rest}"), rest


async def test_the_range_that_holds_a_value_is_searched_from_the_nearest(indexed):
    statement = "SELECT RAW b FROM t WHERE $1 BETWEEN low AND high LIMIT 1"
    assert '"reverse":true' in await indexed.plan(statement)
    assert [await indexed(statement, value) for value in (123, 127)] == [[12], []]


async def test_kept_plans_follow_changes_of_definitions(sql):
    await sql.load("t", [{"a": 1}])
    statement = "SELECT RAW a FROM t WHERE a > 0"
    await sql("CREATE INDEX by_a ON t(a)")
    assert await sql(statement) == [1]
    await sql("DROP INDEX by_a ON t")
    assert await sql(statement) == [1]
    await sql.database.catalog.drop_bucket("t")
    assert (await sql.error(statement)).code == 12003
    await sql.load("t", [{"a": 2}])
    assert await sql(statement) == [2]


async def test_a_key_that_fails_on_a_document_does_not_hide_it(sql):
    await sql.load("t", [{"a": 1, "pattern": "("}, {"a": 1, "pattern": "x"}])
    await sql("CREATE INDEX i ON t(a, REGEXP_LIKE('x', pattern))")
    statement = "SELECT RAW pattern FROM t WHERE a = 1"
    assert "IndexScan" in await sql.plan(statement)
    assert sorted(await sql(statement)) == ["(", "x"]

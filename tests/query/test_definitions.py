import pytest

from tidemill.auth.access import Principal, Role


async def test_scopes_and_collections(sql):
    await sql.load("b", {})
    await sql("CREATE SCOPE b.s")
    await sql("CREATE COLLECTION c WITH {'maxTTL': 60}", context=("b", "s"))
    assert (await sql.error("CREATE SCOPE b.s")).code == 12025
    assert (await sql.error("CREATE COLLECTION b.s.c")).code == 12027
    await sql("CREATE COLLECTION b.s.c IF NOT EXISTS")
    assert await sql(
        "INSERT INTO c VALUES ('k', 1) RETURNING RAW META().expiration > 0", context=("b", "s")
    ) == [True]
    assert await sql("SELECT RAW `path` FROM system:keyspaces") == ["default:b", "default:b.s.c"]
    assert (await sql.error("DROP COLLECTION b")).code == 3000
    await sql("DROP COLLECTION default:b.s.c")
    await sql("DROP SCOPE b.s")
    await sql("DROP SCOPE IF EXISTS b.s")
    assert (await sql.error("DROP SCOPE b.s")).code == 12021


async def test_the_life_of_an_index(sql):
    await sql.load("b", [{"a": 1}])
    await sql("CREATE PRIMARY INDEX ON b USING GSI")
    await sql("CREATE INDEX i ON b(a DESC) WHERE a > 0 WITH {'defer_build': true, 'num_replica': 1}")
    assert await sql(
        "SELECT name, state, index_key, is_primary, keyspace_id FROM system:indexes ORDER BY name"
    ) == [
        {"name": "#primary", "state": "online", "index_key": [], "is_primary": True, "keyspace_id": "b"},
        {"name": "i", "state": "deferred", "index_key": ["`a` DESC"], "keyspace_id": "b"},
    ]
    assert (await sql.error("CREATE INDEX i ON b(c)")).code == 4300
    await sql("BUILD INDEX ON b((SELECT RAW name FROM system:indexes WHERE state = 'deferred'))")
    assert await sql("SELECT RAW state = 'deferred' FROM system:indexes") == [False, False]
    await sql("DROP INDEX b.i")
    await sql("DROP PRIMARY INDEX ON b")
    await sql("DROP INDEX i IF EXISTS ON b")
    assert [(await sql.error(f"DROP {each} ON b")).code for each in ("INDEX i", "PRIMARY INDEX")] == [
        12016,
        12004,
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "RANDOM()",
        "NOW_STR()",
        "$1",
        "(SELECT 1)",
        "COUNT(a)",
        "ALL a, ALL b",
        "f(a)",
        "ALL ARRAY FLATTEN_KEYS() FOR v IN a END",
    ],
)
async def test_what_cannot_be_indexed(sql, keys):
    await sql.load("b", {})
    assert (await sql.error(f"CREATE INDEX i ON b({keys})")).code in (3000, 3100)
    assert await sql("SELECT 1 FROM system:indexes") == []


async def test_user_functions(sql):
    await sql.load("b", {})
    await sql("CREATE FUNCTION fact(n) { CASE WHEN n < 2 THEN 1 ELSE n * fact(n - 1) END }")
    await sql("CREATE FUNCTION many(...) LANGUAGE INLINE AS LEN(args)")
    assert await sql("EXECUTE FUNCTION fact(5)") == [120]
    assert await sql.value("many(1, 2, 3)") == 3
    assert [(await sql.error(f"SELECT {call}")).code for call in ("fact()", "fact(1000)")] == [10104, 10112]
    assert (await sql.error("CREATE FUNCTION many() { 1 }")).code == 10102
    await sql("CREATE OR REPLACE FUNCTION many(a, b, c) { 0 }")
    assert await sql.value("many(1, 2, 3)") == 0

    await sql("CREATE SCOPE b.s")
    await sql("CREATE FUNCTION fact(n) { 'scoped' }", context=("b", "s"))
    assert await sql("SELECT RAW [fact(3), default:fact(3)]", context=("b", "s")) == [["scoped", 6]]
    assert await sql.value("b.s.fact(3)") == "scoped"
    await sql("DROP SCOPE b.s")
    await sql("CREATE SCOPE b.s")
    await sql("DROP FUNCTION many")
    assert await sql("SELECT RAW identity.name FROM system:functions") == ["fact"]


async def test_prepared_statements_belong_to_their_owner(sql):
    await sql("PREPARE twice FROM SELECT RAW 2 * $1", owner="ann")
    assert (
        await sql("EXECUTE twice", 4, owner="ann") == await sql("EXECUTE twice USING [4]", owner="ann") == [8]
    )
    assert (await sql.error("EXECUTE twice", 4, owner="bob")).code == 4040
    assert (await sql.error("PREPARE twice AS SELECT 1", owner="ann")).code == 4060
    await sql("PREPARE FORCE twice AS SELECT RAW 1", owner="ann")
    assert await sql("EXECUTE twice", owner="ann") == [1]


async def test_infer(sql):
    cats = [{"type": "cat", "lives": n, "toys": ["ball"]} for n in range(6)]
    await sql.load("b", [*cats, {"make": "x", "wheels": 4}])
    [[cat, car]] = await sql("INFER b WITH {'num_sample_values': 2}")
    assert (cat["Flavor"], cat["#docs"], car["#docs"]) == ('`type` = "cat"', 6, 1)
    assert cat["properties"]["lives"] == {"#docs": 6, "%docs": 100, "samples": [0, 1], "type": "number"}
    assert cat["properties"]["toys"]["items"] == {"type": "string"}


async def test_rights_are_checked_on_every_way_to_a_keyspace(sql):
    await sql.load("open", [1])
    await sql.load("secret", [2])
    await sql("CREATE PRIMARY INDEX ON secret")
    await sql("CREATE FUNCTION peek() { (SELECT RAW s FROM secret s) }")
    await sql("PREPARE p FROM SELECT 1 FROM secret")

    may = Principal("ann", (Role("data_reader", "open"),)).may

    for statement in [
        "SELECT 1 FROM secret",
        "SELECT (SELECT 1 FROM secret) FROM open",
        "SELECT 1 FROM open JOIN secret ON TRUE",
        "SELECT peek()",
        "SELECT EVALUATE('SELECT 1 FROM secret')",
        "EXECUTE p",
        "EXPLAIN SELECT 1 FROM secret",
        "INFER secret",
        "UPSERT INTO open VALUES ('k', 1)",
        "CREATE INDEX IF NOT EXISTS i ON open(a)",
        "CREATE OR REPLACE FUNCTION f() { 1 }",
    ]:
        await sql(statement)  # Its plan is now kept.
        assert (await sql.error(statement, may=may)).code == 13014, statement
    assert (await sql.error("SELECT 1 FROM absent", may=may)).code == 13014
    assert await sql("SELECT RAW name FROM system:keyspaces", may=may) == ["open"]
    assert await sql("SELECT RAW name FROM system:indexes", may=may) == ["i"]


async def test_statements_that_only_tune_are_checked_and_accepted(sql):
    await sql.load("t", [{"a": 1}])
    await sql("CREATE INDEX i ON t(a)")
    for statement in [
        "ALTER INDEX i ON @ WITH {'action': 'replica_count', 'num_replica': 1}",
        "ANALYZE COLLECTION @(a, DISTINCT b)",
        "UPDATE STATISTICS FOR INDEX i ON @",
        "UPDATE STATISTICS FOR @ DELETE STATISTICS (a)",
        "ANALYZE @ DELETE ALL",
    ]:
        assert await sql(statement.replace("@", "t")) == []
        assert (await sql.error(statement.replace("@", "absent"))).code == 12003
    assert (await sql.error("ALTER INDEX t.j WITH {}")).code == 12016


async def test_alter_collection_sets_the_longest_life(sql):
    await sql.load("t", [])
    await sql("CREATE COLLECTION t._default.c")
    await sql("ALTER COLLECTION t._default.c WITH {'maxTTL': 60}")
    assert await sql("INSERT INTO t._default.c VALUES ('a', 1) RETURNING RAW META().expiration > 0") == [True]
    assert await sql("SELECT RAW count FROM system:keyspaces_info WHERE name = 'c'") == [1]


async def test_a_function_is_explained_and_an_array_inferred(sql):
    await sql.load("t", [])
    await sql("CREATE FUNCTION one(id) { (SELECT * FROM t USE KEYS id) }")
    assert "KeyFetch" in await sql.plan("FUNCTION one")
    [[flavor]] = await sql("INFER [{'a': 1}, {'a': 2}] WITH {'dictionary_threshold': 3}")
    assert flavor["properties"]["a"]["samples"] == [1, 2]


async def test_any_statement_can_be_prepared(sql):
    await sql.load("b", [{"a": 1}])
    [prepared] = await sql("PREPARE CREATE INDEX i ON b(a)")
    assert await sql("SELECT RAW name FROM system:indexes") == []
    await sql(f"EXECUTE `{prepared['name']}`")
    assert await sql("SELECT RAW name FROM system:indexes") == ["i"]
    for statement in ("INFER b", "EXPLAIN SELECT * FROM b"):
        assert await sql(f"PREPARE {statement}", auto_execute=True) == await sql(statement)
    await sql("PREPARE DROP INDEX i ON b", auto_execute=True)
    assert await sql("SELECT RAW name FROM system:indexes") == []
    await sql("PREPARE again AS CREATE PRIMARY INDEX ON b")
    assert (await sql.error("EXECUTE again", may=Principal("ann", ()).may)).code == 13014
    assert (await sql.error("PREPARE loop AS EXECUTE loop")).code == 3000


@pytest.mark.parametrize("mark", ["", "$"])
async def test_a_functions_parameters_can_give_the_direction_and_the_place_of_nulls(sql, mark):
    order = f"ORDER BY n {mark}way NULLS {mark}place"
    await sql(f"CREATE FUNCTION ordered(way, place) {{ (SELECT RAW n FROM [2, NULL, 1] n {order}) }}")
    calls = "SELECT RAW ordered(way, place) FROM ['ASC', 'desc'] way, ['first', 'last'] place"
    assert await sql(calls) == [[None, 1, 2], [1, 2, None], [None, 2, 1], [2, 1, None]]
    assert 'must be "desc" or "asc"' in str(await sql.error("SELECT ordered('up', 'last')"))
    assert (await sql.error("SELECT 1 FROM [1] n ORDER BY n descending")).code == 3000


async def test_a_function_can_take_its_direction_from_the_request(sql):
    await sql("CREATE FUNCTION ordered() { (SELECT RAW n FROM [2, 3, 1] n ORDER BY n $1) }")
    assert [await sql("SELECT RAW ordered()", way) for way in ("desc", "asc")] == [[[3, 2, 1]], [[1, 2, 3]]]


@pytest.mark.parametrize("literal", ["1e999", "[1e999]", '{"a": [-1e999]}'])
async def test_a_number_that_is_too_large_is_refused_wherever_it_stands(sql, literal):
    assert "too large" in str(await sql.error(f"SELECT {literal}"))


async def test_trimming_by_a_huge_list_takes_one_pass(sql):
    text, characters = "é" * 2_000_000 + "-é-" + "é" * 2_000_000, "ā" * 2_000_000 + "é"
    rows = await sql(
        "SELECT RAW [TRIM($1, $2), LENGTH(LTRIM($1, $2)), LENGTH(RTRIM($1, $2))]", text, characters
    )
    assert rows == [["-é-", 4_000_004, 4_000_004]]


async def test_a_users_keys_share_the_room_for_names_but_cannot_crowd_the_user_out(sql, monkeypatch):
    monkeypatch.setattr("tidemill.query.prepared.MAX_NAMED", 3)
    await sql("PREPARE mine AS SELECT 1", user="ann", owner="password")
    for number in range(4):
        await sql(f"PREPARE p{number} AS SELECT 1", user="ann", owner="key")
    listing = "SELECT RAW name FROM system:prepareds"
    assert [await sql(listing, owner=owner) for owner in ("password", "key")] == [["mine"], ["p2", "p3"]]

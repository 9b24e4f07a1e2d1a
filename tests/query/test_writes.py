import asyncio

import pytest

from tidemill import tuning
from tidemill.documents.mutations import Put, tombstone
from tidemill.query import digits
from tidemill.query.errors import QueryError
from tidemill.values.json import dumps, loads

ORDER = {
    "n": 1,
    "lines": [{"id": "a", "parts": [{"ok": 0}]}, {"id": "b", "parts": [{"ok": 0}]}],
    "to": {"x": 1},
}


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ("SET n = n + 1, was = n", {"n": 2, "was": 1}),
        ("SET `to` = {}, `to`.y = 2, absent.z = 3", {"to": {"y": 2}}),
        ("SET `to`.x = MISSING", {"to": {}}),
        ("SET lines[i] = l.id FOR i:l IN lines END", {"lines": ["a", "b"]}),
        ("UNSET lines[i] FOR i:l IN lines END", {"lines": []}),
        (
            "SET p.ok = l.id FOR p IN l.parts FOR l IN lines WHEN l.id = 'b' END "
            "UNSET l.id FOR l IN lines END",
            {"lines": [{"parts": [{"ok": 0}]}, {"parts": [{"ok": "b"}]}]},
        ),
    ],
)
async def test_set_and_unset(sql, change, changed):
    await sql.load("t", [ORDER])
    assert await sql(f"UPDATE t {change} RETURNING t.*") == [ORDER | changed]
    assert await sql("SELECT RAW t FROM t") == [ORDER | changed]


async def test_an_update_changes_neither_its_parameters_nor_its_literals(sql):
    await sql.load("t", [{"n": 1}, {"n": 2}])
    given = [{"a": 0}]
    statement = "UPDATE t SET o = {'seen': []}, o.seen[0] = n, v.a = 1 FOR v IN $1 END RETURNING RAW o.seen"
    assert await sql(statement, given) == [[1], [2]]
    assert given == [{"a": 0}]


async def test_an_insert_goes_on_past_duplicates_and_reports_each(sql):
    await sql.load("t", {"a": 1, "b": 2})
    with sql.engine.start(
        sql.request("INSERT INTO t VALUES ('a', 0), ('c', 3), ('b', 0) RETURNING RAW t")
    ) as cursor:
        assert await cursor.next() == [3]
        with pytest.raises(QueryError) as raised:
            await cursor.next()
    assert [each.reason["code"] for each in (raised.value, *raised.value.others)] == [17012, 17012]
    assert cursor.outcome.mutation_count == 1
    assert await sql("SELECT RAW t FROM t ORDER BY t") == [1, 2, 3]


async def test_a_statement_does_not_see_its_own_writes(sql):
    await sql.load("t", [{"n": n} for n in range(500)])
    await sql("INSERT INTO t (KEY UUID(), VALUE d) SELECT d FROM t d")
    await sql("UPDATE t SET n = n + 1")
    assert await sql("SELECT COUNT(*) c, MAX(n) m FROM t") == [{"c": 1000, "m": 500}]
    assert len(await sql("DELETE FROM t WHERE n > 100 LIMIT 300 RETURNING n")) == 300
    assert await sql("SELECT RAW COUNT(*) FROM t") == [700]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET n = n + 1, t.[$1] = true",
        "UPDATE t USE KEYS 'k0' SET n = n + 1, t.[$1] = true",
        "UPDATE t LET next = n + 1 SET n = next, t.[$1] = true WHERE next > 0 LIMIT 1",
        "MERGE INTO t USING [1] s ON META(t).id = 'k0' "
        "WHEN MATCHED THEN UPDATE SET t.n = t.n + s, t.[$1] = true",
    ],
)
async def test_concurrent_updates_of_one_document_all_take_effect(sql, statement):
    await sql.load("t", [{"n": 0}])
    names = [f"f{number}" for number in range(12)]
    returned = await asyncio.gather(*(sql(statement + " RETURNING RAW t.n", name) for name in names))
    assert sorted(returned) == [[n] for n in range(1, 13)]
    assert await sql("SELECT RAW t FROM t") == [{"n": 12} | dict.fromkeys(names, True)]


@pytest.mark.parametrize("statement", ["UPDATE t SET taken = true", "DELETE FROM t"])
async def test_a_document_that_no_longer_matches_is_left_alone(sql, statement):
    await sql.load("t", [{"taken": False}] * 3)
    taking = statement + " WHERE NOT taken RETURNING RAW META().id"
    returned = await asyncio.gather(*(sql(taking) for _ in range(12)))
    assert sorted(key for keys in returned for key in keys) == ["k0", "k1", "k2"]


async def test_of_concurrent_merges_one_inserts_and_the_rest_update(sql):
    await sql.load("t", {})
    merge = (
        "MERGE INTO t USING ['k'] s ON META(t).id = s WHEN MATCHED THEN UPDATE SET t.n = t.n + 1 "
        "WHEN NOT MATCHED THEN INSERT (KEY s, VALUE {'n': 1})"
    )
    await asyncio.gather(*(sql(merge) for _ in range(12)))
    assert await sql("SELECT RAW n FROM t") == [12]


async def test_expiry(sql):
    await sql.load("t", {})
    await sql("INSERT INTO t VALUES ('k', {}, {'expiration': 4000000000})")
    touch = "UPDATE t SET a = 1 RETURNING RAW META().expiration"
    assert await sql(touch, preserve_expiry=True) == [4_000_000_000]
    assert await sql(touch) == [0]
    [expiry] = await sql("UPDATE t SET META().expiration = 60 RETURNING RAW META().expiration")
    assert expiry == pytest.approx(sql.database.clock.now() + 60, abs=30)
    await sql("UPDATE t SET META().expiration = 1000000000")
    assert await sql("SELECT 1 FROM t") == await sql("SELECT 1 FROM t USE KEYS 'k'") == []


async def test_merge(sql):
    await sql.load("t", {"a": {"id": "a", "n": 1}, "b": {"id": "b", "n": 1}})
    statement = """MERGE INTO t USING $1 s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET t.n = t.n + s.n WHERE s.n > 0
        WHEN MATCHED THEN DELETE
        WHEN NOT MATCHED THEN INSERT (KEY s.id, VALUE s)"""
    await sql(statement, [{"id": "a", "n": 2}, {"id": "b", "n": 0}, {"id": "c", "n": 5}])
    assert await sql("SELECT RAW [id, n] FROM t ORDER BY id") == [["a", 3], ["c", 5]]
    assert (await sql.error(statement, [{"id": "a", "n": 1}] * 2)).code == 5320
    assert (await sql.error(statement, [{"id": "z", "n": 1}] * 2)).code == 5330


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("INSERT INTO t VALUES (1, {})", "must be a string"),
        ("INSERT INTO t VALUES ('', {})", "1 to 250 bytes"),
        ("UPSERT INTO t VALUES ('k0', MISSING)", "MISSING"),
        ("UPSERT INTO t VALUES ('k0', {}, {'expiration': -1})", "expiration"),
        ("UPSERT INTO t VALUES ('k0', '\\ud800')", "surrogate"),
        ("UPDATE t SET META().id = 'x'", "Cannot change"),
        ("UPDATE t SET v = 1 FOR v IN lines END", "FOR i:v"),
        ("DELETE FROM system:indexes", "read-only"),
    ],
)
async def test_a_bad_write_says_why_and_changes_nothing(sql, statement, words):
    await sql.load("t", [ORDER])
    assert words in (await sql.error(statement)).message
    assert await sql("SELECT RAW t FROM t") == [ORDER]


@pytest.mark.parametrize("indexed", [False, True])
async def test_uncommitted_writes_are_seen_and_changes_are_handed_back(sql, indexed):
    collection = await sql.load("t", {"kept": {"n": 1}, "changed": {"n": 2}, "gone": {"n": 3}})
    if indexed:
        await sql("CREATE INDEX by_n ON t(n)")
    versions = [Put(key, dumps({"n": n})).apply(None, None) for key, n in (("changed", 0), ("new", 4))]
    pending = {collection.id: {each.key: each for each in (*versions, tombstone("gone"))}}
    for statement, rows in {
        "SELECT RAW META().id FROM t WHERE n > 0 ORDER BY n DESC LIMIT 5": ["new", "kept"],
        "SELECT RAW n FROM t USE KEYS ['gone', 'new', 'changed']": [4, 0],
        "SELECT RAW META().id FROM t WHERE META().id LIKE 'n%'": ["new"],
        "SELECT RAW COUNT(*) FROM t JOIN t u ON u.n = t.n + 1": [1],
        "SELECT RAW COUNT(*) FROM t": [3],
    }.items():
        assert await sql(statement, pending=pending) == rows, statement

    with sql.engine.start(sql.request("UPDATE t SET n = n + 10 WHERE n > 0", pending=pending)) as cursor:
        await cursor.next()
    writes = cursor.outcome.writes[collection.id]
    assert {key: loads(each.body) for key, each in writes.items()} == {"kept": {"n": 11}, "new": {"n": 14}}
    assert cursor.outcome.reads.keys == {
        collection.id: {"kept": (await sql.database.get(collection, "kept")).seq}
    }
    assert await sql("SELECT RAW n FROM t ORDER BY n") == [1, 2, 3]
    assert (await sql.error("INSERT INTO t VALUES ('new', 1)", pending=pending)).reason["code"] == 17012
    assert (await sql.error("CREATE SCOPE t.s", pending={})).code == 3100


async def test_xattrs_are_written_and_outlive_an_update(sql):
    await sql.load("t", [])
    await sql("INSERT INTO t VALUES ('a', {'n': 1}, {'xattrs': {'audit': {'by': 'ann'}, 'old': 1}})")
    await sql("UPDATE t SET META().xattrs.audit.n = n UNSET META().xattrs.old")
    await sql("UPDATE t SET n = 2")
    assert await sql("SELECT RAW [t, META().xattrs] FROM t") == [[{"n": 2}, {"audit": {"by": "ann", "n": 1}}]]
    assert (await sql.error("UPDATE t SET META().xattrs._sync = 1")).code == 5030


async def test_the_parts_of_a_new_document_cannot_be_mistaken(sql):
    await sql.load("t", [])
    for columns in ("VALUE, KEY", "KEY, OPTIONS"):
        assert (await sql.error(f"INSERT INTO t ({columns}) VALUES ('a', 'b')")).code == 3000
    merge = "MERGE INTO t USING [{'id': $1}] s ON META(t).id = s.id WHEN NOT MATCHED THEN INSERT "
    for key, parts in enumerate(["s.id", "s.id, VALUE s", "KEY s.id, s, {}", "s.id, OPTIONS {}"]):
        assert await sql(f"{merge} ({parts}) RETURNING RAW t", str(key)) == [{"id": str(key)}]


FRACTIONS = b'{"p":1.50,"q":[0.12345678901234567890123,2.0,1e2],"r":0.5}'


@pytest.mark.parametrize("with_columns", [False, True])
@pytest.mark.parametrize(
    "statement",
    [
        "UPSERT INTO u (KEY 'k', VALUE t) SELECT t FROM t",
        "UPSERT INTO u (KEY 'k') SELECT p, [q[0], q[1], q[2]] AS q, r FROM t WHERE r > 0 ORDER BY p LIMIT 1",
        "UPSERT INTO u (KEY 'k') SELECT x AS p, t.q, 1 / 2 AS r FROM u JOIN t ON KEYS 'a' LET x = t.p",
        "UPDATE u SET u = (SELECT RAW t FROM t)[0]",
        "MERGE INTO u USING t ON TRUE WHEN MATCHED THEN UPDATE SET u.p = t.p, u.q = t.q, u.r = t.r",
    ],
)
async def test_fractions_that_are_copied_keep_their_text(sql, monkeypatch, statement, with_columns):
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 0 if with_columns else 100)
    source, target = await sql.load("t", []), await sql.load("u", {"k": {}})
    await sql.database.mutate(source, [Put("a", FRACTIONS)])
    await sql(statement)
    assert (await sql.database.get_many(target, ["k"]))["k"].body == FRACTIONS


async def test_a_copied_integer_negative_zero_keeps_its_sign(sql):
    body = rb'{"a":-0,"b":[0,-0,1e-0,-0.0,-0e1],"c":"\\","d":"\" -0 ,"}'
    source, target = await sql.load("t", []), await sql.load("u", [])
    await sql.database.mutate(source, [Put("a", body)])
    await sql("INSERT INTO u (KEY 'k' || TO_STRING(t.a), VALUE t) SELECT t FROM t")
    assert (await sql.database.get_many(target, ["k0"]))["k0"].body == body


async def test_copied_fractions_keep_their_text_through_an_index_and_a_sort_on_disk(sql, monkeypatch):
    monkeypatch.setattr(digits, "FEWEST_FORGOTTEN", 10)
    source, target = await sql.load("t", []), await sql.load("u", [])
    bodies = {f"k{n}": b'{"p":%d.5%s}' % (n // 2, b"0" * (n % 3)) for n in range(4000)}
    await sql.database.mutate(source, [Put(key, body) for key, body in bodies.items()])
    await sql("CREATE INDEX by_p ON t(p)")
    statement = "INSERT INTO u (KEY id, VALUE {p}) SELECT META().id, p FROM t WHERE p > 0 ORDER BY -p"
    await sql(statement, memory_quota=1 << 20)
    copies = await sql.database.get_many(target, list(bodies))
    assert {key: copy.body for key, copy in copies.items()} == bodies

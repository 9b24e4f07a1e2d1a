"""What is handed to DuckDB, the files that it reads, and the limits that it runs under."""

import asyncio
import random
import shutil

import msgspec
import pytest
from servers import ServerProcess, eventually

from tidemill import tuning
from tidemill.columns import duck, files, tables
from tidemill.columns.duck import Failed, Parameters
from tidemill.columns.lens import NO_LENS
from tidemill.documents.mutations import Remove
from tidemill.feed import local
from tidemill.query.functions.encoding import encode
from tidemill.query.operators import decoding

TOTALS = "SELECT RAW [kind, SUM(n)] FROM t GROUP BY kind ORDER BY kind"
ENDLESS = "SELECT RAW COUNT(*) FROM t a, t b, t c, t d WHERE a.n * b.n + c.n * d.n = 1009"


def order(n):
    return {
        "n": n,
        "kind": "ab"[n % 2],
        "ship": {"city": f"c{n % 7}"},
        "tags": ["x", f"t{n % 3}"],
        "day": "2024-03-05",
    }


@pytest.fixture
async def orders(sql, monkeypatch):
    """A thousand orders that have columns."""
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 500)
    monkeypatch.setattr(tables, "TAIL_CHANGES", 100)
    collection = await sql.load("t", [order(n) for n in range(1000)])
    assert not sql.folder.exists()
    assert "Columnar" not in await sql.plan(TOTALS)
    await sql(TOTALS)
    await sql.columns_catch_up()
    return collection


async def handed_over(sql, statement):
    [explained] = await sql(f"EXPLAIN {statement}")
    below = explained["plan"]["child"]
    return below["handed_over"]["#operator"] if below["#operator"] == "Columnar" else None


@pytest.mark.parametrize(
    "odd", [{}, {"n": "x", "kind": [1], "ship": 3, "tags": {}}, {"n": 2**70, "kind": None}]
)
async def test_all_below_the_projection_is_handed_over_despite_odd_documents(sql, orders, odd):
    await sql.load("t", {"odd": odd | {f"junk{n}": n for n in range(700)}})
    assert await handed_over(sql, TOTALS)
    await sql.columns_catch_up()
    for statement, top in {
        TOTALS: "Sort",
        "SELECT * FROM t WHERE n * 3 < 10 AND ANY v IN tags SATISFIES v LIKE 't%' END": "Read",
        "SELECT ship.city, MAX(n), AVG(n / 2) FROM t GROUP BY ship.city HAVING COUNT(*) > 1": "Filter",
        "SELECT t FROM t ORDER BY n DESC LIMIT 10": "Limit",
        "SELECT v, COUNT(*) FROM t UNNEST t.tags v GROUP BY v": "Group",
        "SELECT a.kind, b.ship FROM t a LEFT JOIN t b ON a.n = b.n + 1": "Join",
        "SELECT DISTINCT kind FROM t": "DistinctRows",
        "SELECT RANK() OVER (PARTITION BY kind ORDER BY n) FROM t": "Window",
        "SELECT m, COUNT(*) FROM t GROUP BY DATE_PART_STR(day, 'month') AS m": "Let",
        "SELECT MEDIAN(n) FROM t": None,
    }.items():
        assert await handed_over(sql, statement) == top, statement
    assert await sql("SELECT RAW junk5 FROM t WHERE junk5 = 5") == [5]


@pytest.mark.parametrize(
    ("odd", "text"),
    [({"kind": "ß"}, "kind"), ({"ship": {"city": "ß"}}, "ship.city"), ({"tags": ["ß"]}, "tags[0]")],
)
async def test_one_text_beyond_ascii_keeps_its_field_from_duckdbs_own_letter_case(sql, orders, odd, text):
    statement = f"SELECT RAW COUNT(*) FROM t WHERE UPPER({text}) = UPPER('ß')"
    await sql.load("t", {"odd": odd})
    assert await sql(statement) == [1]
    await sql.columns_catch_up()
    assert await sql(statement) == [1]
    assert await handed_over(sql, statement) == "Group"


async def test_no_function_is_looked_up_by_a_sum_that_may_round_otherwise_next_time(sql, orders):
    statement = "SELECT RAW kind FROM t GROUP BY kind HAVING ROUND(SUM({})) > 0"
    assert await handed_over(sql, statement.format("n")) == "Filter"
    assert await handed_over(sql, statement.format("n / 3")) is None
    assert "Columnar" in await sql.plan(statement.format("n / 3"))


async def test_small_collections_and_short_scans_get_no_columns(sql, monkeypatch):
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 500)
    await sql.load("t", [order(n) for n in range(1000)])
    for _ in range(6):
        await sql.load("often", [order(n) for n in range(100)])
    await sql("SELECT SUM(n) FROM often")
    await sql("SELECT * FROM t WHERE n > 3 LIMIT 2")
    assert not sql.folder.exists()


async def test_a_smaller_collection_gets_its_columns_when_it_is_first_joined(sql, orders):
    await sql.load("u", [{"n": n} for n in range(200)])
    assert await sql("SELECT RAW SUM(u.n) FROM t JOIN u ON u.n = t.n") == [19_900]
    assert len(list(sql.folder.rglob("manifest"))) == 2
    assert sql.engine.columns.statements == {"answered": 1}


async def test_users_text_is_never_sql(sql, orders):
    name = "x\"'); DROP TABLE t; -- $p0 {0}"
    await sql.load("t", {"quoted": {name: name}})
    await sql.columns_catch_up()
    statement = f"SELECT RAW `{name}` FROM t WHERE `{name}` LIKE $1 AND `{name}` = $1"
    [explained] = await sql(f"EXPLAIN {statement}", name)
    assert "DROP" not in explained["plan"]["child"]["sql"]
    assert await sql(statement, name) == [name]


async def test_duckdb_opens_no_file_outside_its_folder(sql, orders, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("1")
    with (
        pytest.raises(Failed, match="Permission"),
        sql.engine.columns.instances.one(1 << 28, 0, lambda: None) as duck,
    ):
        duck.run(f"SELECT * FROM read_text('{outside}')", Parameters())


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*.rows", flip),
        ("*.rows", lambda file: file.unlink()),
        ("*.keys", flip),
        ("*.dead", lambda file: file.write_bytes(b"")),
        ("manifest", flip),
        ("0", shutil.rmtree),
    ],
)
async def test_damaged_files_are_rebuilt(sql, orders, monkeypatch, pattern, harm, is_running):
    monkeypatch.setattr(files, "ALWAYS_MERGED_BYTES", 0)
    await sql("UPDATE t USE KEYS 'k0' SET n = 7")
    await sql.columns_catch_up()
    if not is_running:
        await sql.stop()
    for file in list(sql.folder.rglob(pattern)):
        harm(file)
    if not is_running:
        await sql.start()
    await sql("UPDATE t USE KEYS 'k1' SET n = 0")
    for _ in range(2):
        assert await sql(TOTALS) == [["a", 249_507], ["b", 249_999]]
        await sql.columns_catch_up()
    assert await handed_over(sql, TOTALS)


async def test_a_file_that_changes_while_it_is_read_gives_no_wrong_answer(sql, orders, monkeypatch):
    await sql.load("other", [order(n) | {"n": 1} for n in range(1000)])
    await sql(TOTALS.replace("FROM t", "FROM other"))
    await sql.columns_catch_up()
    ours, theirs = (next(each.folder.glob("*.rows")) for each in sql.engine.columns.followers.all())
    run = duck.Instance.run

    def swap_and_run(instance, *arguments):
        monkeypatch.setattr(duck.Instance, "run", run)
        shutil.copy(theirs, ours)
        return run(instance, *arguments)

    monkeypatch.setattr(duck.Instance, "run", swap_and_run)
    assert await sql(TOTALS) == [["a", 249_500], ["b", 250_000]]


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("ATAN2(v, -1)", [0.0, -0.0]),
        ("POWER(v, -1) > 0", [0.0, -0.0]),
        ("v * 0", [10**400, 1]),
        ("v / 1e100", [10**400, 1]),
        ("-1 - v", [-(2**63), 2**63]),
    ],
)
async def test_numbers_at_the_edges_give_the_same_text(sql, monkeypatch, expression, values):
    await sql.load("t", [{"v": value} for value in values])
    statement = f"SELECT RAW x FROM t LET x = {expression} ORDER BY META().id"
    expected = encode(await sql(statement))
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 0)
    assert encode(await sql(statement)) == expected


@pytest.mark.parametrize("spellings", [[float(2**62), 2**62], [{"y": 1, "x": 2}, {"x": 2, "y": 1}]])
async def test_a_group_shows_its_key_as_its_first_row_has_it(sql, monkeypatch, spellings):
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 0)
    for values in (spellings, spellings[::-1]):
        await sql.load("t", [{"v": value} for value in values])
        first, _ = await sql("SELECT RAW v FROM t WHERE v IS VALUED")
        assert encode(await sql("SELECT RAW v FROM t GROUP BY v")) == encode([first])
    assert sql.engine.columns.statements == {"answered": 4}


async def test_columns_outlast_a_restart(sql, orders):
    before = set(sql.folder.rglob("*.rows"))
    await sql.stop()
    await sql.start()
    assert await handed_over(sql, TOTALS)
    assert set(sql.folder.rglob("*.rows")) == before


async def test_files_are_compacted_and_older_snapshots_stay_right(sql, orders, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_MERGED_BYTES", 0)
    monkeypatch.setattr(local, "COMMIT_CHANGES", 50)
    chance, expected = random.Random(0), {f"k{n}": n for n in range(1000)}
    request = sql.request("SELECT RAW SUM(n) FROM t")
    for _ in range(25):
        with sql.database.store.snapshot() as older:
            older.heads(orders.id)
            total = sum(expected.values())
            changed = {
                f"k{chance.randrange(1000)}": chance.randrange(100) for _ in range(chance.choice([5, 150]))
            }
            await sql.load("t", {key: order(n) for key, n in changed.items()})
            expected |= changed
            await sql.database.mutate(orders, [Remove(expected.popitem()[0])])
            assert await sql(request.statement) == [sum(expected.values())]
            await sql.columns_catch_up()
            assert list(sql.engine.execution_in(older, request).batches()) == [[total]]
    assert sql.engine.columns.statements["answered"] > 30
    [follower] = sql.engine.columns.followers.all()
    segments = follower.copy.version_for(follower.followed).manifest.segments
    assert len(segments) < 5
    assert sum(segment.rows for segment in segments) < 1.2 * len(expected)
    assert follower.rebuilds == 0


async def test_a_collection_over_the_budget_is_scanned(sql, orders, monkeypatch):
    monkeypatch.setattr(tuning, "COLUMNS_DISK_BYTES", 100)
    await sql("UPDATE t SET n = 1")
    with pytest.raises(OSError, match="COLUMNS_DISK_BYTES"):
        await sql.columns_catch_up()
    assert await sql(TOTALS) == [["a", 500], ["b", 500]]


async def test_a_timeout_and_a_cancellation_stop_duckdb(sql, orders):
    assert await handed_over(sql, ENDLESS)
    assert (await sql.error(ENDLESS, timeout_seconds=0.2)).code == 1080
    with sql.engine.start(sql.request(ENDLESS)) as cursor:
        pulling = asyncio.create_task(cursor.next())
        await asyncio.sleep(0.2)
        cursor.stop()
        with pytest.raises(Exception, match="stopped"):
            await pulling
    assert await sql(TOTALS) == [["a", 249_500], ["b", 250_000]]


async def test_duckdb_spills_a_group_that_is_larger_than_the_quota(sql, orders):
    statement = """SELECT RAW [a.n, b.n, c.n] FROM t a, t b, t c WHERE c.n < 3 GROUP BY a.n, b.n, c.n
        ORDER BY COUNT(*) DESC, a.n + b.n + c.n DESC LIMIT 1"""
    assert await sql(statement, memory_quota=200 << 20) == [[999, 999, 2]]
    assert sql.engine.columns.statements == {"answered": 1}


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT RAW [k, COUNT(*), ARRAY_AGG(r.n)] FROM $1 r GROUP BY r.k AS k",
        "SELECT RAW [a.n, b.n] FROM $1 a JOIN $1 b ON a.k = b.k AND a.n != b.n",
        "SELECT RAW [a.n, b.n] FROM $1 a LEFT JOIN $1 b ON a.k = b.n + 0.0",
        "SELECT RAW [a.n, ARRAY_LENGTH(b)] FROM $1 a LEFT NEST $1 b ON a.n = b.k",
        "SELECT RAW [r.n, RANK() OVER (PARTITION BY r.k ORDER BY r.n), LAG(r.n) OVER w] FROM $1 r "
        "WINDOW w AS (PARTITION BY r.n % 999 ORDER BY r.n)",
    ],
)
async def test_the_operators_spill_groups_joins_and_windows(sql, statement):
    chance = random.Random(0)
    rows = [{"n": n, "k": chance.choice([chance.randrange(30_000), [n // 2], f"{n}"])} for n in range(24_000)]
    spilled = await sql(statement, rows, memory_quota=6 << 20)
    assert sorted(map(repr, spilled)) == sorted(map(repr, await sql(statement, rows)))


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT DISTINCT RAW r.k FROM $1 r",
        "SELECT DISTINCT r.* FROM $1 r ORDER BY r.k DESC OFFSET 5",
        "SELECT RAW r.k FROM $1 r UNION SELECT RAW [r.k] FROM $1 r",
    ],
)
async def test_a_distinct_that_spills_keeps_its_order(sql, statement):
    chance = random.Random(0)
    rows = [{"k": chance.choice([n := chance.randrange(6000), float(n), [n], f"{n}"])} for _ in range(20_000)]
    assert repr(await sql(statement, rows, memory_quota=3 << 19)) == repr(await sql(statement, rows))


async def test_whole_documents_are_parsed_a_few_at_a_time(sql, monkeypatch):
    await sql.load("t", [order(n) for n in range(5000)])
    sizes = []

    def measuring_decoder(array):
        return lambda text: sizes.append(len(text)) or msgspec.json.decode(text, type=array)

    monkeypatch.setattr(decoding, "_plain_decoder", measuring_decoder)
    assert sorted(await sql("SELECT RAW [n, META().id, t.day, OBJECT_LENGTH(t)] FROM t")) == [
        [n, f"k{n}", "2024-03-05", 5] for n in range(5000)
    ]
    assert max(sizes) < 2 * decoding.WHOLE_DOCUMENT_BYTES < sum(sizes)


async def test_a_wildcard_reads_the_collections_that_the_caller_may(sql):
    for name in ("web-1", "web-2", "webs"):
        await sql.load(name, [{"n": 1}, {"n": 2}])
    await sql("CREATE INDEX by_n ON `web-2`(n)")
    statement = "SELECT RAW [META(w).keyspace, META(w).id] FROM `web-*` w WHERE n = 2"
    assert await sql(statement) == [
        ["default:web-1._default._default", "k1"],
        ["default:web-2._default._default", "k1"],
    ]
    assert "by_n" in await sql.plan(statement)
    assert await sql(statement, may=lambda action, bucket, *_: bucket != "web-1") == [
        ["default:web-2._default._default", "k1"]
    ]
    await sql.load("web-3", [{"n": 2}])
    assert await sql("SELECT RAW COUNT(*) FROM `web-*`._default.`*` w JOIN webs s ON s.n = w.n") == [5]
    assert await sql("SELECT RAW COUNT(*) FROM `no[w]e?*`") == [0]
    assert "read-only" in (await sql.error("DELETE FROM `web-*`")).message


def test_a_killed_server_goes_on_with_its_columns_and_reports_them(tmp_path):
    def ask(statement):
        return list(server.client.query(statement))

    def metrics():
        lines = server.client.http.get("/metrics").text.splitlines()
        return {
            name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")
        }

    backlog = 'tidemill_column_backlog{keyspace="t._default._default"}'
    with ServerProcess(tmp_path, env={"TIDEMILL_COLUMNS_FROM_DOCUMENTS": "100"}) as server:
        server.client.ensure("t")
        ask("INSERT INTO t (KEY TO_STRING(n), VALUE {n}) SELECT n FROM ARRAY_RANGE(0, 12000) n")
        assert ask("SELECT RAW MAX(n) FROM t") == [11_999]
        eventually(lambda: metrics().get(backlog), 0)
        ask("DELETE FROM t USE KEYS '11999'")
        server.kill()
        server.start()
        assert ask("SELECT RAW MAX(n) FROM t") == [11_998]
        eventually(lambda: metrics()["tidemill_column_bytes"] > 0)
        assert metrics()['tidemill_column_statements_total{outcome="answered"}'] == 1
        assert metrics()[backlog.replace("backlog", "rebuilds_total")] == 0


async def test_a_build_in_many_steps_drops_the_versions_that_were_replaced_meanwhile(sql, monkeypatch):
    monkeypatch.setattr(local, "PAGE_ROWS", 50)
    monkeypatch.setattr(local, "COMMIT_CHANGES", 150)
    monkeypatch.setattr(files, "PAGE_ROWS", 50)
    monkeypatch.setattr(files, "STAGED_BYTES", 5000)
    monkeypatch.setattr(tuning, "COLUMNS_FROM_DOCUMENTS", 0)
    keys = [f"{n}{end}" for end in ["", '"\\\n\x1f', "é/\x7f\u2028😀"] for n in range(200)]
    collection = await sql.load("t", {key: order(1) for key in keys})
    follower = sql.engine.columns.follow(collection.id, NO_LENS)
    await asyncio.to_thread(follower.step, lambda: None)
    await sql.load("t", {key: order(3) for key in keys[::2]})
    await sql.columns_catch_up()
    assert await sql(TOTALS) == [["b", 1200]]
    assert (follower.rebuilds, follower.copy.count()) == (0, 600)

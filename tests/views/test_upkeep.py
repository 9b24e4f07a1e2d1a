"""Views kept current in a server's own process, where time can be moved and every size made tiny."""

import asyncio
import json
import random
from itertools import groupby

import msgspec
import pytest
from servers import until

from tidemill.documents.catalog import Keyspace
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.sweeper import Sweeper
from tidemill.feed import checkpoints
from tidemill.store import BINARY
from tidemill.values import sorter
from tidemill.views import InvalidDesign, Views, answering, changes, index, keys, rows, scripts, storage, tree

SHOP = Keyspace("shop")
EMIT_ALL = "function (doc) { for (const [key, value] of doc.rows) emit(key, value); }"
SUM = "function (keys, values) { return sum(values); }"


@pytest.fixture
def tiny(monkeypatch):
    """A few hundred rows then make a deep tree, spill in many runs, and are written in many steps."""
    for module, name, value in [
        (rows, "BLOCK_ROWS", 4),
        (answering, "ONE_CALL_ROWS", 4),
        (tree, "BRANCH_LINKS", 4),
        (sorter, "RUN_BYTES", 1000),
        (sorter, "FEWEST_BLOCKS_PER_STEP", 3),
        (changes, "PAGE_ROWS", 16),
        (storage, "WRITE_BYTES", 4000),
        (storage, "NODES_PER_SWEEP", 16),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
async def write(database):
    collection = await database.catalog.ensure(SHOP)

    async def write(documents, expiry=0):
        mutations = [
            Remove(key) if value is None else Put(key, json.dumps(value).encode(), expiry=expiry)
            for key, value in documents.items()
        ]
        await database.mutate(collection, mutations)

    return write


async def define(views, map_code, reduce_code=None, design="d"):
    body = {"views": {"v": {"map": map_code, "reduce": reduce_code}}}
    await views.put(SHOP, design, json.dumps(body).encode())


async def query(views, design="d", **parameters):
    sent = []

    async def send(text):
        sent.append(text)

    texts = [(n, v if n.endswith(("docid", "stale")) else json.dumps(v)) for n, v in parameters.items()]
    sent.append(await views.query(SHOP, design, "v", texts, b"", send))
    answer = json.loads(b"".join(sent))
    assert "errors" not in answer
    return answer["rows"]


async def status(views, design="d"):
    return (await views.status(SHOP, design))["v"]


def index_spaces(reader):
    return [space for space in reader.spaces() if space.startswith("view/")]


def no_nodes_are_leaked(reader):
    def size(space, link):
        if link is None or not link.height:
            return int(link is not None)
        node = reader.get_entry(space, b"n" + link.node.to_bytes(8))
        return 1 + sum(size(space, child) for child in msgspec.msgpack.decode(node, type=list[tree.Link]))

    def used(space):
        state = storage.read_state(reader, space)
        return sum(size(space, root) for root in (state.emitted, state.back_references, state.failures))

    return all(used(space) == reader.count_entries(space, b"n", b"o") for space in index_spaces(reader))


def random_key(choices):
    return [choices.randrange(4) for _ in range(choices.randrange(4))]


def random_query(choices):
    """Parameters, and a plain reading of them that applies to a list of all rows."""
    down, inclusive = choices.random() < 0.5, choices.random() < 0.5
    start, end = sorted([random_key(choices), random_key(choices)], reverse=down)
    first_id = f"d{choices.randrange(100)}"
    skip, limit, level = (
        choices.choice([0, 0, 1, 9]),
        choices.choice([0, 3, 999, 999]),
        choices.randrange(-1, 4),
    )
    parameters = {"startkey": start, "startkey_docid": first_id, "endkey": end, "descending": down}
    parameters |= {"inclusive_end": inclusive, "skip": skip, "limit": limit}
    parameters |= {-1: {"reduce": False}, 3: {"group": True}}.get(level, {"group_level": level})

    def before(left, right):
        return left > right if down else left < right

    def apply(every):
        found = [
            row
            for row in (every[::-1] if down else every)
            if not before((row["key"], row["id"]), (start, first_id))
            and (before(row["key"], end) or (inclusive and row["key"] == end))
        ]
        if level >= 0:
            groups = groupby(found, lambda row: row["key"][:level] if level else None)
            found = [{"key": key, "value": sum(row["value"] for row in group)} for key, group in groups]
        return found[skip : skip + limit]

    return parameters, apply


@pytest.mark.parametrize(("seed", "reduce_code"), [(1, "_sum"), (2, "_sum"), (3, SUM)])
async def test_a_view_kept_current_equals_one_built_from_nothing(database, write, tiny, seed, reduce_code):
    choices, clock, live = random.Random(seed), database.clock, {}

    def random_document():
        if choices.random() < 0.1:
            return {}  # the map throws
        return {
            "rows": [
                [random_key(choices), choices.randrange(99)] for _ in range(choices.choice([0, 1, 3, 12]))
            ]
        }

    async def change_something():
        ids = [f"d{choices.randrange(100)}" for _ in range(choices.choice([1, 5, 150]))]
        deleting, expiry = choices.choice([0.1, 0.1, 0.95]), choices.choice([0, 0, int(clock.now()) + 1000])
        documents = {key: None if choices.random() < deleting else random_document() for key in ids}
        await write(documents, expiry)
        live.update({key: (value, expiry) for key, value in documents.items()})
        if choices.random() < 0.2:
            clock.advance(2000)
            await Sweeper(database).expire()
            live.update({key: (None, 0) for key, (_, expires) in live.items() if expires})

    for _ in range(3):
        async with Views.running(database) as views:
            await define(views, EMIT_ALL, reduce_code)
            for _ in range(6):
                for _ in range(choices.randrange(1, 4)):
                    await change_something()
                documents = {key: value for key, (value, _) in live.items() if value is not None}
                every = [
                    {"id": identifier, "key": key, "value": value}
                    for identifier, document in documents.items()
                    for key, value in document.get("rows", [])
                ]
                every.sort(key=lambda row: (row["key"], row["id"]))
                assert await query(views, reduce=False) == every
                assert (await status(views))["failures"]["count"] == list(documents.values()).count({})
                for _ in range(15):
                    parameters, apply = random_query(choices)
                    assert await query(views, **parameters) == apply(every), parameters
            await change_something()  # the restart cuts its pass short

    async with Views.running(database) as views:
        await define(views, EMIT_ALL + " ", reduce_code, design="fresh")
        for parameters in ({"reduce": False}, {"group": True}, {}):
            assert await query(views, **parameters) == await query(views, "fresh", **parameters)
        assert (await status(views))["one_pass"] is None
        await until(lambda: database.store.read(no_nodes_are_leaked))


async def test_each_answer_is_of_one_instant_while_documents_move(database, write, tiny):
    choices = random.Random(1)

    async def move(ids):
        await write({f"d{n}": {"rows": [[choices.random(), 1]]} for n in ids})

    async def keep_moving():
        while True:
            await move(choices.sample(range(300), 40))

    await move(range(300))
    moving = asyncio.create_task(keep_moving())
    async with Views.running(database) as views:
        await define(views, EMIT_ALL, "_count")
        for stale in ["false", "ok"] * 4:
            assert await query(views, stale=stale) == [{"key": None, "value": 300}]
    moving.cancel()


async def test_a_change_rewrites_few_nodes_and_a_reduce_reads_few(database, write, monkeypatch):
    def next_node(reader):
        return storage.read_state(reader, *index_spaces(reader)).next_node

    await write({f"d{n}": {"rows": [[n, 1], [-n, 1]]} for n in range(20_000)})
    async with Views.running(database) as views:
        await define(views, EMIT_ALL, "_stats")
        await query(views)
        before = await database.store.read(next_node)
        await write({"d7": {"rows": [[15_000, 3]]}})
        await query(views)
        assert await database.store.read(next_node) - before <= 12

        reads = []
        monkeypatch.setattr(
            storage, "Tree", lambda root, read: tree.Tree(root, lambda n: reads.append(n) or read(n))
        )
        [row] = await query(views, startkey=-19_000, endkey=19_000)
        assert row["value"] == {"sum": 38_003, "count": 38_001, "min": 1, "max": 3, "sumsqr": 38_009}
        assert 0 < len(reads) <= 5


async def test_a_current_query_waits_for_expiry(database, write):
    await write({"brief": {"rows": [[1, 1]]}}, expiry=int(database.clock.now()) + 100)
    async with Views.running(database) as views:
        await define(views, EMIT_ALL)
        assert len(await query(views)) == 1
        database.clock.advance(200)
        asked = asyncio.create_task(query(views))
        await asyncio.sleep(0.05)
        await Sweeper(database).expire()
        assert await asked == []


async def test_runaway_code_is_stopped_and_the_rest_carries_on(database, write, monkeypatch):
    monkeypatch.setattr(changes, "PAGE_ROWS", 4)  # so that it is a long pass, which reads no metadata
    await write({"a": {}, "greedy": {"grows": True}, "m": {}, "stuck": {"loops": True}, "z": {}})
    async with Views.running(database, seconds=0.5) as views:
        await define(
            views,
            """function (doc, meta) {
              emit(meta.id);
              while (doc.loops);
              if (doc.grows) new Uint8Array(2 ** 31).fill(1);
            }""",
            "function (keys) { while (keys.includes('z')); return keys.length; }",
        )
        assert [row["id"] for row in await query(views, reduce=False)] == ["a", "m", "z"]
        assert await query(views, endkey="m") == [{"key": None, "value": 2}]
        found = await status(views)
        assert [failure["id"] for failure in found["failures"]["sample"]] == ["greedy", "stuck"]
        assert "time limit" in found["failures"]["sample"][1]["error"] and "time limit" in found["one_pass"]


@pytest.mark.parametrize(
    "source",
    [
        "function (doc, meta) { emit(meta.id, meta.expiration); }",
        "function (doc) { emit(arguments[1].id, arguments[1].expiration); }",
        "(doc, { id, expiration }) => emit(id, expiration)",
        "(function (f) { return (doc, m) => emit(m.id, f(m)); })((m) => m['expiration'])",
    ],
)
async def test_a_long_pass_has_metadata_however_the_map_reaches_it(database, write, tiny, source):
    expiry = int(database.store.clock.now()) + 10**8
    await write({f"{n:02}": {} for n in range(40)}, expiry)
    async with Views.running(database) as views:
        await define(views, source)
        assert [row["value"] for row in await query(views)] == [expiry] * 40


READERS_OF_LARGE_DOCUMENTS = {
    "emit(doc.n, [doc?.größe, doc.inner?.id, doc.absent === undefined, doc.length])": True,
    "for (const each of [...doc.list ?? []]) emit(`${doc.n}`, each)": True,
    "emit(meta.id, meta)": True,
    "emit(doc.n, Object.keys(doc).length)": False,
    "emit(doc.n, doc['no' + 'te']?.length)": False,
    "emit(doc.n, doc.hasOwnProperty('note'))": False,
    "emit(doc.n, d\\u006fc.note?.length)": False,
    "doc.f = ({}).valueOf; emit(doc.n, (doc.f /* */)?.().note?.length)": False,
    "Object.prototype.__defineGetter__('f', ({}).valueOf); emit(doc.n, doc.f.note?.length)": False,
}


@pytest.mark.parametrize(("code", "is_trimmed"), READERS_OF_LARGE_DOCUMENTS.items())
async def test_a_long_pass_gives_the_map_all_that_it_reads(
    database, write, tiny, monkeypatch, code, is_trimmed
):
    large = {"note": "x" * 3000, "größe": 1, "inner": {"id": 2**53 + 1}, "list": [None, "é"]}
    await write({f"{n:02}": large | {"n": n} if n % 9 else ["x" * 3000] for n in range(40)})
    await write({"07": None})
    await database.mutate(database.catalog.collection(SHOP), [Put("binary", b"\x1e{}", kind=BINARY)])
    monkeypatch.setattr(changes, "PAGE_BYTES", 7000)
    sent, call = [], scripts.Script.call
    monkeypatch.setattr(scripts.Script, "call", lambda *given: sent.append(given[2][-1]) or call(*given))
    async with Views.running(database) as views:
        await define(views, f"function (doc, meta) {{ {code}; }}")
        found = await query(views)
        assert (b"note" not in b"".join(sent)) == is_trimmed
        await define(views, f"function (doc, meta) {{ {code}; arguments; }}", design="whole")
        assert found and found == await query(views, "whole")


@pytest.mark.parametrize("number", [2**53 + 1, -(10**21) - 1, 10**400], ids=["long", "longer", "infinite"])
async def test_the_first_long_integer_keeps_its_digits_and_logs_once(database, write, number):
    await write({"a": {"v": [1]}, "b": {"v": [number]}})
    async with Views.running(database) as views:
        source = json.dumps({"map": "function (doc, meta) { log(meta.id); emit(meta.id, doc.v); }"})
        found = await views.preview(SHOP, [], source.encode())
        assert [row["value"] for row in json.loads(bytes(found["result"]))["rows"]] == [[1], [number]]
        assert found["log"] == ["a", "b"]


async def test_a_changed_view_builds_beside_the_old(database, write, monkeypatch):
    async def one_index_is_left():
        return len(await database.store.read(index_spaces)) == 1

    await write({"a": {}})
    async with Views.running(database) as views:
        await define(views, "function () { emit('old'); }")
        await query(views)
        allowed, compute = asyncio.Event(), index.ViewIndex._compute

        async def held(self, batch):
            await allowed.wait()
            return await compute(self, batch)

        monkeypatch.setattr(index.ViewIndex, "_compute", held)
        await define(views, "function () { emit('new'); }")
        assert (await status(views))["state"] == "building"
        assert (await query(views, stale="ok"))[0]["key"] == "old"
        allowed.set()
        assert (await query(views))[0]["key"] == "new"
        assert (await query(views, stale="ok"))[0]["key"] == "new"
        await until(one_index_is_left)


async def test_another_icu_version_rebuilds_and_a_drop_leaves_nothing(database, write, monkeypatch):
    async def nothing_is_left():
        return await database.store.read(lambda r: not index_spaces(r) and not checkpoints.slowest(r))

    await write({"a": {}})
    async with Views.running(database) as views:
        await define(views, "function () { emit(Math.random()); }")
        first = await query(views)
    async with Views.running(database) as views:
        assert await query(views) == first
    monkeypatch.setattr(keys, "collation_version", lambda: "next")
    async with Views.running(database) as views:
        assert [await query(views) != first, len(await database.store.read(index_spaces))] == [True, 1]
        await database.catalog.drop_bucket("shop")
        await until(nothing_is_left)


async def test_a_reducer_that_goes_wrong_only_on_large_totals_is_reduced_in_one_pass(database, write):
    discount = (
        "function (keys, values) { const total = sum(values); return total > 1000 ? total - 9 : total; }"
    )
    async with Views.running(database) as views:
        await write({f"d{n}": {"rows": [[n, 1]] * 100} for n in range(200)})
        await define(views, EMIT_ALL, discount)
        assert await query(views) == [{"key": None, "value": 19991}]
        assert "its own result" in (await status(views))["one_pass"]


async def test_a_helper_is_not_mistaken_for_the_map(database, write):
    async with Views.running(database) as views:
        with pytest.raises(InvalidDesign, match="one function"):
            await define(
                views, "function twice(n) { return 2 * n; }\nfunction map(doc) { emit(twice(doc.n)); }"
            )
        await write({"a": {"n": 1}})
        await define(views, "function map(doc) { function twice(n) { return 2 * n; } emit(twice(doc.n)); }")
        assert await query(views) == [{"id": "a", "key": 2, "value": None}]


@pytest.mark.parametrize("width", [None, 0, 1, 3])
@pytest.mark.parametrize("others", [[], [1.0, None, ["é"], {"a": "\x01"}]])
@pytest.mark.parametrize("count", [2, 300])
def test_sort_keys_are_the_same_together_as_alone(width, others, count):
    choices = random.Random(count)

    def element():
        return choices.choice(["".join(choices.choices("aAé\x00\x01😀 ", k=choices.randrange(4))), *others])

    emitted = [element() if width is None else [element() for _ in range(width)] for _ in range(count)]
    collate, encode = keys._encoders()
    assert keys.sort_keys(emitted) == [
        keys._STRING + collate(key) if isinstance(key, str) else encode(key) for key in emitted
    ]

from concurrent.futures import ThreadPoolExecutor

import pytest
from couchbase import exceptions as errors
from couchbase import subdocument as spec


def test_lookups(collection):
    collection.upsert("k", {"a": {"b": [1, 2]}, "c": None, "d": 4})
    specs = [spec.get("a.b[-1]"), spec.count("a.b"), spec.exists("c"), spec.exists("x"), spec.get("d.e")]
    for found in [collection.lookup_in("k", specs), collection.lookup_in_any_replica("k", specs)]:
        assert [found.content_as[int](0), found.content_as[int](1), found.exists(2), found.exists(3)] == [
            2,
            2,
            True,
            False,
        ]
        with pytest.raises(errors.PathMismatchException):
            found.content_as[int](4)
    assert collection.get("k", project=["a.b", "d"]).value == {"a": {"b": [1, 2]}, "d": 4}


def test_mutations(collection):
    collection.upsert("k", {"list": [2], "old": 1, "gone": 1})
    result = collection.mutate_in(
        "k",
        [
            spec.insert("a.b", 1, create_parents=True),
            spec.replace("old", 2),
            spec.remove("gone"),
            spec.array_append("list", 4, 5),
            spec.array_prepend("list", 1),
            spec.array_insert("list[2]", 3),
            spec.array_addunique("list", True),
            spec.decrement("n", 7),
        ],
    )
    assert result.content_as[int](7) == -7
    expected = {"list": [1, 2, 3, 4, 5, True], "old": 2, "a": {"b": 1}, "n": -7}
    assert collection.get("k").value == expected
    with pytest.raises(errors.PathExistsException):
        collection.mutate_in("k", [spec.upsert("x", 1), spec.insert("old", 3)])
    with pytest.raises(errors.CasMismatchException):
        collection.mutate_in("k", [spec.upsert("x", 1)], cas=result.cas + 1)
    assert collection.get("k").value == expected


def test_store_semantics(collection):
    change = [spec.upsert("a.b", 1)]
    with pytest.raises(errors.DocumentNotFoundException):
        collection.mutate_in("k", change)
    collection.mutate_in("k", change, store_semantics=spec.StoreSemantics.INSERT)
    with pytest.raises(errors.DocumentExistsException):
        collection.mutate_in("k", change, store_semantics=spec.StoreSemantics.INSERT)
    assert collection.get("k").value == {"a": {"b": 1}}
    collection.mutate_in("k", [spec.remove("")])
    assert not collection.exists("k").exists


def test_xattrs(collection):
    def names():
        return collection.lookup_in("k", [spec.get("$XTOC", xattr=True)]).content_as[list](0)

    collection.upsert("k", {})
    collection.mutate_in("k", [spec.upsert("mine", 1, xattr=True), spec.upsert("_system", 2, xattr=True)])
    assert (names(), collection.get("k").value) == (["mine", "_system"], {})
    collection.upsert("k", {})
    assert names() == ["_system"]


def test_macros_name_their_own_write_when_commits_are_shared(collection):
    def write(number):
        key = f"k{number}"
        collection.upsert(key, {})
        macros = [
            spec.upsert("cas", spec.MutationMacro.cas()),
            spec.upsert("seq", spec.MutationMacro.seq_no()),
        ]
        result = collection.mutate_in(key, macros)
        found = collection.lookup_in(key, [spec.get("cas", xattr=True), spec.get("seq", xattr=True)])
        assert spec.convert_macro_cas_to_cas(found.content_as[str](0)) == result.cas
        assert int(found.content_as[str](1), 16) == result.mutation_token().sequence_number

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(40)))


def test_data_structures(collection):
    items, queue = collection.couchbase_list("list"), collection.couchbase_queue("queue")
    mapping, members = collection.couchbase_map("map"), collection.couchbase_set("set")
    for number in [1, 2, 2]:
        items.append(number)
        queue.push(number)
        members.add(number)
        mapping.add(f"n{number}", number)
    assert (items.get_all(), members.values(), mapping.get_all()) == ([1, 2, 2], [1, 2], {"n1": 1, "n2": 2})
    assert (queue.pop(), queue.size()) == (1, 2)

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.documents import paths, subdoc
from tidemill.documents.errors import Invalid, TooLarge
from tidemill.documents.rules import kind_of
from tidemill.documents.subdoc import Change, Lookup, look_up, mutate
from tidemill.store import Document

BODY = b'{"a":{"b":[1,2]},"s":"x","max":9223372036854775807,"big":9223372036854775808,"none":[],"mixed":[{}]}'


def document(body):
    return Document("k", 1, 1, 1, 0, 0, kind_of(body), 0, b"", body)


def test_what_an_edit_does_not_touch_keeps_its_spelling():
    before = b'{"n":[1.0,1E2,-0,0.10000000000000000001],"id":12345678901234567890123,"o":{ "e": "\\u00e9" }}'
    after = mutate("k", document(before), [Change("array_append", "n", b"2.50")]).document.body
    assert after == before.replace(b"001]", b"001,2.50]")


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("", ()),
        ("a.b[0][-1].c", ("a", "b", 0, -1, "c")),
        ("[2].a", (2, "a")),
        ("a.[2]", ("a", 2)),
        ("`a.b`.`c``d[0]`", ("a.b", "c`d[0]")),
    ],
)
def test_paths(text, steps):
    assert paths.parse(text) == steps


@pytest.mark.parametrize("text", [".a", "a.", "a..b", "a[", "a[x]", "a[-2]", "a[0]b", "`a", "a]"])
def test_malformed_paths(text):
    with pytest.raises(paths.PathInvalid):
        paths.parse(text)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (Change("insert", "s", b"1"), paths.PathExists),
        (Change("upsert", "x.y", b"1"), paths.PathNotFound),
        (Change("upsert", "s.y", b"1", create_parents=True), paths.PathMismatch),
        (Change("upsert", "x[0].y", b"1", create_parents=True), paths.PathNotFound),
        (Change("upsert", "a.b[0]", b"1"), paths.PathInvalid),
        (Change("upsert", "x", b"1, 2"), subdoc.ValueInvalid),
        (Change("upsert", "x", b'1],["y"'), subdoc.ValueInvalid),
        (Change("upsert", "x", b"1e999"), subdoc.ValueInvalid),
        (Change("upsert", "x", b""), subdoc.ValueInvalid),
        (Change("upsert", "x" * 1025, b"1"), paths.PathTooBig),
        (Change("upsert", "x." * 32 + "x", b"1"), paths.PathTooBig),
        (Change("replace", "x", b"1"), paths.PathNotFound),
        (Change("remove", ""), paths.PathInvalid),
        (Change("remove", "none[-1]"), paths.PathNotFound),
        (Change("array_append", "a", b"1"), paths.PathMismatch),
        (Change("array_insert", "a.b[3]", b"1"), paths.PathNotFound),
        (Change("array_insert", "a.b[-1]", b"1"), paths.PathInvalid),
        (Change("array_add_unique", "a.b", b"2"), paths.PathExists),
        (Change("array_add_unique", "a.b", b"[]"), subdoc.ValueInvalid),
        (Change("array_add_unique", "mixed", b"1"), paths.PathMismatch),
        (Change("counter", "s", b"1"), paths.PathMismatch),
        (Change("counter", "x", b"0"), subdoc.DeltaInvalid),
        (Change("counter", "x", b"1.5"), subdoc.DeltaInvalid),
        (Change("counter", "max", b"1"), subdoc.ValueInvalid),
        (Change("counter", "big", b"-1"), subdoc.NumberTooBig),
        (Change("upsert", "$document.flags", b"1", xattr=True), subdoc.VirtualXattrReadOnly),
        (Change("upsert", "x", b'"${Nothing}"', xattr=True, expand_macros=True), subdoc.UnknownMacro),
    ],
)
def test_a_failing_change_is_named_and_nothing_is_applied(change, error):
    current = document(BODY)
    with pytest.raises(error) as raised:
        mutate("k", current, [Change("upsert", "first", b"1"), change])
    assert (raised.value.index, current.body) == (1, BODY)


def test_limits():
    with pytest.raises(Invalid, match="1 to 16 specs"):
        look_up(document(BODY), [Lookup("get", "a")] * 17)
    with pytest.raises(TooLarge, match="xattrs"):
        mutate("k", document(BODY), [Change("upsert", "x", b'"%b"' % (b"x" * 2**20), xattr=True)])


def test_a_binary_document_has_metadata_but_no_paths():
    size, field = look_up(
        document(b"\xff\x00"), [Lookup("get", "$document.value_bytes", True), Lookup("get", "a")]
    )
    assert (size, type(field)) == (b"2", subdoc.NotJson)


def test_the_checksum_is_crc32c():
    assert look_up(document(b"123456789"), [Lookup("get", "$document.value_crc32c", True)]) == [
        b'"0xe3069283"'
    ]


names = st.text("a.`[é", min_size=1, max_size=3).filter(lambda name: not name.startswith("`"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=12,
)


@given(
    st.dictionaries(names, values, min_size=1),
    values,
    st.randoms(use_true_random=False),
    st.sampled_from([None, 1]),
)
def test_paths_agree_with_python_indexing(body, new, random, indent):
    current = document(json.dumps(body, indent=indent).encode())
    node, path = body, ""
    while isinstance(node, dict | list) and node and (not path or random.random() < 0.8):
        parent, step = node, random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node = parent[step]
        path += f"[{step}]" if isinstance(step, int) else "." * bool(path) + f"`{step.replace('`', '``')}`"

    def after(change):
        return json.loads(mutate("k", current, [change]).document.body)

    assert json.loads(look_up(current, [Lookup("get", path)])[0]) == node
    parent[step] = new
    assert after(Change("replace", path, json.dumps(new).encode())) == body
    del parent[step]
    assert after(Change("remove", path)) == body


def test_a_lookup_stops_as_soon_as_its_results_are_too_large():
    large = document(b'{"a":"%s"}' % (b"x" * (8 << 20)))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="one lookup"):
            look_up(large, [Lookup("get", "a")] * 16)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()

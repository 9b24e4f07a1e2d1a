"""The order of values, its byte keys, and numbers in results."""

import json
import math
import pickle
from functools import cmp_to_key

from hypothesis import given
from hypothesis import strategies as st

from tidemill.query.functions.encoding import encode as encode_result
from tidemill.values import packed, sortable
from tidemill.values.collation import MISSING, Binary, compare, equal, group_key, truth

NEAR_THE_LAST_EXACT_DOUBLE = st.builds(
    lambda power, step, sign, kind: kind(sign * (2**power + step)),
    st.sampled_from([53, 54, 63, 64, 200]),
    st.integers(-1100, 1100),
    st.sampled_from([1, -1]),
    st.sampled_from([int, float]),
)
NUMBERS = (
    st.integers() | st.floats() | NEAR_THE_LAST_EXACT_DOUBLE | st.sampled_from([0, -0.0, 1, 1.0, 10**400])
)
TEXTS = st.text("\x00\x01\x02aé\uffff😀", max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS | st.just(MISSING) | st.binary(max_size=2).map(Binary),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


def model(value):
    """The order as nested tuples, straight from its definition."""
    if value is MISSING or value is None:
        return (0 if value is MISSING else 1,)
    if isinstance(value, bool):
        return (2, value)
    if isinstance(value, int | float):
        return (3,) if value != value else (4, value)
    if isinstance(value, str):
        return (5, value.encode())
    if isinstance(value, list):
        return (6, [model(element) for element in value])
    if isinstance(value, dict):
        return (7, len(value), [(name.encode(), model(value[name])) for name in sorted(value)])
    return (8, value)


@given(st.lists(VALUES) | st.lists(NUMBERS))
def test_keys_comparison_and_grouping_agree_with_the_definition(values):
    expected = sorted(map(model, values))
    assert list(map(model, sorted(values, key=sortable.encode))) == expected
    assert list(map(model, sorted(values, key=cmp_to_key(compare)))) == expected
    different = len({n for n, value in enumerate(expected) if expected.index(value) == n})
    assert len(set(map(sortable.encode, values))) == len(set(map(group_key, values))) == different


@given(st.lists(st.tuples(TEXTS | NUMBERS | VALUES, VALUES)), st.booleans(), st.booleans())
def test_composite_keys_order_each_column_its_own_way(rows, first_down, second_down):
    expected = sorted(rows, key=lambda row: model(row[1]), reverse=second_down)
    expected.sort(key=lambda row: model(row[0]), reverse=first_down)
    found = sorted(rows, key=lambda row: sortable.composite(row, [first_down, second_down]))
    assert [model(list(row)) for row in found] == [model(list(row)) for row in expected]


@given(TEXTS, TEXTS)
def test_a_prefix_range_holds_just_the_strings_that_start_with_it(prefix, text):
    low = sortable.string_prefix(prefix)
    assert (low <= sortable.encode(text) < sortable.after_prefix(low)) == text.startswith(prefix)


def test_stored_keys_do_not_change():
    value = [None, True, -1, 2**53 + 1, "a\0", {"k": 1.5}]
    assert sortable.encode(value).hex(" ") == (
        "18 11 13 15 c0 0f ff ff ff ff ff ff 16 43 40 00 00 00 00 00 00 80 01 01 17 61 01 01 00 "
        "19 00 00 00 01 17 6b 00 16 3f f8 00 00 00 00 00 00 00"
    )


def test_another_string_order_and_written_order():
    encode = sortable.encoder(lambda text: text.lower().encode(), written_order=True)
    assert encode("a") < encode("B")
    assert encode({"a": 1, "z": 1}) < encode({"z": 1}) < encode({"z": 1, "a": 1})


def test_true_is_not_one_and_missing_survives_pickling():
    assert not equal(True, 1)
    assert not equal([0], [False])
    assert pickle.loads(pickle.dumps([MISSING]))[0] is MISSING
    assert not any(map(truth, [MISSING, None, False, 0, math.nan, "", [], {}]))
    assert all(map(truth, [True, -1, "0", [None]]))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_double_is_written_exactly_and_plainly(number):
    text = encode_result([{"n": number}])[6:-2].decode()
    assert float(text) == number
    assert "e" not in text
    assert not text.endswith(".0")


def test_values_that_json_lacks():
    text = encode_result([math.nan, math.inf, -math.inf, MISSING, Binary(b"ab"), "1.0, null"])
    assert json.loads(text) == ["NaN", "+Infinity", "-Infinity", None, "<binary (2 b)>", "1.0, null"]


@given(st.lists(st.tuples(st.binary(min_size=3, max_size=3), st.integers(0, 2**63 - 1)), min_size=1))
def test_keys_of_one_length_sort_as_bytes_do(pairs):
    expected = sorted(key + number.to_bytes(8) for key, number in pairs)
    keys, numbers = zip(*pairs, strict=True)
    table = packed.Table.of(keys).sorted_with(packed.numbers(",".join(map(str, numbers)).encode()))
    assert (list(table), table[1:], table[-1]) == (expected, expected[1:], expected[-1])
    assert packed.Table.of([*keys, b"four"]) is None

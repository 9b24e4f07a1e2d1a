"""Whatever it is given, a function returns a value or a FunctionError, and leaves its arguments alone."""

import math
import random

import pytest

from tidemill.query.functions import Context, FunctionError, functions
from tidemill.query.functions.encoding import encode
from tidemill.values.collation import MISSING, Binary, sort_key, type_name

NUMBERS = [
    0,
    1,
    2,
    -1,
    3.0,
    0.5,
    -2.5,
    400,
    -400,
    2**63 - 1,
    -(2**63),
    10**400,
    1e308,
    5e-324,
    math.nan,
    -math.inf,
]
TEXTS = [
    *(
        "",
        "a",
        "é😀\u0301",
        "%_\\",
        "(",
        ".*",
        "a[0].b",
        "a[*]",
        "`",
        "\x00",
        "1e5",
        "AACAPw==",
        "1h",
        "1:2",
        "l2",
    ),
    *(
        "2024-02-29",
        "0000-01-01T00:00:00+14:00",
        "9999-12-31 23:59:59.999Z",
        "10:00:00",
        "month",
        "calendar_month",
    ),
    *(
        "day",
        "iso_week",
        "millisecond",
        "millennium",
        "Europe/London",
        "../x",
        "-03:30",
        "%s %j %@",
        "YYYY CC",
        "crc32",
    ),
]
OPTIONS = [
    {"anchor": -1},
    {"anchor": "("},
    {"pattern": "a", "index": True},
    {"polynomial": 1.5, "algorithm": "crc32"},
]
ARRAYS = [[], [1, 2.5], [None, MISSING], ["a", "b"], [[1], {"a": [{"b": 1}]}], [10**400, 0.5], [math.nan]]
KINDS = [
    NUMBERS,
    TEXTS,
    ARRAYS,
    [{}, {"a": [{"b": None}, 1]}, *OPTIONS],
    [True, False, None, MISSING, Binary(b"\xff")],
]


@pytest.mark.parametrize("name", sorted({function.name for function in functions().values()}))
def test_any_arguments(name):
    function, chance = functions()[name], random.Random(name)
    context = [Context()] * function.needs_context
    for _ in range(40 * 4 ** min(function.max_args or 2, 3)):
        count = chance.randint(
            function.min_args, function.max_args or function.min_args + (function.max_args is None)
        )
        arguments = [chance.choice(chance.choices(KINDS, [4, 6, 2, 1, 1])[0]) for _ in range(count)]
        before = sort_key(arguments)
        try:
            result = function.call(*context, *arguments)
        except FunctionError:
            continue
        except Exception as error:
            raise AssertionError(f"{name}{tuple(arguments)}") from error
        assert sort_key(arguments) == before
        assert function.result_type in ("json", type_name(result)) or result in (None, MISSING), arguments
        assert encode(result)

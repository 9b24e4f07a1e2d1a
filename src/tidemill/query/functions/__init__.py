"""The built-in functions of SQL++: one module for each family, all entered in one table."""

import importlib
from collections.abc import Mapping
from functools import cache

from tidemill.query.functions.table import FUNCTIONS, Context, Function, FunctionError

__all__ = ["Context", "Function", "FunctionError", "functions", "lookup"]

FAMILIES = (
    "operators",
    "arithmetic",
    "numbers",
    "strings",
    "patterns",
    "tokens",
    "dates",
    "durations",
    "arrays",
    "objects",
    "object_paths",
    "conditionals",
    "conversions",
    "codecs",
    "vectors",
    "system",
)


@cache
def functions() -> Mapping[str, Function]:
    """Every scalar function by lower-case name, aliases included. The families load on first use."""
    for family in FAMILIES:
        importlib.import_module(f"{__name__}.{family}")
    return FUNCTIONS


def lookup(name: str) -> Function | None:
    return functions().get(name.lower())

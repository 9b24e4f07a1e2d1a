"""Everything that a script can name or call. What is not listed here does not compile."""

from tidemill.painless.library import casts, collections, maps, numbers, streams, text, time
from tidemill.painless.library.registry import (
    CLASSES,
    CONSTANTS,
    TYPES,
    dispatch,
    find_method,
    find_static,
    reference,
)

__all__ = [
    "CLASSES",
    "CONSTANTS",
    "TYPES",
    "casts",
    "collections",
    "dispatch",
    "find_method",
    "find_static",
    "maps",
    "numbers",
    "reference",
    "streams",
    "text",
    "time",
]

"""Everything that a script can name or call. Importing a module enters its types and methods."""

from tidemill.painless.library import (  # noqa: F401
    augmentations,
    big_numbers,
    casts,
    characters,
    collections,
    fields,
    legacy_time,
    maps,
    numbers,
    objects,
    ordered,
    streams,
    temporal,
    text,
    time,
    utilities,
)
from tidemill.painless.library.registry import (
    CLASSES,
    CONSTANTS,
    TYPES,
    dispatch,
    find_method,
    find_static,
    is_method,
    reference,
)

__all__ = [
    "CLASSES",
    "CONSTANTS",
    "TYPES",
    "casts",
    "dispatch",
    "find_method",
    "find_static",
    "is_method",
    "reference",
]

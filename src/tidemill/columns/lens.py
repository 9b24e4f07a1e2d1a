"""Seeing a collection with other bodies, as a search sees its documents through their mapping."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tidemill.store import Page


@dataclass(frozen=True)
class Lens:
    """It has columns of its own, which are made anew for each version."""

    name: str
    version: str
    apply: Callable[[Page], Page] = field(compare=False)
    """Changes nothing of a page but its JSON bodies. A page may be empty, or hold tombstones."""


NO_LENS = Lens("", "", lambda page: page)

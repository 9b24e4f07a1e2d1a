"""Named moments at which a crash would be most telling, so that a test can cause one exactly there.

They do nothing until code in the same process adds an observer. No setting or variable does that.
"""

from collections.abc import Callable

observers: list[Callable[[str], None]] = []


def reach(point: str) -> None:
    for observer in observers:
        observer(point)

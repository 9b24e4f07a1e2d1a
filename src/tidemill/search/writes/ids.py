"""Generated ids: 20 URL-safe characters that ascend, since a store adds ascending keys far quicker.

An id is 64 bits of the clock and 44 random ones, both drawn for a whole batch, and a 12-bit counter.
"""

import secrets
import string

from tidemill.store import Clock

_DIGITS = "".join(sorted(string.ascii_letters + string.digits + "-_"))
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]


def generate_ids(clock: Clock, count: int) -> list[str]:
    ids: list[str] = []
    while len(ids) < count:
        number = clock.reserve_cas() << 44 | secrets.randbits(44)
        stem = "".join(_PAIRS[number >> shift & 0xFFF] for shift in range(96, -1, -12))
        ids += [stem + counter for counter in _PAIRS[: count - len(ids)]]
    return ids

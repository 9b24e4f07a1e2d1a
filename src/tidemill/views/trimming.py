"""Cutting large documents down to the fields that a map function reads.

Skipping a field here takes a fraction of what it takes to send it to a worker and parse it there.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from tidemill.store import JSON, Page
from tidemill.store.records import SEPARATOR
from tidemill.values.json import JsonError, dumps

SMALLEST_BYTES = 1000  # of a page's average body
WORTHWHILE_SHARE = 0.5
TRIAL_BYTES = 16 << 20

Trim = Callable[[Page], Page]


def trimmer(fields: list[str] | None) -> Trim:
    return (lambda page: page) if fields is None else _Trimmer(fields).trimmed


class _Trimmer:
    """For one pass. It gives up on finding that most of what the documents hold is read."""

    def __init__(self, fields: list[str]) -> None:
        self._given = self._kept = 0
        names = {f"f{number}": name for number, name in enumerate(fields)}
        members = [(attribute, msgspec.Raw, msgspec.UNSET) for attribute in names]
        self._decode = msgspec.json.Decoder(msgspec.defstruct("Fields", members, rename=names)).decode

    def trimmed(self, page: Page) -> Page:
        is_futile = self._given > TRIAL_BYTES and self._kept > WORTHWHILE_SHARE * self._given
        if is_futile or len(page.body_column) < SMALLEST_BYTES * len(page):
            return page
        column = SEPARATOR.join(map(self._trimmed_body, page.kinds, _bodies(page.body_column)))
        self._given += len(page.body_column)
        self._kept += len(column)
        return msgspec.structs.replace(page, body_column=column)

    def _trimmed_body(self, kind: int, body: memoryview) -> bytes | memoryview:
        if kind == JSON:
            with suppress(JsonError, RecursionError):  # It is no object, or only V8 can read it.
                return dumps(self._decode(body))
        return body


def _bodies(column: bytes) -> Iterator[memoryview]:
    """As `split`, with no copy."""
    whole, start = memoryview(column), 0
    while (stop := column.find(SEPARATOR, start)) >= 0:
        yield whole[start:stop]
        start = stop + 1
    yield whole[start:]

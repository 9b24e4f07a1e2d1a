"""Finding documents: by scan, by keys, or by a range of keys. Secondary indexes are in `index_scan`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from tidemill.query.compiler.kernels import Scalar
from tidemill.query.errors import Code
from tidemill.query.operators.base import BATCH_ROWS, Step
from tidemill.query.operators.rows import elements_of
from tidemill.query.run import Frame
from tidemill.query.syntax.tree import Stored
from tidemill.store import Page, Parts
from tidemill.store.interface import PAGE_BYTES
from tidemill.values.json import Json

FIRST_FETCH = 16


@dataclass(eq=False)
class Access(Step, ABC):
    """A way to find documents. It may find more than its conditions admit, but never fewer."""

    keyspace: Stored

    def is_ready(self, frame: Frame) -> bool:
        """Whether it can be used in this snapshot. A scan always can."""
        return True

    @abstractmethod
    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]: ...

    def explain(self) -> Json:
        where = self.keyspace
        return super().explain() | {
            "bucket": where.bucket,
            "scope": where.scope,
            "keyspace": where.collection,
        }

    def fetch(self, keys: Iterable[str], frame: Frame, *, named: bool) -> Iterator[Page]:
        """Documents in the order asked for. Pages start small, for the sake of a LIMIT."""
        remaining, size = iter(keys), FIRST_FETCH
        while wanted := list(islice(remaining, size)):
            size_read = 1
            for page in frame.run.snapshot.fetch(self.keyspace.collection_id, wanted, named=named):
                size_read += len(page.body_column)
                yield page
            size = max(1, min(size * 8, BATCH_ROWS, PAGE_BYTES * size // size_read))


@dataclass(eq=False)
class Scan(Access):
    limited: bool = False
    """Whether a LIMIT will stop it early."""

    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]:
        return frame.run.snapshot.scan(self.keyspace.collection_id, parts)


def keys_in(value: Json) -> list[str]:
    """The keys that a USE KEYS or ON KEYS value names."""
    return [key for key in elements_of(value) if type(key) is str and "\0" not in key]


def warn_of_absent(keys: Iterable[str], frame: Frame) -> None:
    for key in keys:
        frame.run.context.warn(Code.KEY_NOT_FOUND, f"Key not found: {key}")


@dataclass(eq=False)
class KeyFetch(Access):
    keys: list[Scalar]
    validate: bool = False
    repeats: bool = False
    """Whether a key that is given twice gives two rows."""

    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]:
        given = [key for each in self.keys for key in keys_in(each.evaluate(frame))]
        wanted = given if self.repeats else list(dict.fromkeys(given))
        absent = set(wanted) if self.validate else set()
        for page in self.fetch(wanted, frame, named=True):
            if absent:
                absent.difference_update(page.keys)
            yield page
        warn_of_absent(sorted(absent), frame)


@dataclass(eq=False)
class KeyRange(Access):
    """Documents in key order, between bounds that are all inclusive."""

    low: list[Scalar]
    high: list[Scalar]
    prefixes: list[Scalar]

    def is_ready(self, frame: Frame) -> bool:
        return not frame.run.snapshot.pending(self.keyspace.collection_id)

    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]:
        low, high, prefixes = (
            [text for bound in bounds if type(text := bound.evaluate(frame)) is str]
            for bounds in (self.low, self.high, self.prefixes)
        )
        start = max([*low, *prefixes], default="")
        # No key is longer than this, so it is above every key that has the prefix.
        stop = min(
            [*(text + "\0" for text in high), *(text + "\U0010ffff" * 256 for text in prefixes)], default=None
        )
        snapshot, limit = frame.run.snapshot, FIRST_FETCH
        while page := snapshot.reader.key_range(
            self.keyspace.collection_id, snapshot.now, start, stop, limit
        ):
            yield page
            start, limit = page.keys[-1] + "\0", min(limit * 8, BATCH_ROWS)

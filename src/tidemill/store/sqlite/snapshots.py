"""Read transactions, and keeping long ones from letting the write-ahead log grow without end.

The log can start again only at a moment when no read uses it, which reads that overlap never leave. So when
it is long, new long reads wait for those under way. Writes and short reads never do.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import apsw

from tidemill.store.interface import Reader, StoreUnavailable
from tidemill.store.sqlite.key_index import KeyIndex
from tidemill.store.sqlite.layers import NO_LAYERS
from tidemill.store.sqlite.reading import SnapshotReader

IDLE_READERS = 12
LONG_READ_SECONDS = 1.0
LONGEST_DRAIN_SECONDS = 15.0

# A transaction takes its snapshot at its first read, and this one reads no row.
_BEGIN = "BEGIN; SELECT 1 FROM heads WHERE 0"


class Snapshots:
    def __init__(self, connect: Callable[[], apsw.Connection], key_index: KeyIndex) -> None:
        self.on_drained: Callable[[], None] = lambda: None
        self._connect, self._key_index = connect, key_index
        self._idle: list[SnapshotReader] = []
        self._long: dict[SnapshotReader, float] = {}  # when each began
        self._admitting = threading.Event()
        self._admitting.set()
        self._drain_ends = 0.0

    def begin(self, *, may_be_long: bool) -> SnapshotReader:
        if may_be_long and not self._admitting.wait(self._drain_ends - time.monotonic()):
            self.admit()
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = SnapshotReader(self._connect())
        while True:
            # The layers must be those of the snapshot's instant.
            reader.layers = self._key_index.layers
            reader.connection.execute(_BEGIN)
            if reader.layers is self._key_index.layers:
                break
            reader.connection.execute("ROLLBACK")
        if may_be_long:
            self._long[reader] = time.monotonic()
        return reader

    def end(self, reader: SnapshotReader, *, is_broken: bool) -> None:
        was_long = self._long.pop(reader, None) is not None
        reader.layers = NO_LAYERS
        with reader.lock:
            if is_broken or reader.is_ended or len(self._idle) >= IDLE_READERS:
                reader.connection.close(force=True)
            else:
                if reader.connection.in_transaction:
                    reader.connection.execute("ROLLBACK")
                self._idle.append(reader)
        if was_long and self.is_drained:
            self.on_drained()

    @property
    def is_drained(self) -> bool:
        return not self._long and not self._admitting.is_set()

    def drain(self) -> bool:
        """Hold back new long reads if several overlap, and say whether. A single one ends by itself."""
        if len(self._lasting()) < 2:
            return False
        self._drain_ends = time.monotonic() + LONGEST_DRAIN_SECONDS
        self._admitting.clear()
        return True

    def admit(self) -> None:
        self._admitting.set()

    def end_lasting(self) -> None:
        """End the long reads now. One that is in a statement is left for the next time."""
        for reader in self._lasting():
            if reader.lock.acquire(blocking=False):
                with suppress(apsw.Error):
                    if reader in self._long and not reader.is_ended:
                        reader.is_ended = True
                        reader.connection.execute("ROLLBACK")
                reader.lock.release()

    def _lasting(self) -> list[SnapshotReader]:
        before = time.monotonic() - LONG_READ_SECONDS
        return [reader for reader, began in self._long.copy().items() if began <= before]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()


class Snapshot:
    """A class and not a generator, as every read of a document comes through here."""

    def __init__(self, snapshots: Snapshots, may_be_long: bool) -> None:
        self._snapshots, self._may_be_long = snapshots, may_be_long

    def __enter__(self) -> Reader:
        try:
            self._reader = self._snapshots.begin(may_be_long=self._may_be_long)
        except apsw.Error as error:
            raise _unreadable(error) from error
        return self._reader

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._snapshots.end(self._reader, is_broken=isinstance(error, apsw.Error))
        if isinstance(error, apsw.Error):
            raise _unreadable(error) from error


def _unreadable(error: apsw.Error) -> StoreUnavailable:
    return StoreUnavailable(f"The store could not be read: {error}")

"""What a function leaves for its operators: counters and the application log.

    space `function-stats`   function uid, partition → JSON object of counters
    space `log/UID`          a rising number → the lines of one commit

Both are written in the commit of the batch that they are about, so they too count each event once.
"""

import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from tidemill.store import Reader, Transaction, after_prefix

_STATS = "function-stats"
_STATS_KEY = struct.Struct(">QH")
_LOG_BYTES = "log_bytes"
_LOG_PART_BYTES = 1 << 20


class LogSpan(NamedTuple):
    """The pieces of a log whose numbers are above `after` and up to `last`."""

    after: int
    last: int
    skipped: int = 0  # bytes at the start of piece `after + 1`


@dataclass(frozen=True)
class Records:
    uid: int

    @property
    def log_space(self) -> str:
        return f"log/{self.uid}"

    def claim(self, partition: int) -> str:
        return f"{_STATS}/{self.uid}/{partition}"

    def add(
        self,
        transaction: Transaction,
        partition: int,
        counts: Mapping[str, int],
        log: tuple[int, bytes],
        room: int,
    ) -> None:
        """Count, and append a numbered piece of log, dropping old ones to keep within `room` bytes."""
        key = _STATS_KEY.pack(self.uid, partition)
        counters = Counter[str](msgspec.json.decode(transaction.get_entry(_STATS, key) or b"{}"))
        counters.update(counts)
        number, lines = log
        if lines:
            counters[_LOG_BYTES] += len(lines)
            if counters[_LOG_BYTES] > room:
                counters[_LOG_BYTES] -= self._trim_log(transaction, counters[_LOG_BYTES] - room * 15 // 16)
            transaction.put_entries(self.log_space, [(number.to_bytes(8), lines)], bulky=True)
        transaction.put_entries(_STATS, [(key, msgspec.json.encode(dict(counters)))])

    def _trim_log(self, transaction: Transaction, excess: int) -> int:
        freed, last = 0, b""
        for last, lines in transaction.entries(self.log_space):  # noqa: B007
            if (freed := freed + len(lines)) >= excess:
                break
        transaction.delete_range(self.log_space, b"", last + b"\0")
        return freed

    def counters(self, reader: Reader) -> Counter[str]:
        total = Counter[str]()
        for _, counts in reader.entries(_STATS, *self._stats_range):
            total.update(msgspec.json.decode(counts))
        return total

    def reset_counters(self, transaction: Transaction) -> None:
        kept = [
            (key, msgspec.json.encode({_LOG_BYTES: msgspec.json.decode(counts).get(_LOG_BYTES, 0)}))
            for key, counts in transaction.entries(_STATS, *self._stats_range)
        ]
        transaction.put_entries(_STATS, kept)

    def log_tail(self, size: int, reader: Reader) -> LogSpan:
        """The last whole lines within so many bytes."""
        last = 0
        for key, lines in reader.entries(self.log_space, reverse=True):
            last = last or int.from_bytes(key)
            if len(lines) > size:
                return LogSpan(int.from_bytes(key) - 1, last, lines.index(b"\n", len(lines) - size - 1) + 1)
            size -= len(lines)
        return LogSpan(0, last)

    def log_since(self, cursor: int, reader: Reader) -> LogSpan:
        newest = reader.entry_page(self.log_space, (cursor + 1).to_bytes(8), None, 1, reverse=True)
        return LogSpan(cursor, int.from_bytes(newest[0][0]) if newest else cursor)

    def log_part(self, span: LogSpan, reader: Reader, *, newest: bool) -> tuple[bytes, LogSpan]:
        """Some lines from one end of the span, oldest first, and what is left of it."""
        start, stop = (span.after + 1).to_bytes(8), (span.last + 1).to_bytes(8)
        pieces, size = {}, 0
        for key, lines in reader.entries(self.log_space, start, stop, reverse=newest):
            pieces[int.from_bytes(key)] = lines[span.skipped :] if key == start else lines
            if (size := size + len(lines)) > _LOG_PART_BYTES:
                break
        if not pieces:
            return b"", LogSpan(span.last, span.last)
        rest = span._replace(last=min(pieces) - 1) if newest else LogSpan(max(pieces), span.last)
        return b"".join(pieces[number] for number in sorted(pieces)), rest

    def drop(self, transaction: Transaction) -> None:
        transaction.delete_range(_STATS, *self._stats_range)
        transaction.drop_space(self.log_space)

    @property
    def _stats_range(self) -> tuple[bytes, bytes | None]:
        return self.uid.to_bytes(8), after_prefix(self.uid.to_bytes(8))

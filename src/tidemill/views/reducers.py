"""Reduce functions: the built-in ones, and users' own.

A *job* is a run of adjacent pieces, each either rows or the reduction of some. A *reduction* is JSON, or
"!" and the reason why there is none. Failures are stored like results, so they reach only the queries that
cover the rows at fault.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, Protocol

import msgspec

from tidemill.store.bridge import Bridge
from tidemill.values.json import dumps, loads
from tidemill.views.rows import FAILED, keys_of, values_of
from tidemill.views.scripts import Script
from tidemill.workers import WorkerDied

Piece = list[bytes] | bytes
Job = Iterable[Piece]

JOBS_PER_CALL = 1024
BYTES_PER_CALL = 1 << 20
# The keys and values that one call of a reduce function may get.
MAX_INPUT_BYTES = 128 << 20

_EXACT_DOUBLES = 2**53


class ReduceFailed(Exception):
    pass


def checked(reduction: bytes) -> bytes:
    if reduction.startswith(FAILED):
        raise ReduceFailed(reduction[1:].decode())
    return reduction


class Reducer(Protocol):
    one_pass: str | None  # why reductions of parts must not be used

    def reduce(self, jobs: Iterable[Job]) -> Iterator[bytes]:
        """Reductions for a query."""

    def summarise(self, jobs: list[Job]) -> list[bytes]:
        """Reductions to be stored. This may find a reason for `one_pass`."""


class BuiltIn:
    def __init__(self, first: Callable[[list[bytes]], Any], combine: Callable[[list[Any]], Any]) -> None:
        self.one_pass: str | None = None
        self._first, self._combine = first, combine

    def reduce(self, jobs: Iterable[Job]) -> Iterator[bytes]:
        for job in jobs:
            try:
                parts = [
                    loads(checked(piece)) if isinstance(piece, bytes) else self._first(piece) for piece in job
                ]
                yield dumps(parts[0] if len(parts) == 1 else self._combine(parts))
            except ReduceFailed as failure:
                yield FAILED + str(failure).encode()

    def summarise(self, jobs: list[Job]) -> list[bytes]:
        return list(self.reduce(jobs))


def _numbers(rows: list[bytes], name: str) -> list[float]:
    try:
        return msgspec.json.decode(b"[%b]" % values_of(rows), type=list[float])
    except msgspec.ValidationError:
        raise ReduceFailed(f"Builtin {name} function requires map values to be numbers") from None


def _plain(number: float) -> float:
    """The number as JavaScript would write it, without a fraction if it has none."""
    return int(number) if number.is_integer() and abs(number) <= _EXACT_DOUBLES else number


def _total(numbers: Iterable[float]) -> float:
    try:
        total = math.fsum(numbers)
    except OverflowError:
        total = math.inf
    if not math.isfinite(total):
        raise ReduceFailed("The total is too large for a number")
    return _plain(total)


def _stats(rows: list[bytes]) -> dict[str, float]:
    numbers = _numbers(rows, "_stats")
    return {
        "sum": _total(numbers),
        "count": len(numbers),
        "min": _plain(min(numbers)),
        "max": _plain(max(numbers)),
        "sumsqr": _total([number * number for number in numbers]),
    }


def _combined_stats(parts: list[dict[str, float]]) -> dict[str, float]:
    ways: dict[str, Callable[[list[float]], float]] = {"min": min, "max": max}
    return {name: ways.get(name, _total)([part[name] for part in parts]) for name in parts[0]}


BUILT_IN = {
    "_count": BuiltIn(len, sum),
    "_sum": BuiltIn(lambda rows: _total(_numbers(rows, "_sum")), _total),
    "_stats": BuiltIn(_stats, _combined_stats),
}


class _Reply(msgspec.Struct):
    one_pass: str | None


class Custom:
    """A JavaScript reducer, for use on the bridge's thread."""

    def __init__(self, bridge: Bridge, script: Script, one_pass: str | None) -> None:
        self.one_pass = one_pass
        self._bridge, self._script = bridge, script

    def reduce(self, jobs: Iterable[Job], *, storing: bool = False) -> Iterator[bytes]:
        lines: list[bytes] = []
        size = 0
        for job in jobs:
            lines.append(_line(job))
            size += len(lines[-1])
            if len(lines) >= JOBS_PER_CALL or size >= BYTES_PER_CALL:
                yield from self._call(lines, storing)
                lines, size = [], 0
        yield from self._call(lines, storing)

    def summarise(self, jobs: list[Job]) -> list[bytes]:
        reductions = [] if self.one_pass else list(self.reduce(jobs, storing=True))
        return [b""] * len(jobs) if self.one_pass else reductions

    def _call(self, lines: list[bytes], storing: bool) -> Iterator[bytes]:
        while lines and not (storing and self.one_pass):
            try:
                reply = self._bridge.wait(self._script.call({"storing": storing}, [b"\n".join(lines)]))
                reductions = reply.parts[0].split(b"\n")[:-1]
                reason = msgspec.convert(reply.header, _Reply).one_pass
            except WorkerDied as death:
                reductions, reason = [FAILED + str(death).encode()], f"The reducer was stopped. {death}"
            if storing:
                self.one_pass = reason
            yield from reductions
            lines = lines[len(reductions) :]


def _line(job: Job) -> bytes:
    """A job as runtime/reduce.js reads it. Adjacent rows are reduced by one call."""
    parts: list[bytes] = []
    try:
        for are_rows, pieces in groupby(job, key=lambda piece: isinstance(piece, list)):
            run: Iterator[Any] = pieces
            parts += [_arguments(run)] if are_rows else [b"[%b]" % checked(piece) for piece in run]
    except ReduceFailed as failure:
        return FAILED + str(failure).encode()
    return b"[%b]" % b",".join(parts)


def _arguments(blocks: Iterable[list[bytes]]) -> bytes:
    keys, values, size = [], [], 0
    for block in blocks:
        keys.append(keys_of(block))
        values.append(values_of(block))
        size += len(keys[-1]) + len(values[-1])
        if size > MAX_INPUT_BYTES:
            raise ReduceFailed(
                f"The group has over {MAX_INPUT_BYTES >> 20} MiB of rows, too much to reduce in one pass. "
                "Make the reducer handle rereduce."
            )
    return b"[[%b],[%b]]" % (b",".join(keys), b",".join(values))

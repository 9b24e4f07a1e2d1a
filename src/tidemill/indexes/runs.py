"""Reading ranges of sorted runs as one sorted stream.

Entries travel in *chunks*, sorted lists, so that the work for each entry is done by `bisect` and `sort`.
In reverse the chunks come last first, but each still ascends.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter

from tidemill.indexes.manifest import block_key, unpack
from tidemill.store import StoreUnavailable

Range = tuple[bytes, bytes]
"""The entries from the first bound up to, but without, the second."""
Chunk = list[bytes]
Fetch = Callable[[Sequence[bytes]], dict[bytes, bytes]]

EVERYTHING: Range = (b"", b"\xff")
MOST_BLOCKS_PER_READ = 16
FIRST_SHARE = 2
# One sort holds the interpreter, so it must stay short.
MOST_ENTRIES_PER_SORT = 16_384


def disjoint(ranges: Iterable[Range]) -> list[Range]:
    """The same entries as ascending ranges that do not overlap."""
    joined: list[Range] = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        elif low < high:
            joined.append((low, high))
    return joined


def within(entries: Chunk, ranges: list[Range]) -> Chunk:
    if not entries:
        return []
    first = bisect_right(ranges, entries[0], key=itemgetter(1))
    last = bisect_right(ranges, entries[-1], key=itemgetter(0))
    found: Chunk = []
    for low, high in ranges[first:last]:
        found += entries[bisect_left(entries, low) : bisect_left(entries, high)]
    return found


def _blocks_holding(fences: list[bytes], ranges: list[Range]) -> list[range]:
    """The numbers of the blocks that may hold entries of the ranges, each once."""
    spans, done = [], 0
    for low, high in ranges:
        span = range(bisect_left(fences, low, done), min(bisect_left(fences, high) + 1, len(fences)))
        if span:
            spans.append(span)
            done = span.stop
    return spans


def read_values(fetch: Fetch, keys: Sequence[bytes]) -> list[list[bytes]]:
    stored = fetch(keys)
    if len(stored) < len(keys):
        raise StoreUnavailable("The index changed while it was being read")
    return [unpack(stored[key]) for key in keys]


def _reads(run: int, fences: list[bytes], ranges: list[Range], reverse: bool) -> Iterator[list[bytes]]:
    """The keys of the blocks to read. Reads start small, so that a caller who wants a few pays for a few."""
    spans = _blocks_holding(fences, ranges)
    numbers = chain.from_iterable([span[::-1] for span in reversed(spans)] if reverse else spans)
    count = min(len(spans), MOST_BLOCKS_PER_READ)
    while batch := sorted(islice(numbers, count)):
        yield [block_key(run, number) for number in batch]
        count = min(count * 4, MOST_BLOCKS_PER_READ)


def streams(
    fetch: Fetch, fences: Mapping[int, list[bytes]], ranges: list[Range], reverse: bool = False
) -> list[Iterator[Chunk]]:
    """The entries in the ranges, for each of the runs whose fences are given."""

    def stream(first: list[list[bytes]], later: Iterator[list[bytes]]) -> Iterator[Chunk]:
        for blocks in chain([first], (read_values(fetch, keys) for keys in later)):
            yield within(blocks[0] if len(blocks) == 1 else list(chain.from_iterable(blocks)), ranges)

    reads = [_reads(run, fences[run], ranges, reverse) for run in fences]
    # The first reads of all the runs go together, and for most look-ups there are no others.
    firsts = [next(later, []) for later in reads]
    blocks = iter(read_values(fetch, list(chain.from_iterable(firsts))))
    return [stream(list(islice(blocks, len(keys))), later) for keys, later in zip(firsts, reads, strict=True)]


def merged(sources: Iterable[Iterable[Chunk]], reverse: bool = False) -> Iterator[Chunk]:
    """Several streams of chunks as one. Its chunks start small and grow."""
    held: dict[Iterator[Chunk], Chunk] = {iter(source): [] for source in sources}
    share = FIRST_SHARE
    while True:
        for stream, chunk in held.items():
            while len(chunk) < share and (more := next(stream, None)) is not None:
                chunk[slice(0) if reverse else slice(len(chunk), None)] = more
        # A stream with less than its share has ended. The others bring nothing more before the cut.
        ends = [chunk[-share if reverse else share - 1] for chunk in held.values() if len(chunk) >= share]
        if not ends:
            yield sorted(chain.from_iterable(held.values()))
            return
        cut = max(ends) if reverse else min(ends)
        taken: Chunk = []
        for chunk in held.values():
            near = slice(bisect_left(chunk, cut), None) if reverse else slice(bisect_right(chunk, cut))
            taken += chunk[near]
            del chunk[near]
        taken.sort()
        yield taken
        share = min(share * 16, MOST_ENTRIES_PER_SORT // len(held) + 1)

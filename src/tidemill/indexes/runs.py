"""Reading ranges of sorted runs as one sorted stream.

Entries travel in *chunks*, sorted lists, so that the work for each entry is done by `bisect` and `sort`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, islice
from operator import iadd, itemgetter

from tidemill.indexes.manifest import block_key, unpack
from tidemill.store import StoreUnavailable

Range = tuple[bytes, bytes]
"""The entries from the first bound up to, but without, the second."""
Chunk = list[bytes]
Fetch = Callable[[Sequence[bytes]], dict[bytes, bytes]]

EVERYTHING: Range = (b"", b"\xff")
MOST_BLOCKS_PER_READ = 64
SPARE_BLOCKS = 6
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
    found: Chunk = []
    if entries:
        if len(ranges) > 1:
            first = bisect_right(ranges, entries[0], key=itemgetter(1))
            ranges = ranges[first : bisect_right(ranges, entries[-1], key=itemgetter(0))]
        for low, high in ranges:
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


def in_order(
    fetch: Fetch,
    fences: Mapping[int, list[bytes]],
    recent: Chunk,
    ranges: list[Range],
    reverse: bool = False,
    eager: bool = False,
) -> Iterable[Chunk]:
    """The entries in the ranges: the `recent` ones, and those of the runs whose fences are given."""
    spans = {run: _blocks_holding(own, ranges) for run, own in fences.items()}
    if sum(map(len, chain(*spans.values()))) <= len(spans) + (
        MOST_BLOCKS_PER_READ if eager else SPARE_BLOCKS
    ):
        # So narrow a search has nothing to gain from streaming.
        found = within(recent, ranges)
        keys = [block_key(run, number) for run, own in spans.items() for span in own for number in span]
        blocks = iter(read_values(fetch, keys))
        for own in spans.values():
            found += within(_joined(islice(blocks, sum(map(len, own)))), ranges)
        found.sort(reverse=reverse)
        return [found]

    def stream(first: list[list[bytes]], later: Iterator[list[bytes]]) -> Iterator[Chunk]:
        for blocks in chain([first], (read_values(fetch, keys) for keys in later)):
            yield within(_joined(blocks), ranges)

    reads = [_reads(run, own, reverse) for run, own in spans.items()]
    # The first reads of all the runs go together, and under a small LIMIT there are no others.
    firsts = [next(later, []) for later in reads]
    blocks = iter(read_values(fetch, list(chain.from_iterable(firsts))))
    streams = [
        stream(list(islice(blocks, len(keys))), later) for keys, later in zip(firsts, reads, strict=True)
    ]
    chunks = _merged([*streams, [within(recent, ranges)]], reverse)
    return (chunk[::-1] for chunk in chunks) if reverse else chunks


def _joined(blocks: Iterable[Chunk]) -> Chunk:
    return reduce(iadd, blocks, [])


def _reads(run: int, spans: list[range], reverse: bool) -> Iterator[list[bytes]]:
    """The keys of the blocks to read. Reads start small, so that a caller who wants a few pays for a few."""
    numbers = chain.from_iterable([span[::-1] for span in reversed(spans)] if reverse else spans)
    count = min(len(spans), MOST_BLOCKS_PER_READ)
    while batch := sorted(islice(numbers, count)):
        yield [block_key(run, number) for number in batch]
        count = min(count * 8, MOST_BLOCKS_PER_READ)


def _merged(sources: Iterable[Iterable[Chunk]], reverse: bool = False) -> Iterator[Chunk]:
    """Several streams of chunks as one. They start small and grow. In reverse, each still ascends."""
    held: dict[Iterator[Chunk], Chunk] = {iter(source): [] for source in sources}
    share = FIRST_SHARE
    while True:
        for stream, chunk in held.items():
            while len(chunk) < share and (more := next(stream, None)) is not None:
                if reverse:
                    chunk[:0] = more
                else:
                    chunk += more
        # A stream with less than its share has ended. The others bring nothing more before the cut.
        ends = [chunk[-share if reverse else share - 1] for chunk in held.values() if len(chunk) >= share]
        if not ends:
            yield sorted(chain.from_iterable(held.values()))
            return
        cut = max(ends) if reverse else min(ends)
        taken: Chunk = []
        for chunk in held.values():
            start, stop = (bisect_left(chunk, cut), None) if reverse else (0, bisect_right(chunk, cut))
            taken += chunk[start:stop]
            del chunk[start:stop]
        taken.sort()
        yield taken
        share = min(share * 16, MOST_ENTRIES_PER_SORT // len(held) + 1)

"""A query's answer, as JSON text in pieces."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, tee

from tidemill.values.json import Json, dumps, loads
from tidemill.values.sortable import after_prefix
from tidemill.views import keys
from tidemill.views.reducers import ReduceFailed, Reducer, checked
from tidemill.views.rows import BLOCK_ROWS, unescape_id
from tidemill.views.selection import Selection
from tidemill.views.tree import Tree

# A group up to this size is reduced by a single call, with no rereduce.
ONE_CALL_ROWS = BLOCK_ROWS
SAMPLED_FAILURES = 10


def answer(tree: Tree, selection: Selection, reducer: Reducer | None) -> Iterator[bytes]:
    if selection.reduce and reducer:
        yield b'{"rows":[\n'
        texts = _reduced_rows(tree, selection, reducer)
    else:
        yield b'{"total_rows":%d,"rows":[\n' % tree.count
        texts = _emitted_rows(tree, selection)
    try:
        yield from islice(texts, 1)
        for text in texts:
            yield b",\n" + text
    except ReduceFailed as failure:
        yield b'\n],"errors":%b}\n' % dumps([{"from": "local", "reason": str(failure)}])
    else:
        yield b"\n]}\n"


def describe_failures(tree: Tree) -> Json:
    sample = [row.split(b"\0") for block in tree.rows(0, min(tree.count, SAMPLED_FAILURES)) for row in block]
    return {
        "count": tree.count,
        "sample": [{"id": unescape_id(identifier), "error": loads(error)} for identifier, _, error in sample],
    }


def _spans(tree: Tree, selection: Selection) -> Iterator[tuple[int, int]]:
    for low, high in selection.ranges:
        start, stop = tree.position(low) if low else 0, tree.position(high)
        if start < stop:
            yield start, stop


def _emitted_rows(tree: Tree, selection: Selection) -> Iterator[bytes]:
    skip, limit = selection.skip, selection.limit
    for start, stop in _spans(tree, selection):
        skipped = min(skip, stop - start)
        taken = min(limit, stop - start - skipped)
        skip, limit = skip - skipped, limit - taken
        first = stop - skipped - taken if selection.descending else start + skipped
        for block in tree.rows(first, first + taken, reverse=selection.descending):
            yield b",\n".join(
                [
                    b'{"id":%b,"key":%b,"value":%b}' % (dumps(unescape_id(identifier)), key, value)
                    for _, identifier, _, key, value in (row.rsplit(b"\0", 4) for row in block)
                ]
            )


def _reduced_rows(tree: Tree, selection: Selection, reducer: Reducer) -> Iterator[bytes]:
    every = (group for span in _spans(tree, selection) for group in _groups(tree, *span, selection))
    groups, ahead = tee(islice(every, selection.skip, selection.skip + selection.limit))
    jobs = (
        tree.rows(start, stop)
        if reducer.one_pass or stop - start <= ONE_CALL_ROWS
        else tree.pieces(start, stop)
        for _, start, stop in ahead
    )
    for (key, _, _), reduction in zip(groups, reducer.reduce(jobs), strict=True):
        yield b'{"key":%b,"value":%b}' % (key, checked(reduction))


def _groups(tree: Tree, start: int, stop: int, selection: Selection) -> Iterator[tuple[bytes, int, int]]:
    """Each group's key as JSON, and its positions. Only the leaves where groups meet are read."""
    if selection.group_level == 0:
        yield b"null", start, stop
        return
    while start < stop:
        position = stop - 1 if selection.descending else start
        offset, leaf = tree.leaf_at(position)
        key, prefix = _group_of(leaf[position - offset], selection.group_level)
        bound = prefix if selection.descending else after_prefix(prefix)
        within = bisect_left(leaf, bound)
        edge = offset + within if 0 < within < len(leaf) else tree.position(bound)
        if selection.descending:
            yield key, max(edge, start), stop
            stop = edge
        else:
            yield key, start, min(edge, stop)
            start = edge


def _group_of(row: bytes, level: int | None) -> tuple[bytes, bytes]:
    """The key of a row's group, and what all rows of the group start with."""
    sort_key, _, _, key, _ = row.rsplit(b"\0", 4)
    if level and key.startswith(b"[") and len(elements := keys.parse(key)) >= level:
        return dumps(loads(key)[:level]), keys.array_prefix(elements[:level])
    return key, sort_key

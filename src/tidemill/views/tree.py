"""A B+ tree of rows that knows the count and the reduction of every subtree.

This is a stored format. A node is a MessagePack array: of rows in a leaf, and of `Link`s in a branch. Nodes
never change. An update writes new ones up to a new root, and until that root is published readers see the
old tree whole. Thin nodes are not joined, but empty ones go.

Readers work with *positions*, which count rows from the start. So skipping rows costs nothing, and a range
is reduced from the links that cover it and the rows at its two ends.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any, Protocol

import msgspec

from tidemill.views.reducers import Job, Piece, Reducer
from tidemill.views.rows import blocks, even_parts, head

BRANCH_LINKS = 64
CACHED_NODES = 32


class Link(msgspec.Struct, array_like=True, gc=False):
    node: int
    height: int  # 0 for a leaf
    bound: bytes  # above every row beneath, and below every later row
    count: int
    reduction: bytes  # empty if none is kept


Content = list[Any]  # rows or links, as the height says
Settle = Callable[[list[bytes]], list[bytes]]

_decode_leaf = msgspec.msgpack.Decoder(list[bytes]).decode
_decode_branch = msgspec.msgpack.Decoder(list[Link]).decode
_bound = attrgetter("bound")


def _decode(link: Link, node: bytes) -> Content:
    return _decode_branch(node) if link.height else _decode_leaf(node)


class Tree:
    """Reads the tree under one root."""

    def __init__(self, root: Link | None, read: Callable[[int], bytes]) -> None:
        self.count = root.count if root else 0
        self._root = root
        self._leaf: tuple[int, list[bytes]] = (0, [])

        @lru_cache(CACHED_NODES)
        def load(node: int, height: int) -> tuple[Content, list[int]]:
            """A node's content, and for a branch the position at which each child starts and ends."""
            if not height:
                return _decode_leaf(read(node)), []
            links = _decode_branch(read(node))
            return links, list(accumulate([link.count for link in links], initial=0))

        self._load = load

    def position(self, bound: bytes) -> int:
        """How many rows are below the bound."""
        link, offset = self._root, 0
        if link is None or bound > link.bound:
            return self.count
        while link.height:
            links, starts = self._load(link.node, link.height)
            index = bisect_left(links, bound, key=_bound)
            link, offset = links[index], offset + starts[index]
        return offset + bisect_left(self._load(link.node, 0)[0], bound)

    def leaf_at(self, position: int) -> tuple[int, list[bytes]]:
        """The leaf that holds a position: where it starts, and its rows."""
        if not 0 <= position - self._leaf[0] < len(self._leaf[1]):
            link, offset = self._root, 0
            assert link is not None
            while link.height:
                links, starts = self._load(link.node, link.height)
                index = bisect_left(starts, position - offset + 1) - 1
                link, offset = links[index], offset + starts[index]
            self._leaf = offset, self._load(link.node, 0)[0]
        return self._leaf

    def rows(self, start: int, stop: int, *, reverse: bool = False) -> Iterator[list[bytes]]:
        """The rows from one position to another, a leaf's worth at a time."""
        while start < stop:
            offset, leaf = self.leaf_at(stop - 1 if reverse else start)
            rows = leaf[max(start - offset, 0) : stop - offset]
            yield rows[::-1] if reverse else rows
            start, stop = (start, offset) if reverse else (offset + len(leaf), stop)

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """The same rows, with stored reductions standing for all but those at the ends."""
        assert self._root is not None
        return self._pieces(self._root, start, stop)

    def _pieces(self, link: Link, start: int, stop: int) -> Iterator[Piece]:
        if start <= 0 and link.count <= stop:
            yield link.reduction
            return
        content, starts = self._load(link.node, link.height)
        if not link.height:
            yield content[max(start, 0) : stop]
            return
        for child, offset in zip(content, starts, strict=False):
            if start < offset + child.count and offset < stop:
                yield from self._pieces(child, start - offset, stop - offset)


class Nodes(Protocol):
    def take(self, nodes: Sequence[int]) -> list[bytes]:
        """Read nodes that the next tree will not use."""

    def add(self, node: bytes) -> int: ...


class TreeWriter:
    """Merges rows into a tree."""

    def __init__(self, root: Link | None, nodes: Nodes, reducer: Reducer | None = None) -> None:
        self.root = root
        self._nodes, self._reducer = nodes, reducer

    def merge(self, rows: list[bytes], settle: Settle | None = None) -> None:
        """The rows are sorted. `settle` gets a leaf's old and new rows in order, and says which stay."""
        height = self.root.height if self.root else 0
        content = self._merged(self._take([self.root])[0] if self.root else [], height, rows, settle)
        while height and len(content) == 1:
            [content], height = self._take(content), height - 1
        [links] = self._store([content], height)
        while len(links) > 1:
            height += 1
            [links] = self._store([links], height)
        self.root = links[0] if links else None

    def _take(self, links: list[Link]) -> list[Content]:
        return list(map(_decode, links, self._nodes.take([link.node for link in links])))

    def _merged(self, content: Content, height: int, rows: list[bytes], settle: Settle | None) -> Content:
        """What a node holds with the rows merged in, which may be more than fits in one."""
        if not height:
            together = sorted(content + rows) if content else rows
            return settle(together) if settle else together
        shares: dict[int, list[bytes]] = {}
        start, last = 0, len(content) - 1
        while start < len(rows):
            index = bisect_left(content, rows[start], hi=last, key=_bound)
            stop = len(rows) if index == last else bisect_left(rows, content[index].bound, start)
            shares[index], start = rows[start:stop], stop
        children = self._take([content[index] for index in shares])
        merged = [
            self._merged(child, height - 1, share, settle)
            for child, share in zip(children, shares.values(), strict=True)
        ]
        replacements = dict(zip(shares, self._store(merged, height - 1), strict=True))
        return [link for index, old in enumerate(content) for link in replacements.get(index, [old])]

    def _store(self, contents: list[Content], height: int) -> list[list[Link]]:
        """Write each content as the nodes that it takes. They are all reduced in one go."""
        cuts: list[list[Content]] = [
            even_parts(content, BRANCH_LINKS) if height else list(blocks(content)) for content in contents
        ]
        nodes = [node for cut in cuts for node in cut]
        jobs: list[Job] = [[link.reduction for link in node] if height else [node] for node in nodes]
        reductions = self._reducer.summarise(jobs) if self._reducer else [b""] * len(jobs)
        links = (
            Link(
                self._nodes.add(msgspec.msgpack.encode(node)),
                height,
                node[-1].bound if height else head(node[-1]) + b"\x01",
                sum(link.count for link in node) if height else len(node),
                reduction,
            )
            for node, reduction in zip(nodes, reductions, strict=True)
        )
        return [list(islice(links, len(cut))) for cut in cuts]

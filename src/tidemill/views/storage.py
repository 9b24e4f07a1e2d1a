"""An index in the store. This is a stored format. The index's space holds:

    "state"            the published `State`, as MessagePack; absent until the first pass ends
    "n" + 8 bytes      a node of one of the trees, by number
    "owner"            a random token that every write replaces, so that of two writers only one goes on
    "progress"         how far a long pass has come, as a fraction in decimal
    "g" + 8 bytes      a MessagePack array of the numbers of nodes that are no longer used

Nodes numbered from `State.next_node` up are a pass's draft, which the next pass discards if it was cut short.
"""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import msgspec

from tidemill.feed import Checkpoints, Conflict
from tidemill.store import Claims, Reader, Store, Transaction, after_prefix
from tidemill.store.bridge import Bridge
from tidemill.views.tree import Link, Tree

# A draft goes to the store in transactions of about this size, so that other writes wait little.
WRITE_BYTES = 1 << 20
NODES_PER_SWEEP = 256

_STATE, _NODE, _OWNER, _PROGRESS, _GARBAGE = b"state", b"n", b"owner", b"progress", b"g"


class State(msgspec.Struct):
    emitted: Link | None = None
    back_references: Link | None = None
    failures: Link | None = None
    next_node: int = 0
    next_batch: int = 0
    one_pass: str | None = None


_decode_state = msgspec.msgpack.Decoder(State).decode


def _key(node: int) -> bytes:
    return _NODE + node.to_bytes(8)


def read_state(reader: Reader, space: str) -> State | None:
    stored = reader.get_entry(space, _STATE)
    return None if stored is None else _decode_state(stored)


def read_progress(reader: Reader, space: str) -> float:
    return float(reader.get_entry(space, _PROGRESS) or 0)


def read_tree(reader: Reader, space: str, root: Link | None) -> Tree:
    return Tree(root, lambda node: reader.get_entries(space, [_key(node)])[_key(node)])


async def sweep(store: Store, space: str) -> None:
    """Delete the nodes that a large pass replaced."""

    def delete_some(transaction: Transaction) -> None:
        for key, nodes in some(transaction):
            transaction.delete_entries(space, [key, *map(_key, msgspec.msgpack.decode(nodes))])

    def some(reader: Reader) -> list[tuple[bytes, bytes]]:
        return reader.entry_page(space, _GARBAGE, after_prefix(_GARBAGE), 1)

    while await store.read(some):
        await store.transact(Claims(names=[space]), delete_some, background=True)


class Draft:
    """The nodes of the next state. A small draft stays in memory until it is published."""

    def __init__(self, store: Store, bridge: Bridge, space: str, reader: Reader) -> None:
        self.state = read_state(reader, space) or State()
        self.left_garbage = False
        self._store, self._bridge, self._space = store, bridge, space
        self._token = reader.get_entry(space, _OWNER)
        self._first_node: int | None = self.state.next_node
        self._unwritten: dict[int, bytes] = {}
        self._unwritten_bytes = 0
        self._writing: tuple[dict[int, bytes], Future[bytes]] | None = None
        self._garbage: list[int] = []

    def read(self, nodes: Sequence[int]) -> list[bytes]:
        held = self._unwritten | (self._writing[0] if self._writing else {})
        stored = {}
        if wanted := [_key(node) for node in nodes if node not in held]:
            with self._store.snapshot() as reader:
                stored = reader.get_entries(self._space, wanted)
            if len(stored) < len(wanted):
                raise Conflict(retry_after=0.1)
        return [held.get(node) or stored[_key(node)] for node in nodes]

    def take(self, nodes: Sequence[int]) -> list[bytes]:
        found = self.read(nodes)
        self._garbage += [node for node in nodes if self._unwritten.pop(node, None) is None]
        return found

    def add(self, node: bytes) -> int:
        number = self.state.next_node
        self.state.next_node += 1
        self._unwritten[number] = node
        self._unwritten_bytes += len(node)
        if self._unwritten_bytes >= WRITE_BYTES:
            nodes, self._unwritten, self._unwritten_bytes = self._unwritten, {}, 0
            self._write(nodes, [])
        return number

    def report(self, progress: float) -> None:
        self._write({}, [(_PROGRESS, b"%.4f" % progress)])

    def finish(self) -> Callable[[Transaction], None]:
        """What publishes the state."""
        self._wait()
        self.left_garbage = len(self._garbage) > NODES_PER_SWEEP
        return self._publish

    def _publish(self, transaction: Transaction) -> None:
        now, *later = (
            self._garbage[start : start + NODES_PER_SWEEP]
            for start in range(0, len(self._garbage) or 1, NODES_PER_SWEEP)
        )
        entries = [(_GARBAGE + nodes[0].to_bytes(8), msgspec.msgpack.encode(nodes)) for nodes in later]
        self._put(self._unwritten, [*entries, (_STATE, msgspec.msgpack.encode(self.state))], transaction)
        transaction.delete_entries(self._space, [_PROGRESS, *map(_key, now)])

    def _write(self, nodes: dict[int, bytes], entries: list[tuple[bytes, bytes]]) -> None:
        self._wait()
        work = partial(self._put, nodes, entries)
        self._writing = (
            nodes,
            self._bridge.start(self._store.transact(Claims(names=[self._space]), work, background=True)),
        )

    def _wait(self) -> None:
        if self._writing:
            self._token, self._first_node = self._writing[1].result(), None
            self._writing = None

    def _put(
        self, nodes: dict[int, bytes], entries: list[tuple[bytes, bytes]], transaction: Transaction
    ) -> bytes:
        """Returns the new token."""
        dropped = not Checkpoints(self._space).load(transaction)
        if dropped or transaction.get_entry(self._space, _OWNER) != self._token:
            raise Conflict(retry_after=0.1)
        if self._first_node is not None:
            transaction.delete_range(self._space, _key(self._first_node), after_prefix(_NODE))
        token = secrets.token_bytes(16)
        transaction.put_entries(
            self._space,
            [*((_key(number), node) for number, node in nodes.items()), *entries, (_OWNER, token)],
            bulky=True,
        )
        return token

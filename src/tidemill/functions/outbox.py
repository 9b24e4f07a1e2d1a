"""The requests of `tidemill.send()` that have yet to be accepted: one queue for each source key.

    space `outbox/INSTANCE`        id → Send. Ids rise with time, so the oldest is first
    agenda `sends/INSTANCE`        source → a pointer to the head of its queue, due when that is to be tried
    space `outbox-tails/INSTANCE`  digest of a source → the first and next position behind its head
                                   that digest, position → a pointer

A *source* is the key of the document or timer whose invocation made the send, a zero byte, and its table. A
*pointer* is a send's id and the size of its body. A queue of one, which is usual, has no tail. Every step is
a look-up by key, so it takes the same few statements for any number of queues. Whoever changes a queue
claims `Outbox.claims` of it.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.functions.agenda import Agenda, Item
from tidemill.functions.ledger import LETTERS_AT_ONCE, Ledger
from tidemill.functions.letters import Letter, timer_version
from tidemill.functions.lifecycle import Function
from tidemill.functions.requests import Request
from tidemill.store import Reader, Store, Transaction

POINTER = struct.Struct(">12sI")
_TAIL = struct.Struct(">QQ")


class Send(msgspec.Struct, array_like=True, gc=False):
    table: int
    key: str
    keyspace: Keyspace | None
    request: Request
    created_at: float
    attempts: int = 0  # that failed
    error: str = ""
    first_attempt_at: float = 0
    next_attempt_at: float = 0

    @property
    def source(self) -> str:
        return f"{self.key}\0{self.table}"


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Send).decode


class Outbox:
    def __init__(self, store: Store, function: Function) -> None:
        self.heads = Agenda(store, f"sends/{function.instance}")
        self._space, self._tails = f"outbox/{function.instance}", f"outbox-tails/{function.instance}"
        self._clock, self._ledger = store.clock, Ledger(store, function)

    def claims(self, sends: Iterable[Send]) -> list[str]:
        return self.heads.claims(send.key for send in sends)

    def size(self, reader: Reader) -> int:
        return reader.count_entries(self._space)

    def lag(self, reader: Reader) -> float:
        """The age of the oldest send, in seconds."""
        oldest = reader.entry_page(self._space, b"", None, 1)
        return round(max(self._clock.now() - _decode(oldest[0][1]).created_at, 0), 3) if oldest else 0

    def waiting(self, reader: Reader, after: bytes = b"") -> Iterator[tuple[bytes, Send]]:
        """Each with its id, oldest first."""
        return ((it, _decode(value)) for it, value in reader.entries(self._space, after + b"\0"))

    def get(self, reader: Reader, ids: Sequence[bytes]) -> dict[bytes, Send]:
        return {it: _decode(value) for it, value in reader.get_entries(self._space, ids).items()}

    def enqueue(self, transaction: Transaction, sends: Sequence[Send]) -> None:
        if not sends:
            return
        entries, queues = [], dict[str, list[bytes]]()
        for number, send in enumerate(sends, self._clock.reserve_cas(len(sends))):
            # Two nodes could draw the same number, so a digest follows.
            send_id = number.to_bytes(8) + _digest(source := send.source)[:4]
            entries.append((send_id, _encode(send)))
            queues.setdefault(source, []).append(POINTER.pack(send_id, len(send.request.body or b"")))
        transaction.put_entries(self._space, entries, bulky=True)
        busy = self.heads.versions(transaction, queues)
        new = [Item(source, 0, pointers.pop(0)) for source, pointers in queues.items() if source not in busy]
        self.heads.schedule(transaction, new)
        self._append(transaction, {_digest(source): rest for source, rest in queues.items() if rest})

    def postpone(self, transaction: Transaction, sends: dict[bytes, Send]) -> None:
        """Store these heads as they are now, and have each tried at its `next_attempt_at`."""
        transaction.put_entries(self._space, [(it, _encode(send)) for it, send in sends.items()], bulky=True)
        items = [
            Item(
                send.source,
                int(send.next_attempt_at * 1000) + 1,
                POINTER.pack(it, len(send.request.body or b"")),
            )
            for it, send in sends.items()
        ]
        self.heads.schedule(transaction, items)

    def advance(self, transaction: Transaction, sends: dict[bytes, Send]) -> None:
        """Remove these heads, so that those behind them have their turn."""
        transaction.delete_entries(self._space, list(sends))
        digests = {send.source: _digest(send.source) for send in sends.values()}
        following = self._pop(transaction, list(digests.values()))
        items = [
            Item(source, 0, following[digest]) if digest in following else Item(source, None)
            for source, digest in digests.items()
        ]
        self.heads.schedule(transaction, items)

    def give_up(self, transaction: Transaction, sends: Sequence[Send]) -> list[Letter]:
        """Keep them as dead letters."""
        numbers, now = count(self._clock.reserve_cas(len(sends))), self._clock.now()
        letters = [
            Letter(
                send.table,
                timer_version(send.key, b""),
                send.keyspace,
                next(numbers),
                error=send.error or "Not sent: the function was undeployed first",
                failed_at=now,
                attempts=send.attempts,
                request=send.request,
            )
            for send in sends
        ]
        self._ledger.keep(transaction, letters)
        return letters

    def replay(self, transaction: Transaction, letters: Iterable[Letter]) -> None:
        now = self._clock.now()
        sends = [Send(it.table, it.key, it.keyspace, it.request, now) for it in letters if it.request]
        self.enqueue(transaction, sends)

    def end_deployment(self, transaction: Transaction) -> None:
        waiting = (send for _, send in self.waiting(transaction))
        while sends := list(islice(waiting, LETTERS_AT_ONCE)):
            self.give_up(transaction, sends)
        self.heads.drop(transaction)
        transaction.drop_space(self._space)
        transaction.drop_space(self._tails)

    def _append(self, transaction: Transaction, queues: dict[bytes, list[bytes]]) -> None:
        if not queues:
            return
        tails, entries = transaction.get_entries(self._tails, list(queues)), []
        for digest, pointers in queues.items():
            first, end = _TAIL.unpack(tails[digest]) if digest in tails else (0, 0)
            entries.append((digest, _TAIL.pack(first, end + len(pointers))))
            entries += [(digest + position.to_bytes(8), it) for position, it in enumerate(pointers, end)]
        transaction.put_entries(self._tails, entries)

    def _pop(self, transaction: Transaction, digests: list[bytes]) -> dict[bytes, bytes]:
        """Take the first pointer from each of those tails that exist."""
        firsts, shortened, emptied = {}, [], []
        for digest, tail in transaction.get_entries(self._tails, digests).items():
            first, end = _TAIL.unpack(tail)
            firsts[digest + first.to_bytes(8)] = digest
            if first + 1 < end:
                shortened.append((digest, _TAIL.pack(first + 1, end)))
            else:
                emptied.append(digest)
        if not firsts:
            return {}
        pointers = transaction.get_entries(self._tails, list(firsts))
        transaction.delete_entries(self._tails, [*firsts, *emptied])
        transaction.put_entries(self._tails, shortened)
        return {firsts[key]: pointer for key, pointer in pointers.items()}


def _digest(source: str) -> bytes:
    return hashlib.blake2b(source.encode(), digest_size=16).digest()

"""What a search leaves open for later requests: scrolls, and points in time.

Neither keeps a snapshot of the store open for as long as a client cares to take. A scroll's hits are copied
to a temporary file at once, and a point in time holds on to the files of the text indexes.
"""

import asyncio
import secrets
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec

from tidemill import tuning
from tidemill.auth.access import Principal
from tidemill.painless.errors import ElasticError
from tidemill.search.indices.directory import Index

if TYPE_CHECKING:
    from tidemill.text.snapshot import TextSnapshot

T = TypeVar("T")

MAX_OPEN_FOR_A_USER = 500
MAX_OPEN = 2000  # past this, only administrators may open more
SPOOL_MEMORY_BYTES = 1 << 20

_LENGTH_BYTES = 8


class ScrollSpace:
    """How many bytes each user's scrolls, reindexes and by-query calls hold. Any thread may use it."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()
        self._lock = threading.RLock()  # the garbage collector may close a spool in a thread that holds it

    def charge(self, user: str, size: int) -> None:
        """A negative size gives the space back."""
        with self._lock:
            most = tuning.SCROLL_DISK_BYTES
            if size > 0 and (self._used[user] + size > most // 2 or self._used.total() + size > most):
                reason = (
                    f"The hits of this node's scrolls, reindexes and by-query calls may take [{most}] bytes "
                    "(TIDEMILL_SCROLL_DISK_BYTES), and one user's half of that. Clear other scrolls, narrow "
                    "the query, or page through a point in time"
                )
                raise ElasticError(reason, type="circuit_breaking_exception", status=429)
            self._used[user] += size


class Spool(Generic[T]):
    """Items that wait in a temporary file, or in memory while they are few. Writing and reading block."""

    def __init__(
        self,
        items: Iterable[T],
        kind: type[T],
        memory_bytes: int = SPOOL_MEMORY_BYTES,
        charge: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._decode: Callable[[bytes], T] = msgspec.msgpack.Decoder(kind).decode
        self._file = tempfile.SpooledTemporaryFile(memory_bytes)  # noqa: SIM115
        self._held = ExitStack()
        self._held.enter_context(self._file)
        self.close = weakref.finalize(self, self._held.close)
        charged = 0
        self._held.callback(lambda: charge(-charged))
        self.total = self.taken = 0
        self.turn = asyncio.Lock()  # for requests that share it
        try:
            for item in items:
                encoded = msgspec.msgpack.encode(item)
                charge(len(encoded))
                charged += len(encoded)
                self._file.write(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)
                self.total += 1
        except BaseException:
            self.close()
            raise
        self.is_in_memory = self._file.tell() <= memory_bytes
        self._file.seek(0)

    def take(self, count: int, most_bytes: int) -> list[T]:
        """The next few, and none only at the end. It stops after the one that passes `most_bytes`."""
        items: list[T] = []
        while len(items) < count and most_bytes > 0 and self.taken < self.total:
            length = int.from_bytes(self._file.read(_LENGTH_BYTES))
            items.append(self._decode(self._file.read(length)))
            most_bytes, self.taken = most_bytes - length, self.taken + 1
        if self.taken == self.total:
            self.close()  # many clients never clear a scroll that they have read
        return items


@dataclass(kw_only=True)
class Context:
    indices: list[Index]
    keep_seconds: float
    user: str = ""
    identity: str = (
        ""  # an API key's differs from its user's, and a user's from an earlier one's of that name
    )
    expiry: asyncio.TimerHandle | None = None


@dataclass(kw_only=True)
class Scroll(Context):
    hits: Spool[bytes]  # each as JSON
    page_size: int
    max_score: float | None


@dataclass(kw_only=True)
class PointInTime(Context):
    snapshots: dict[str, "TextSnapshot"]


C = TypeVar("C", bound=Context)


class Contexts:
    """Those of this node. A scroll's file closes when the last request that reads it lets go."""

    def __init__(self) -> None:
        self.open: dict[str, Context] = {}
        self.space = ScrollSpace()
        self._opening: Counter[str] = Counter()

    @contextmanager
    def room_for(self, principal: Principal) -> Iterator[None]:
        """Keeps a place while a context is being made."""
        own = self._opening[principal.name] + sum(each.user == principal.name for each in self.open.values())
        is_full = len(self.open) + self._opening.total() >= MAX_OPEN and not principal.may("manage")
        if own >= MAX_OPEN_FOR_A_USER or is_full:
            reason = (
                f"Trying to create too many scroll contexts. A user may have [{MAX_OPEN_FOR_A_USER}] scrolls "
                f"and points in time, and all users together [{MAX_OPEN}]"
            )
            raise ElasticError(reason, type="too_many_scroll_contexts_exception", status=429)
        self._opening[principal.name] += 1
        try:
            yield
        finally:
            self._opening -= Counter([principal.name])

    def add(self, context: Context, principal: Principal) -> str:
        name = secrets.token_hex(24)
        context.user, context.identity = principal.name, principal.identity
        self.open[name] = context
        self._keep(name, context)
        return name

    def renew(self, kind: type[C], name: str, principal: Principal, keep_seconds: float | None) -> C:
        context = self.open.get(name)
        if not isinstance(context, kind) or context.identity != principal.identity:
            reason = "No search context found for this id: it has expired, or belongs to another node"
            raise ElasticError(reason, type="search_context_missing_exception", status=404)
        for index in context.indices:
            principal.require("read", *index.collection.keyspace)
        context.keep_seconds = keep_seconds or context.keep_seconds
        self._keep(name, context)
        return context

    def _keep(self, name: str, context: Context) -> None:
        if context.expiry:
            context.expiry.cancel()
        context.expiry = asyncio.get_running_loop().call_later(context.keep_seconds, self._end, name)

    def free(self, kind: type[Context], names: list[str], principal: Principal) -> int:
        """An administrator may free anyone's."""
        allowed = {
            name
            for name, context in self.open.items()
            if isinstance(context, kind)
            and (context.identity == principal.identity or principal.may("manage"))
        }
        freed = allowed if "_all" in names else allowed.intersection(names)
        for name in freed:
            self._end(name)
        return len(freed)

    def _end(self, name: str) -> None:
        if expiry := self.open.pop(name).expiry:
            expiry.cancel()

    def close(self) -> None:
        for name in list(self.open):
            self._end(name)

"""Results that are read a page at a time.

They are copied to a temporary file at once. So they stay as they were when the search began, and yet no
snapshot of the store is kept open for as long as a client cares to take.
"""

import asyncio
import secrets
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

import msgspec

from tidemill.painless.errors import ElasticError

T = TypeVar("T")

MAX_OPEN_SCROLLS = 500

_LENGTH_BYTES = 8


class Spool(Generic[T]):
    """Pages of items. Writing and reading block."""

    def __init__(self, items: Iterable[T], kind: type[T], page_size: int) -> None:
        self._decode: Callable[[bytes], list[T]] = msgspec.msgpack.Decoder(list[kind]).decode  # type: ignore[valid-type]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.total = 0
        remaining = iter(items)
        try:
            while page := list(islice(remaining, page_size)):
                encoded = msgspec.msgpack.encode(page)
                self._file.write(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)
                self.total += len(page)
        except BaseException:
            self.close()
            raise
        self._file.seek(0)

    def next_page(self) -> list[T]:
        length = 0 if self._file.closed else int.from_bytes(self._file.read(_LENGTH_BYTES))
        return self._decode(self._file.read(length)) if length else []

    def close(self) -> None:
        self._file.close()


@dataclass
class Scroll:
    hits: Spool[bytes]  # each as JSON
    user: str
    shard_count: int
    keep_seconds: float
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None


class Scrolls:
    """The open scrolls of this node."""

    def __init__(self) -> None:
        self._open: dict[str, Scroll] = {}

    def check_room(self) -> None:
        if len(self._open) >= MAX_OPEN_SCROLLS:
            reason = f"Trying to create too many scroll contexts. Must be at most [{MAX_OPEN_SCROLLS}]"
            raise ElasticError(reason, type="too_many_scroll_contexts_exception", status=429)

    def add(self, scroll: Scroll) -> str:
        name = secrets.token_hex(24)
        self._open[name] = scroll
        return name

    def renew(self, name: str, user: str, keep_seconds: float | None) -> Scroll:
        scroll = self._open.get(name)
        if scroll is None or scroll.user != user:
            reason = "No search context found for this scroll id: it has expired, or belongs to another node"
            raise ElasticError(reason, type="search_context_missing_exception", status=404)
        if scroll.expiry:
            scroll.expiry.cancel()
        scroll.keep_seconds = keep_seconds or scroll.keep_seconds
        scroll.expiry = asyncio.get_running_loop().call_later(scroll.keep_seconds, self._end, name)
        return scroll

    def free(self, names: list[str], user: str) -> int:
        own = {name for name, scroll in self._open.items() if scroll.user == user}
        freed = own if "_all" in names else own.intersection(names)
        for name in freed:
            self._end(name)
        return len(freed)

    def _end(self, name: str) -> None:
        scroll = self._open.pop(name)
        if scroll.expiry:
            scroll.expiry.cancel()
        scroll.hits.close()

    def close(self) -> None:
        for name in list(self._open):
            self._end(name)

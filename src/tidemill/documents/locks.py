"""Locks on documents, which lapse by themselves.

An application's lock refuses other writers. A follower's *hold* makes them wait, so that it can get a turn at
a key that keeps changing: other followers until it lapses, and applications only briefly. A hold on the key
WHOLE is one on every key of the collection.

The space `locks` maps a collection and a key to a Lock in JSON.
"""

from collections.abc import Iterable, Mapping
from itertools import chain

import msgspec

from tidemill.store import Reader, Transaction, after_prefix

SPACE = "locks"
WHOLE = ""  # no document has this key
# The longest that holds delay an application's write, however many follow one another.
LONGEST_DELAY_SECONDS = 0.2
RETRY_SECONDS = 0.002


class Lock(msgspec.Struct, array_like=True):
    until: float
    cas: int = 0  # what an application must show to write; 0 for a hold
    holder: str = ""
    since: float = 0

    @property
    def is_hold(self) -> bool:
        return not self.cas

    def delays_applications(self, now: float) -> bool:
        return now < self.since + LONGEST_DELAY_SECONDS


_decode = msgspec.json.Decoder(Lock).decode


def _entry_key(collection: int, key: str) -> bytes:
    return collection.to_bytes(8) + key.encode()


def active(
    reader: Reader, collection: int, keys: Iterable[str], now: float, *, or_whole: bool = False
) -> dict[str, Lock]:
    prefix = _entry_key(collection, "")
    if not reader.entry_page(SPACE, prefix, after_prefix(prefix), 1):
        return {}
    wanted = chain(keys, [WHOLE]) if or_whole else keys
    stored = reader.get_entries(SPACE, [_entry_key(collection, key) for key in wanted])
    found = {key[len(prefix) :].decode(): _decode(value) for key, value in stored.items()}
    return {key: lock for key, lock in found.items() if lock.until > now}


def put(transaction: Transaction, collection: int, locks: Mapping[str, Lock]) -> None:
    entries = [(_entry_key(collection, key), msgspec.json.encode(lock)) for key, lock in locks.items()]
    transaction.put_entries(SPACE, entries)


def release(transaction: Transaction, collection: int, keys: Iterable[str]) -> None:
    transaction.delete_entries(SPACE, [_entry_key(collection, key) for key in keys])


def lapsed(reader: Reader, now: float) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for key, value in reader.entries(SPACE):
        if _decode(value).until <= now:
            found.setdefault(int.from_bytes(key[:8]), []).append(key[8:].decode())
    return found

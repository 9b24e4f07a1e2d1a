"""Locks on documents, which lapse by themselves.

An application's lock refuses other writers. A follower's *hold* makes them wait, so that it can get a
turn at a key that keeps changing. The space `locks` maps a collection and a key to a Lock in JSON.
"""

from collections.abc import Iterable, Mapping

import msgspec

from tidemill.store import Reader, Transaction, after_prefix

SPACE = "locks"


class Lock(msgspec.Struct, array_like=True):
    until: float
    cas: int = 0  # what an application must show to write; 0 for a hold
    holder: str = ""


_decode = msgspec.json.Decoder(Lock).decode


def _entry_key(collection: int, key: str) -> bytes:
    return collection.to_bytes(8) + key.encode()


def active(reader: Reader, collection: int, keys: Iterable[str], now: float) -> dict[str, Lock]:
    prefix = _entry_key(collection, "")
    if not reader.entry_page(SPACE, prefix, after_prefix(prefix), 1):
        return {}
    stored = reader.get_entries(SPACE, [_entry_key(collection, key) for key in keys])
    found = {key[len(prefix) :].decode(): _decode(value) for key, value in stored.items()}
    return {key: lock for key, lock in found.items() if lock.until > now}


def place(transaction: Transaction, collection: int, locks: Mapping[str, Lock]) -> None:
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

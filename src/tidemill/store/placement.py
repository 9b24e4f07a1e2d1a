"""What a batch of writes does to the stored versions, worked out once for both stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self

from tidemill.store.records import Page, Writes, system_xattrs


@dataclass
class Placement:
    """Rows to store, with their final revisions and xattrs. Keys repeat only where history is kept."""

    writes: Writes
    seqs: Sequence[int]
    replaces: Sequence[int]  # for each, the seq of its key's version before it, or 0
    keeps_history: bool
    stored: list[Page]  # the keys' versions before the batch

    @classmethod
    def of(cls, writes: Writes, seqs: Sequence[int], stored: list[Page], keeps_history: bool) -> Self:
        keys = writes.keys
        has_repeats = len(set(keys)) < len(keys)
        writes = replace(
            writes,
            revisions=revisions_after(stored, writes, has_repeats),
            xattrs=_xattrs(writes, stored),
        )
        latest: dict[str, int] = {}
        for page in stored:
            latest.update(zip(page.keys, page.seqs, strict=True))
        if has_repeats and keeps_history:
            replaces = []
            for key, seq in zip(keys, seqs, strict=True):
                replaces.append(latest.get(key, 0))
                latest[key] = seq
            return cls(writes, seqs, replaces, keeps_history, stored)
        if has_repeats:
            last = last_of_each(keys)
            writes, seqs = writes.only(last), [seqs[row] for row in last]
        replaces = list(map(latest.get, writes.keys, repeat(0))) if latest else [0] * len(writes)
        return cls(writes, seqs, replaces, keeps_history, stored)


def last_of_each(keys: Sequence[str]) -> list[int]:
    """The row of each key's last write, in order."""
    return sorted(dict(zip(keys, range(len(keys)), strict=True)).values())


def revisions_after(stored: list[Page], writes: Writes, has_repeats: bool) -> Sequence[int]:
    """The revision that each write gets."""
    if min(writes.revisions, default=1) > 0:
        return writes.revisions
    latest: dict[str, int] = {}
    for page in stored:
        latest.update(zip(page.keys, page.revisions, strict=True))
    if not has_repeats and not any(writes.revisions):
        return [latest.get(key, 0) + 1 for key in writes.keys] if latest else [1] * len(writes)
    revisions = []
    for key, given in zip(writes.keys, writes.revisions, strict=True):
        latest[key] = revision = given if given > 0 else latest.get(key, 0) + 1 - given
        revisions.append(revision)
    return revisions


def _xattrs(writes: Writes, stored: list[Page]) -> Sequence[bytes | None]:
    if None not in writes.xattrs:
        return writes.xattrs
    latest: dict[str, bytes] = {}
    for page in stored:
        if any(page.xattrs):
            latest.update(zip(page.keys, page.xattrs, strict=True))
    if not latest and not any(writes.xattrs):
        return [b""] * len(writes)
    resolved = []
    for key, given in zip(writes.keys, writes.xattrs, strict=True):
        latest[key] = xattrs = system_xattrs(latest.get(key, b"")) if given is None else given
        resolved.append(xattrs)
    return resolved

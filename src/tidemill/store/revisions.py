"""Revisions of definitions, by which an editor makes sure that it replaces what it read.

A revision is a digest of the definition, so it needs no storing, and is the same on every node.
"""

import hashlib
from dataclasses import dataclass

import msgspec

ANY_REVISION = "*"


class Outdated(Exception):
    """The stored definition is not the one that the caller expected."""


def revision_of(definition: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(definition), digest_size=10).hexdigest()


@dataclass(frozen=True)
class Precondition:
    """HTTP's If-Match and If-None-Match. Check it in the transaction that makes the change."""

    one_of: frozenset[str] | None = None
    none_of: frozenset[str] = frozenset()

    def check(self, what: str, stored: object | None) -> None:
        if stored is None:
            if self.one_of is not None:
                raise Outdated(f"{what} was deleted after it was read")
            return
        names = {revision_of(stored), ANY_REVISION}
        if self.one_of is not None and names.isdisjoint(self.one_of):
            raise Outdated(f"{what} was changed after it was read")
        if not names.isdisjoint(self.none_of):
            raise Outdated(f"{what} already exists")


UNCONDITIONAL = Precondition()

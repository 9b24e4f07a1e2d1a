"""Telling this store's cursors from another's.

A restored store gives out again the seqs that came after its backup, so a cursor from the original could
skip changes there. Each store therefore has an *epoch*, a random name that its cursors carry. In the space
`epochs`, the empty key has it, and "EPOCH/COLLECTION" has the heads at which an earlier one ended.
"""

import secrets
from collections.abc import Mapping, Sequence

from tidemill.store import Claims, Reader, Store, Transaction
from tidemill.values.json import dumps, loads

SPACE = "epochs"
_CURRENT = b""


async def current_epoch(store: Store) -> str:
    def begin(transaction: Transaction) -> bytes:
        epoch = transaction.get_entry(SPACE, _CURRENT) or secrets.token_hex(4).encode()
        transaction.put_entries(SPACE, [(_CURRENT, epoch)])
        return epoch

    known = await store.read(lambda reader: reader.get_entry(SPACE, _CURRENT))
    return (known or await store.transact(Claims(names=[SPACE]), begin)).decode()


def end_epoch(heads: Mapping[int, Sequence[int]], transaction: Transaction) -> None:
    """For a restore, with the heads of each collection."""
    if epoch := transaction.get_entry(SPACE, _CURRENT):
        transaction.delete_entries(SPACE, [_CURRENT])
        transaction.put_entries(
            SPACE, [(_key(epoch.decode(), collection), dumps(seqs)) for collection, seqs in heads.items()]
        )


def last_heads(reader: Reader, epoch: str, collection: int) -> list[int] | None:
    """How far this store shares the history of an earlier epoch, if at all."""
    found = reader.get_entry(SPACE, _key(epoch, collection))
    return None if found is None else list(loads(found))


def _key(epoch: str, collection: int) -> bytes:
    return f"{epoch}/{collection}".encode()

"""Writes as the SDKs' transactions make them: of one document, with the CAS that it was read with."""

from collections.abc import Set

from msgspec.structs import replace

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.errors import CasMismatch, DocumentError, NotFound
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.open_transactions import OpenTransaction
from tidemill.store import Document

# Set in every CAS that an SDK gets for a staged write, and in no stored one before the year 2116.
STAGED_CAS_BIT = 1 << 62


async def stage(transaction: OpenTransaction, collection: Collection, mutation: Put | Remove) -> int:
    """A write of the key-value protocol, which stays only if `keep_only` lists it. Returns a CAS for it."""
    document = collection, mutation.key
    if document in transaction.staged_cas:
        if not mutation.cas:  # An insert again: the SDK took the first back, naming no transaction.
            transaction.documents.withdraw(*document)
        elif mutation.cas == transaction.staged_cas[document]:
            mutation = _unconditional(mutation)
        else:
            raise CasMismatch(mutation.key)
    cas = transaction.staged_cas[document] = await write_as_read(transaction, collection, mutation)
    return cas


async def write_as_read(transaction: OpenTransaction, collection: Collection, mutation: Put | Remove) -> int:
    """Make the write in the transaction, and return a CAS for it.

    If someone else has changed the document, it is the commit that fails. Every SDK then runs the transaction
    again, which Node.js's does not do when a write fails.
    """
    transaction.begin_statement()
    try:
        [outcome] = await transaction.mutate(
            collection, [replace(mutation, cas=mutation.cas & ~STAGED_CAS_BIT)]
        )
        if isinstance(outcome, CasMismatch | NotFound):
            transaction.is_stale = True
            [outcome] = await transaction.mutate(collection, [_unconditional(mutation)])
        transaction.measure()
    except DocumentError:
        transaction.undo_statement()
        raise
    if isinstance(outcome, Document):
        return STAGED_CAS_BIT | outcome.cas
    if outcome is None or isinstance(outcome, NotFound):  # A pipeline dropped it, or none was left to remove.
        return STAGED_CAS_BIT | mutation.cas
    raise outcome


def keep_only(transaction: OpenTransaction, listed: Set[tuple[Keyspace, str]]) -> None:
    """The SDK has listed its writes. Take back the others. If one went astray, the commit fails."""
    staged = {(collection.keyspace, key): collection for collection, key in transaction.staged_cas}
    if not listed <= staged.keys():
        transaction.is_stale = True
    for keyspace, key in staged.keys() - listed:
        transaction.documents.withdraw(staged[keyspace, key], key)
    transaction.staged_cas.clear()


def _unconditional(mutation: Put | Remove) -> Put | Remove:
    return replace(mutation, cas=0, mode="upsert") if isinstance(mutation, Put) else replace(mutation, cas=0)

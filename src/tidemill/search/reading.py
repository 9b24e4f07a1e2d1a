"""Reading many documents by key in bounded memory."""

from collections.abc import Sequence

from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import KeyspaceNotFound
from tidemill.store import CollectionGone, Document, Reader

BUDGET_BYTES = 16 << 20


async def first_documents(
    database: Database, collection: Collection, keys: Sequence[str]
) -> tuple[int, dict[str, Document]]:
    """How many keys from the front were read, which is one at least, and the live documents among them."""

    def within_budget(reader: Reader, count: int) -> dict[str, Document] | None:
        found: dict[str, Document] = {}
        size, now = 0, database.clock.now()
        for page in reader.fetch(collection.id, list(set(keys[:count]))):
            size += sum(map(len, page.bodies))
            if size > BUDGET_BYTES and count > 1:
                return None
            found |= {document.key: document for document in page.documents if document.is_live(now)}
        return found

    def read(reader: Reader) -> tuple[int, dict[str, Document]]:
        count = len(keys)
        while (found := within_budget(reader, count)) is None:
            count = max(count // 8, 1)
        return count, found

    await database.catch_up(collection)
    try:
        return await database.store.read(read, on_loop=len(keys) == 1)
    except CollectionGone:
        raise KeyspaceNotFound("Collection", collection.keyspace.collection) from None

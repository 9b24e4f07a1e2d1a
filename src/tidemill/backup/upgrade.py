"""Bringing what a store of format 1 holds up to today's format.

Each store gives itself today's tables as it opens. What is in them is changed here, the same way for a data
folder, a PostgreSQL database and a restored backup. The steps share one commit with the note that they ran.
"""

from collections.abc import Callable
from functools import partial

from tidemill.documents.database import Database
from tidemill.functions.upgrade import upgrade_functions
from tidemill.store import Claims, Reader, Transaction
from tidemill.store.fault_points import reach
from tidemill.store.interface import FORMAT_VERSION

SPACE, KEY = "format", b"contents"

# They run in this order, before any service starts and with no other transaction beside them. A new store
# goes through them too, empty.
STEPS: list[Callable[[Database, Transaction], None]] = [upgrade_functions]


async def upgrade(database: Database) -> None:
    if not await database.store.read(_is_current):
        await database.store.transact(Claims(exclusive=True), partial(_run_steps, database))


def _is_current(reader: Reader) -> bool:
    return int(reader.get_entry(SPACE, KEY) or 1) == FORMAT_VERSION


def _run_steps(database: Database, transaction: Transaction) -> None:
    if not _is_current(transaction):  # or another node was quicker
        for step in STEPS:
            step(database, transaction)
        transaction.put_entries(SPACE, [(KEY, b"%d" % FORMAT_VERSION)])
        reach("contents upgraded, not committed")

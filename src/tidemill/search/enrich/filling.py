"""Filling a table from its sources: once from a snapshot, and for a live one also from their feeds."""

import asyncio
import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tidemill.feed.changes import ChangeFeed, Changes
from tidemill.feed.follower import Conflict, Follower, Output
from tidemill.painless.errors import ElasticError
from tidemill.search.enrich import entries
from tidemill.search.enrich.entries import Filing, TableGone
from tidemill.search.enrich.kinds import matcher_for
from tidemill.search.enrich.policy import EnrichTable
from tidemill.search.indices.directory import Index
from tidemill.search.queries.selection import compile_filter
from tidemill.search.wildcards import SourceFilter
from tidemill.store import JSON, Claims, Document, Store, Transaction
from tidemill.values.json import dumps, loads

log = logging.getLogger(__name__)

COMMIT_DOCUMENTS = 2000


class Filler:
    def __init__(self, store: Store, table: EnrichTable, sources: list[Index]) -> None:
        self._store, self._table, policy = store, table, table.policy
        self._matcher = matcher_for(table)
        self._cut = SourceFilter([*policy.match_fields, *policy.enrich_fields]).apply
        self._tests = {
            index.collection.id: compile_filter({"bool": {"filter": queries}}, index)
            for index in sources
            if (queries := [query for query in (policy.query, index.filter) if query])
        }

    async def fill(self) -> None:
        """Raises TableGone if the table is dropped meanwhile."""
        batches = self._snapshot()
        # One thread holds the snapshot, and works out the next batch while this one commits.
        thread = ThreadPoolExecutor(1, "tidemill-enrich")
        take = partial(asyncio.get_running_loop().run_in_executor, thread, next, batches, None)
        coming = take()
        try:
            while work := await coming:
                coming = take()
                await self._store.transact(Claims(names=[self._table.space]), work, background=True)
        finally:
            coming.cancel()
            thread.submit(batches.close)
            thread.shutdown(wait=False)

    def _snapshot(self) -> Generator[Callable[[Transaction], None], None, None]:
        with self._store.snapshot() as reader:
            for collection in self._table.collections:
                for page in reader.scan(collection, self._store.clock.now()):
                    for start in range(0, len(page), COMMIT_DOCUMENTS):
                        yield self._filing(collection, page.documents[start : start + COMMIT_DOCUMENTS])

    def follower(self) -> Follower[Changes]:
        async def compute(changes: Changes) -> Output:
            work = await asyncio.to_thread(
                lambda: self._filing(changes.feed_id.collection, changes.page.documents)
            )

            def apply(transaction: Transaction) -> None:
                try:
                    work(transaction)
                except TableGone:
                    raise Conflict(retry_after=1) from None

            return Output(apply, Claims(names=[self._table.space]))

        table = self._table
        feed = ChangeFeed(
            self._store, table.space, table.collections, every_change=table.follows_every_change
        )
        return Follower(self._store, table.space, feed, compute)

    def _filing(self, collection: int, documents: Sequence[Document]) -> Callable[[Transaction], None]:
        table, now = self._table, self._store.clock.now()
        live = [document for document in documents if document.is_live(now)]
        test = self._tests.get(collection)
        wanted = test(live) if test and live else {document.key for document in live}
        filings = {d.key: self._place(collection, d) if d.key in wanted else None for d in documents}
        return lambda transaction: entries.file(
            transaction, table.space, collection, filings, live=table.policy.live
        )

    def _place(self, collection: int, document: Document) -> Filing | None:
        source = loads(document.body) if document.kind == JSON else None
        if type(source) is not dict:
            return None
        try:
            terms = self._matcher.terms(source)
        except ValueError as error:
            reason = f"the reference document [{document.key}] has a bad {self._matcher.fields}: {error}"
            if not self._table.policy.live:
                raise ElasticError(reason) from None
            log.warning("A live enrich policy leaves out a document: %s", reason)
            return None
        return (
            Filing(entries.order_of(collection, document), dumps(self._cut(source)), terms) if terms else None
        )

"""Carries out lifecycles. Every step can be repeated, so a crash or a change of node loses nothing."""

import asyncio
import logging
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from tidemill import tuning
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError
from tidemill.documents.mutations import Mutation, tombstone
from tidemill.documents.rules import MAX_ELASTIC_KEY_BYTES
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.indices import settings, sizes
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.sizes import Size
from tidemill.search.lifecycle import rollover
from tidemill.search.lifecycle.policies import LifecyclePolicies, Rules
from tidemill.store import EXPIRED, Document, Reader, StoreError
from tidemill.store.records import WITHOUT_BODIES

log = logging.getLogger(__name__)

DELETED_TOGETHER = 2048


class _Expire(Mutation):
    """Leaves a document alone that was written again meanwhile."""

    seq: int

    def apply(self, current: Document | None, stored: Document | None) -> Document | None:
        return tombstone(self.key, EXPIRED) if current and current.seq == self.seq else None


class Keeper:
    def __init__(self, database: Database, directory: Directory, policies: LifecyclePolicies) -> None:
        self._database, self._store = database, database.store
        self._directory, self._policies = directory, policies
        self.failures: dict[str, str] = {}
        """Why the latest attempt failed, by index."""
        self._emptied: dict[tuple[int, int], int] = {}  # the seq up to which a feed has no live document
        self._counted: dict[
            int, tuple[int, int]
        ] = {}  # a collection's changes and documents when last counted

    async def run(self) -> None:
        """Runs until it is cancelled. Each node tends its share of the indices."""
        while True:
            await asyncio.sleep(tuning.LIFECYCLE_POLL_SECONDS)
            failures = {}
            for index in self._directory.with_lifecycles():
                if index.collection.id % self._store.partitions in self._store.leases.held:
                    try:
                        await self._tend(index.name)
                    except (ElasticError, DocumentError, StoreError) as error:
                        failures[index.name] = str(error)
                        if self.failures.get(index.name) != str(error):
                            log.warning("The lifecycle of %s is held up: %s", index.name, error)
            self.failures = failures

    async def _tend(self, name: str) -> None:
        if index := self._directory.find(name):  # as it is now, since tending the others took time
            tend = self._tend_stream if index.shape.is_stream else self._tend_index
            await tend(index, self._policies.rules_for(index.shape), self._store.clock.now())

    async def _tend_index(self, index: Index, rules: Rules, now: float) -> None:
        shape = index.shape
        if rules.rollover and not shape.rolled_over and shape.settings.get(settings.COMPLETE) != "true":
            alias = shape.settings.get(settings.ROLLOVER_ALIAS)
            if alias not in shape.aliases or self._directory.write_name(alias) != index.name:
                raise IllegalArgumentError(
                    f"[{settings.ROLLOVER_ALIAS}] must name an alias whose write index is [{index.name}]"
                )
            if await self._store.read(partial(self._size_if_due, index, rules.rollover, now)):
                new = await self._directory.create(rollover.next_name(index), exist_ok=True)
                await rollover.move_alias(self._directory, alias, index, new, now)
        elif rules.retention is not None and now - age_counts_from(index, now) >= rules.retention:
            await self._directory.drop(index)
            log.info("Deleted the index %s, as its lifecycle policy says", index.name)

    async def _tend_stream(self, stream: Index, rules: Rules, now: float) -> None:
        if rules.retention is None:
            return
        ended = [each.ended for each in stream.shape.generations if each.ended <= now - rules.retention]
        if rules.rollover and not ended:
            if size := await self._store.read(partial(self._size_if_due, stream, rules.rollover, now)):
                await rollover.start_generation(self._directory, stream, size, now)
            return
        cutoff = ended[-1] if rules.rollover else now - rules.retention
        for partition in range(self._store.partitions):
            await self._delete_before(stream, partition, cutoff, rules)
        if ended:
            self._counted.pop(stream.collection.id, None)
            await self._directory.edit(
                stream,
                lambda shape: replace(
                    shape,
                    generations=tuple(each for each in shape.generations if each.ended > ended[-1]),
                    rolled_over=ended[-1],
                ),
            )

    def _size_if_due(
        self, index: Index, conditions: rollover.Conditions, now: float, reader: Reader
    ) -> Size | None:
        """Counting takes long, so it waits until enough has changed for the conditions to be met."""
        collection = index.collection.id
        changes, mean_bytes = sum(reader.heads(collection)), sizes.mean_bytes(reader, collection)
        changes_then, documents_then = self._counted.get(collection, (0, 0))
        if not conditions.are_met(index, Size(documents_then + changes - changes_then, mean_bytes), now):
            return None
        size = Size(reader.count(collection, now), mean_bytes)
        self._counted[collection] = changes, size.documents
        return size if conditions.are_met(index, size, now) else None

    async def _delete_before(self, stream: Index, partition: int, cutoff: float, rules: Rules) -> None:
        """A feed is in the order of writing, and a CAS is the time of its write, so the oldest come first."""
        feed, limit = (stream.collection.id, partition), 1

        def oldest(reader: Reader) -> list[Document]:
            page = reader.changes(*feed, self._emptied.get(feed, 0), limit, parts=WITHOUT_BODIES)
            return list(takewhile(lambda document: document.cas <= cutoff * 1e9, page.documents))

        while old := await self._store.read(oldest):
            if self._policies.rules_for(self._directory.shape_of(stream.collection)) != rules:
                raise IllegalArgumentError("its retention changed while documents were being deleted")
            due = [_Expire(document.key, document.seq) for document in old if document.is_live(0)]
            for outcome in await self._database.mutate(
                stream.collection, due, key_limit=MAX_ELASTIC_KEY_BYTES, pipelines=False
            ):
                if isinstance(outcome, DocumentError):
                    raise outcome
            self._emptied[feed], limit = old[-1].seq, DELETED_TOGETHER


def age_counts_from(index: Index, now: float) -> float:
    chosen = index.shape.settings
    if int(chosen.get(settings.ORIGINATION_DATE, -1)) >= 0:
        return int(chosen[settings.ORIGINATION_DATE]) / 1000
    return index.shape.rolled_over or settings.created(chosen, now)

"""Mutations of a collection with pipelines, outside a transaction. The pipelines run before the commit."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from tidemill.documents.catalog import Collection
from tidemill.documents.changeset import Changeset
from tidemill.documents.errors import DocumentError
from tidemill.documents.mutations import Edit, Mutation, Outcome, Put
from tidemill.documents.pipelines import Pipelines, replace_bodies
from tidemill.documents.write_queue import WriteQueue, partly_stored
from tidemill.store import Clock, Document, StoreUnavailable


class _Overtaken(DocumentError):
    """The document changed while its pipeline ran."""


@dataclass
class PipedWrites:
    pipelines: Pipelines
    collection: Collection
    key_limit: int
    queue: WriteQueue
    clock: Clock
    get_many: Callable[[Collection, Sequence[str]], Awaitable[dict[str, Document]]]

    async def mutate(self, mutations: Sequence[Mutation]) -> list[Outcome]:
        """An edit's new body is known only once all before it are stored, so each goes by itself."""
        outcomes: list[Outcome] = []
        try:
            for are_edits, group in groupby(mutations, lambda mutation: isinstance(mutation, Edit)):
                if are_edits:
                    for edit in group:
                        assert isinstance(edit, Edit)
                        outcomes.append(await self._edit(edit))
                else:
                    outcomes += await self._write(list(group))
        except StoreUnavailable as error:
            raise (partly_stored(error) if outcomes else error) from None
        return outcomes

    async def _write(self, mutations: list[Mutation]) -> list[Outcome]:
        """A put's body depends on nothing stored, so it needs no read and cannot be overtaken."""
        puts = {
            n: replace(it) for n, it in enumerate(mutations) if isinstance(it, Put) and it.meets_pipelines
        }
        stopped = await replace_bodies(self.pipelines, self.collection, puts)
        passed = [puts.get(n, mutation) for n, mutation in enumerate(mutations) if n not in stopped]
        applied = iter(await self.queue.submit(self.collection, passed, self.key_limit))
        return [stopped[n] if n in stopped else next(applied) for n in range(len(mutations))]

    async def _edit(self, edit: Edit) -> Outcome:
        """Edit a copy, and store it if the original still stands. The commit checks CAS and locks."""
        while True:
            draft = Changeset([replace(edit, cas=0)], self.key_limit)
            stored = await self.get_many(self.collection, draft.keys)
            draft.apply(stored, self.clock.now())
            if version := draft.changed.get(edit.key):
                await draft.pass_through(self.pipelines, self.collection)
            outcome = draft.outcomes[edit.key]
            if isinstance(outcome, DocumentError) or (version and not draft.changed):
                return outcome
            swap = replace(edit, change=_swapping(stored.get(edit.key), version))
            [outcome] = await self.queue.submit(self.collection, [swap], self.key_limit)
            if not isinstance(outcome, _Overtaken):
                return outcome


def _swapping(
    before: Document | None, after: Document | None
) -> Callable[[Document | None], Document | None]:
    def swap(current: Document | None) -> Document | None:
        if (current and current.cas) != (before and before.cas):
            raise _Overtaken
        return after

    return swap

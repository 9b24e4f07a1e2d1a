"""What mutations make of the versions that a transaction sees, worked out before its commit."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.mutations import Mutation, Outcome, Put
from tidemill.documents.pipelines import Pipelines, replace_bodies
from tidemill.documents.rules import check_key
from tidemill.store import JSON, Document


class Changeset:
    """Mutations of distinct keys. Read its `keys`, `apply` it to them, and pass it through any pipelines."""

    def __init__(self, mutations: list[Mutation], key_limit: int) -> None:
        self.outcomes: dict[str, Outcome] = dict.fromkeys(mutation.key for mutation in mutations)
        self.changed: dict[str, Document] = {}
        self._with_new_bodies: dict[str, Document] = {}
        self._valid: list[Mutation] = []
        for mutation in mutations:
            try:
                check_key(mutation.key, key_limit)
            except DocumentError as error:
                self.outcomes[mutation.key] = detached(error)
            else:
                self._valid.append(mutation)
        self.keys = [mutation.key for mutation in self._valid]

    def apply(self, stored: Mapping[str, Document], now: float) -> None:
        for mutation in self._valid:
            key, before = mutation.key, stored.get(mutation.key)
            current = before if before is not None and before.is_live(now) else None
            try:
                version = mutation.next_version(current, before)
            except DocumentError as error:
                self.outcomes[key] = detached(error)
                continue
            if version is not None:
                self.changed[key] = version = msgspec.structs.replace(version, seq=0)
                if _meets_pipelines(mutation, current, version):
                    self._with_new_bodies[key] = version
            self.outcomes[key] = version or current

    async def pass_through(self, pipelines: Pipelines, collection: Collection) -> None:
        stopped = await replace_bodies(pipelines, collection, self._with_new_bodies)
        self.outcomes |= stopped
        for key in stopped:
            del self.changed[key]


def changesets(mutations: Sequence[Mutation], key_limit: int) -> Iterator[Changeset]:
    """A key's second mutation starts a new one, since it must see what a pipeline made of the first."""
    run: dict[str, Mutation] = {}
    for mutation in mutations:
        if mutation.key in run:
            yield Changeset(list(run.values()), key_limit)
            run = {}
        run[mutation.key] = mutation
    if run:
        yield Changeset(list(run.values()), key_limit)


def _meets_pipelines(mutation: Mutation, current: Document | None, version: Document) -> bool:
    if isinstance(mutation, Put):
        return mutation.meets_pipelines
    return version.kind == JSON and not (mutation.reads_body and current and current.body == version.body)

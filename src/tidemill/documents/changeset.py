"""What mutations make of the versions that a transaction sees, worked out before its commit."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.mutations import Mutation, Outcome, Put, check_cas
from tidemill.documents.pipelines import Pipelines
from tidemill.documents.rules import check_body, check_key
from tidemill.store import JSON, Document


class Changeset:
    """Mutations of distinct keys. Read its `keys`, `apply` it to them, and pass it through any pipelines."""

    def __init__(self, mutations: list[Mutation], key_limit: int) -> None:
        self.outcomes: dict[str, Outcome] = dict.fromkeys(mutation.key for mutation in mutations)
        self.changed: dict[str, Document] = {}
        self._new_bodies: list[str] = []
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
                version = _next_version(mutation, current, before)
            except DocumentError as error:
                self.outcomes[key] = detached(error)
                continue
            self.outcomes[key] = version or current
            if version is not None:
                self.changed[key] = version
                keeps_body = mutation.reads_body and current is not None and current.body == version.body
                if version.kind == JSON and not (
                    keeps_body or (isinstance(mutation, Put) and mutation.keeps_body)
                ):
                    self._new_bodies.append(key)

    async def pass_through(self, pipelines: Pipelines, collection: Collection) -> None:
        keys = self._new_bodies
        results = await pipelines.run(collection, keys, [self.changed[key].body for key in keys])
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, bytes):
                self.changed[key].body = result
            else:
                self.outcomes[key] = result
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


def _next_version(mutation: Mutation, current: Document | None, stored: Document | None) -> Document | None:
    if mutation.cas:
        check_cas(mutation.key, mutation.cas, current)
    version = mutation.apply(current, stored)
    if version is None:
        return None
    check_body(version.body, version.kind)
    return msgspec.structs.replace(version, seq=0)

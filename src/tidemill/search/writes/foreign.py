"""Pipelines for what other APIs write: SDKs, SQL++, functions and imports. Mappings do not apply to those."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

from tidemill.auth.access import Principal
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.errors import DocumentError, Invalid, Rejected
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory
from tidemill.search.indices.names import index_name
from tidemill.search.writes.batch import Batch
from tidemill.search.writes.choice import PipelineChoice
from tidemill.search.writes.model import Write
from tidemill.search.writes.preparer import Preparer

# The key and body to store, why the document is refused, or None if it is dropped.
Piped: TypeAlias = tuple[str, bytes] | DocumentError | None


class ForeignWrites:
    """This is the `Pipelines` of the database."""

    def __init__(self, preparer: Preparer, directory: Directory, choice: PipelineChoice) -> None:
        self._preparer, self._directory, self._choice = preparer, directory, choice

    def apply_to(self, collection: Collection) -> bool:
        chosen = self._directory.shape_of(collection).settings
        return bool(chosen and settings.pipelines(chosen))

    async def run(
        self, collection: Collection, keys: Sequence[str], bodies: Sequence[bytes]
    ) -> list[bytes | DocumentError | None]:
        results: list[bytes | DocumentError | None] = []
        for key, piped in zip(keys, await self._pipe(None, collection.keyspace, keys, bodies), strict=True):
            if not isinstance(piped, tuple):
                results.append(piped)
            else:
                results.append(piped[1] if piped[0] == key else _refusal(key, "it changed the key"))
        return results

    def named(
        self, pipeline: str, keyspace: Keyspace, principal: Principal
    ) -> Callable[[Sequence[str], Sequence[bytes]], Awaitable[Sequence[Piped]]]:
        """A way to run keys and bodies through the pipeline, and then the keyspace's final one."""
        if pipeline != settings.NO_PIPELINE and pipeline not in self._choice.pipelines:
            raise Invalid(f"There is no pipeline named {pipeline!r}")
        self._choice.require(principal, pipeline, index_name(keyspace))
        return partial(self._pipe, pipeline, keyspace)

    async def _pipe(
        self, pipeline: str | None, keyspace: Keyspace, keys: Sequence[str], bodies: Sequence[bytes]
    ) -> list[Piped]:
        index = index_name(keyspace)
        header = Write("index", index, None, pipeline=pipeline)
        batch = Batch([header] * len(keys), list(keys), list(bodies))
        stopped = await self._preparer.prepare(batch, range(len(batch)), "foreign")
        results: list[Piped] = [
            (new_key or key, body) if to.index == index else _refusal(key, "it changed the index")
            for key, to, new_key, body in zip(keys, batch.headers, batch.ids, batch.bodies, strict=True)
        ]
        for n, error in stopped.items():
            results[n] = _refusal(keys[n], error.reason) if error else None
        return results


def _refusal(key: str, reason: str) -> Rejected:
    return Rejected(f"The pipeline failed on document {key!r}: {reason}")

"""Running a write's pipelines before its batch has ended, since a later invocation reads it."""

from collections.abc import Sequence

from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError
from tidemill.documents.pipelines import Pipelines


class EarlyPipelines:
    """Pipelines that remember those results, so that what was read is what is stored."""

    def __init__(self, pipelines: Pipelines) -> None:
        self._pipelines = pipelines
        self._results: dict[tuple[int, str, bytes], bytes] = {}

    def apply_to(self, collection: Collection) -> bool:
        return self._pipelines.apply_to(collection)

    async def run_early(self, collection: Collection, key: str, body: bytes) -> bytes | None:
        """None if the document is refused or dropped."""
        [result] = await self.run(collection, [key], [body])
        if not isinstance(result, bytes):
            return None
        self._results[collection.id, key, body] = result
        return result

    async def run(
        self, collection: Collection, keys: Sequence[str], bodies: Sequence[bytes]
    ) -> Sequence[bytes | DocumentError | None]:
        if not self._results:
            return await self._pipelines.run(collection, keys, bodies)
        known = [self._results.get((collection.id, *write)) for write in zip(keys, bodies, strict=True)]
        rest = [position for position, result in enumerate(known) if result is None]
        ran = iter(await self._pipelines.run(collection, [keys[n] for n in rest], [bodies[n] for n in rest]))
        return [next(ran) if result is None else result for result in known]

"""Stored pipelines and scripts: the registries `pipelines` and `scripts`."""

import msgspec

from tidemill.painless.errors import IllegalArgumentError, ResourceNotFoundError
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory
from tidemill.search.ingest.pool import Pool
from tidemill.search.ingest.protocol import CheckPipeline, RunScript
from tidemill.search.refusals import invalid_request, members
from tidemill.search.wildcards import matching
from tidemill.search.writes.tally import Tally
from tidemill.search.writes.update_request import ScriptCall
from tidemill.store import Registry, Transaction
from tidemill.store.revisions import UNCONDITIONAL, Precondition
from tidemill.values.json import Json

MAX_NAME_BYTES = 512


class StoredPipeline(msgspec.Struct):
    definition: dict[str, Json]
    enrich_policies: list[str]


class Definitions:
    def __init__(
        self,
        pipelines: Registry[StoredPipeline],
        scripts: Registry[str],
        directory: Directory,
        pool: Pool,
        tally: Tally,
    ) -> None:
        self.pipelines, self.scripts = pipelines, scripts
        self._directory, self._pool, self._tally = directory, pool, tally

    def users_of(self, policy: str) -> list[str]:
        return [name for name, pipeline in self.pipelines.items() if policy in pipeline.enrich_policies]

    async def put_pipeline(
        self,
        name: str,
        definition: Json,
        if_version: int | None = None,
        expected: Precondition = UNCONDITIONAL,
    ) -> Json:
        """Gives the definition as it was stored."""
        _check_name(name)
        if name == settings.NO_PIPELINE:
            raise invalid_request(f"[{name}] is reserved, and means no pipeline")
        policies, stats = await self._pool.run(CheckPipeline(name, definition))

        def change(pipelines: dict[str, StoredPipeline], _: Transaction) -> Json:
            expected.check(f"pipeline [{name}]", pipelines[name].definition if name in pipelines else None)
            stored = definition
            if if_version is not None:
                current = pipelines[name].definition.get("version") if name in pipelines else None
                if current != if_version:
                    raise IllegalArgumentError(
                        f"version conflict, required version [{if_version}] for pipeline [{name}] "
                        f"but current version is [{'null' if current is None else current}]"
                    )
                if definition.get("version") == current:
                    raise IllegalArgumentError(f"cannot update pipeline [{name}] with the same version")
                stored = definition | {"version": definition.get("version", if_version + 1)}
            pipelines[name] = StoredPipeline(stored, policies)
            return stored

        stored = await self.pipelines.update(change)
        self._tally.pipelines[name].add(stats)
        return stored

    async def remove_pipelines(self, expression: str, expected: Precondition = UNCONDITIONAL) -> None:
        in_use = {
            pipeline: index.name
            for index in self._directory.all()
            for pipeline in settings.pipelines(index.shape.settings)
        }

        def change(pipelines: dict[str, StoredPipeline], _: Transaction) -> list[str]:
            names = matching(pipelines, expression)
            if not names and expression != "*":
                raise ResourceNotFoundError(f"pipeline [{expression}] is missing")
            for name in names:
                expected.check(f"pipeline [{name}]", pipelines[name].definition)
                if name in in_use:
                    raise IllegalArgumentError(
                        f"pipeline [{name}] cannot be deleted because it is the default or final pipeline "
                        f"of the index [{in_use[name]}]"
                    )
                del pipelines[name]
            return names

        for name in await self.pipelines.update(change):
            self._tally.pipelines.pop(name, None)

    async def put_script(self, name: str, body: Json) -> None:
        _check_name(name)
        call = ScriptCall.parse(members(body, "stored script", ["script"]).get("script"))
        if call.source is None:
            raise IllegalArgumentError("must specify source for stored script")
        await self._pool.run(RunScript(call, []))
        await self.scripts.put(name, call.source)

    async def remove_script(self, name: str) -> None:
        if await self.scripts.remove(name) is None:
            raise ResourceNotFoundError(f"stored script [{name}] does not exist")


def _check_name(name: str) -> None:
    if len(name.encode()) > MAX_NAME_BYTES or "," in name or "*" in name:
        raise invalid_request(f"an id must have at most {MAX_NAME_BYTES} bytes, and neither [,] nor [*]")

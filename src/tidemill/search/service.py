"""The parts of ingest, wired together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from tidemill.documents.database import Database
from tidemill.documents.errors import detached
from tidemill.painless.errors import ElasticError
from tidemill.search.enrich.entries import SUMMARY
from tidemill.search.enrich.policies import Policies
from tidemill.search.enrich.policy import Record
from tidemill.search.indices.directory import Directory
from tidemill.search.ingest.definitions import Definitions, StoredPipeline
from tidemill.search.ingest.pool import Pool
from tidemill.search.ingest.protocol import Outdated, Versions
from tidemill.search.lifecycle.keeper import Keeper
from tidemill.search.lifecycle.policies import LifecyclePolicies, Policy
from tidemill.search.writes.choice import PipelineChoice
from tidemill.search.writes.foreign import ForeignWrites
from tidemill.search.writes.preparer import Preparer
from tidemill.search.writes.tally import Tally
from tidemill.search.writes.writer import Writer
from tidemill.store import Reader, Registry


class Ingest:
    """Also answers the questions of the workers."""

    def __init__(
        self,
        database: Database,
        directory: Directory,
        registries: tuple[Registry[StoredPipeline], Registry[str], Registry[Record], Registry[Policy]],
        geoip_folder: Path,
    ) -> None:
        pipelines, scripts, policies, lifecycles = registries
        self.database, self.directory, self.store = database, directory, database.store
        self.tally = Tally()
        self.pool = Pool(self, geoip_folder)
        self.definitions = Definitions(pipelines, scripts, directory, self.pool, self.tally)
        self.policies = Policies(database, policies, directory, self.definitions.users_of)
        preparer = Preparer(self.pool, directory, self.tally)
        choice = PipelineChoice(pipelines, policies, directory)
        self.writer = Writer(database, directory, preparer, choice)
        self.foreign = ForeignWrites(preparer, directory, choice)
        self.lifecycles = LifecyclePolicies(lifecycles, directory)
        self.keeper = Keeper(database, directory, self.lifecycles)
        self.reference_reads = 0

    def versions(self) -> Versions:
        definitions = self.definitions.pipelines.version + self.definitions.scripts.version
        return Versions(definitions, self.directory.version, self.policies.records.version)

    async def refresh(self) -> None:
        await self.policies.records.refresh()

    async def answer(self, subject: str, *arguments: Any) -> object:
        match subject, *arguments:
            case "pipeline", name:
                stored = self.definitions.pipelines.get(name)
                return stored and stored.definition
            case "script", name:
                return self.definitions.scripts.get(name)
            case "shape", name:
                return self.directory.shape_for(name)
            case ("templates",):
                return {kind: dict(each) for kind, each in self.directory.templates.registries.items()}
            case "table", name:
                try:
                    return await self.policies.current_table(name)
                except ElasticError as error:
                    return detached(error)
        self.reference_reads += 1
        found = await self.store.read(lambda reader: _read_table(reader, subject, *arguments))
        if found is None:
            raise Outdated
        return found


def _read_table(reader: Reader, subject: str, space: str, *arguments: Any) -> object:
    """Entries by key, or a page of them. Only the summary tells a dropped table from an empty one."""
    found = reader.get_entries(space, [SUMMARY, *(arguments[0] if subject == "entries" else ())])
    if SUMMARY not in found:
        return None
    return found if subject == "entries" else reader.entry_page(space, *arguments)


@asynccontextmanager
async def running_ingest(database: Database, geoip_folder: Path) -> AsyncIterator[Ingest]:
    store = database.store
    registries = (
        await Registry.open(store, "pipelines", StoredPipeline),
        await Registry.open(store, "scripts", str),
        await Registry.open(store, "enrich_policies", Record),
        await Registry.open(store, "lifecycle_policies", Policy),
    )
    directory = await Directory.open(store, database.catalog)
    ingest = Ingest(database, directory, registries, geoip_folder)
    database.pipelines = ingest.foreign
    tending = [
        asyncio.create_task(job) for job in (ingest.policies.keep_live_ones_current(), ingest.keeper.run())
    ]
    try:
        yield ingest
    finally:
        for task in tending:
            task.cancel()
        await asyncio.wait(tending)
        await ingest.pool.close()

"""What is asked, through the database, of two services further up. Neither may import the other."""

from typing import Protocol

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.store import Reader

ViewSources = dict[Keyspace, list[Keyspace]]  # by materialized view


class MaterializedViews(Protocol):
    async def wait_for(self, view: Collection) -> None:
        """Return once it reflects every acknowledged write."""

    def sources_by_view(self) -> ViewSources: ...


class DeployedFunctions(Protocol):
    def cycle_closed_by(self, views: ViewSources, reader: Reader) -> str | None:
        """Describe a new cycle through functions that views with these sources would close, if any."""

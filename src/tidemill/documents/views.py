"""What reads and writes of documents need to know of materialized views, which are kept further up."""

from typing import Protocol

from tidemill.documents.catalog import Collection, Keyspace


class MaterializedViews(Protocol):
    async def wait_for(self, view: Collection) -> None:
        """Return once it reflects every acknowledged write."""

    def sources_by_view(self) -> dict[Keyspace, list[Keyspace]]: ...

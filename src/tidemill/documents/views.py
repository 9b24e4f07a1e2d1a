"""What reads and writes of documents need to know of materialized views, which are kept further up."""

from collections.abc import Callable
from typing import Protocol

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.store import Reader

ViewSources = dict[Keyspace, list[Keyspace]]  # by view
# Describes a cycle through deployed functions that views with these sources would close, if there is one.
CycleCheck = Callable[[ViewSources, Reader], str | None]


class MaterializedViews(Protocol):
    async def wait_for(self, view: Collection) -> None:
        """Return once it reflects every acknowledged write."""

    def sources_by_view(self) -> ViewSources: ...

"""What a reader consults before a key table, as it stood at one instant. Newer keys overrule older ones."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tidemill.store.sqlite.memtable import Memtable, RecentKeys
from tidemill.store.sqlite.runs import Run


class Layers(NamedTuple):
    memtables: tuple[Memtable, ...] = ()  # the filling one, then any frozen one
    runs: Mapping[int, Sequence[Run]] = MappingProxyType({})  # by collection, oldest first

    def recent_keys(self, collection: int) -> list[RecentKeys]:
        return [table.collections[collection] for table in self.memtables if collection in table.collections]


NO_LAYERS = Layers()

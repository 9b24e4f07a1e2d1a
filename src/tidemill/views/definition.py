"""What identifies an index, and the code that it runs."""

import hashlib

import msgspec

from tidemill.store.bridge import Bridge
from tidemill.views.reducers import BUILT_IN, Custom, Reducer
from tidemill.views.scripts import Script


class Definition(msgspec.Struct, frozen=True):
    """Views with equal definitions share an index."""

    collection: int  # the id, which a flush changes
    map: str
    reduce: str | None
    collation: str  # ICU's version, since its sort keys change from one to the next

    @property
    def name(self) -> str:
        """The name of the index's follower and of its space."""
        return "view/" + hashlib.sha256(msgspec.json.encode(msgspec.structs.astuple(self))).hexdigest()[:32]


class Code:
    def __init__(self, definition: Definition, seconds: float) -> None:
        self.map = Script("map", definition.map, seconds)
        self._built_in = BUILT_IN.get(definition.reduce or "")
        self._custom = (
            Script("reduce", definition.reduce, seconds) if definition.reduce and not self._built_in else None
        )

    def reducer(self, bridge: Bridge, one_pass: str | None) -> Reducer | None:
        return Custom(bridge, self._custom, one_pass) if self._custom else self._built_in

    async def close(self) -> None:
        await self.map.close()
        if self._custom:
            await self._custom.close()

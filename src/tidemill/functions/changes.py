"""A batch of changes to documents, as it goes to a worker (runtime/changes.js)."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tidemill.documents import catalog, origins
from tidemill.functions.effects import EventOutcome
from tidemill.functions.events import Events
from tidemill.functions.ledger import KeyRecord
from tidemill.functions.letters import Letter
from tidemill.functions.lifecycle import Function
from tidemill.store import DELETED, NO_VERSION, Document, Page

# What is to be done with an event.
RUN, OWN, WAITS, TOO_DEEP = "r", EventOutcome.OWN, EventOutcome.WAITS, "x"


class Predecessors:
    """The versions that a batch's changes replaced, read a page at a time and only if they are wanted.

    `read` gives those from an index on, at least one, with NO_VERSION wherever there was none.
    """

    def __init__(self, read: Callable[[int], Awaitable[Page]]) -> None:
        self.were_asked_for = False  # by a handler
        self._read = read
        self._first, self._page = 0, Page()
        self._reading: asyncio.Future[Page] | None = None

    @classmethod
    def of(cls, versions: Sequence[Document | None]) -> "Predecessors":
        async def read(first: int) -> Page:
            return Page.of([version or NO_VERSION for version in versions[first:]])

        return cls(read)

    def read_ahead(self) -> None:
        """Start on the first page, while the batch waits for its worker."""
        self._reading = asyncio.ensure_future(self._read(0))
        self._reading.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def page_with(self, index: int) -> tuple[int, Page]:
        """A page that covers the index, and the index of its first version."""
        if self._reading is not None:
            reading, self._reading = self._reading, None
            self._page = await reading
        if not self._first <= index < self._first + len(self._page):
            self._page, self._first = await self._read(index), index
        return self._first, self._page

    async def at(self, indexes: Iterable[int]) -> dict[int, Document]:
        found = {}
        for index in sorted(indexes):
            first, page = await self.page_with(index)
            found[index] = page.documents[index - first]
        return found


@dataclass
class ChangeEvents(Events):
    function: Function
    collection: catalog.Collection
    partition: int
    page: Page
    predecessors: Predecessors
    superseded: Sequence[int] = ()  # the indexes of those that are no longer the stored version
    records: Mapping[str, KeyRecord] = field(default_factory=dict)
    queued: Sequence[Letter] = ()
    # Among latest versions, a change that is run again may have been replaced. This has its episode by key.
    carried: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.table, self.keyspace, self.keys = self.collection.id, self.collection.keyspace, self.page.keys
        self.keeps_previous = self.function.gets_every_change

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        settings, behind = self.function.definition.settings, self._behind()
        request = {
            "kind": "changes",
            "collection": self.table,
            "keyspace": self.collection.keyspace,
            "partition": self.partition,
            "treatments": self.treatments,
            "superseded": self.superseded,
            "behind": [(key, record.episode, record.has_letters) for key, record in behind.items()],
            "latest_only": self._is_latest_only,
            "may_retry": bool(settings.retry_attempts or self.queued),
            "max_depth": settings.max_depth,
        }
        left = Page.of([record.previous or NO_VERSION for record in behind.values()])
        return request, [*self.page.columns(), *left.columns()]

    @cached_property
    def treatments(self) -> str:
        """One letter for each event, or none if all are to be run."""
        by_origin = {origin: self._treatment(origin) for origin in self._origins}
        waiting = {key for key, record in self.records.items() if record.waiting}
        if self.queued or not self.keeps_previous:
            waiting.clear()
        if waiting:
            pairs = zip(self.keys, self.page.origins, strict=True)
            return "".join([WAITS if key in waiting else by_origin[origin] for key, origin in pairs])
        return (
            "" if set(by_origin.values()) == {RUN} else "".join(map(by_origin.__getitem__, self.page.origins))
        )

    @property
    def needs_no_worker(self) -> bool:
        """Whether none is to be run, so that the treatments are the outcomes."""
        skipped = self.treatments.count(OWN) + self.treatments.count(WAITS)
        is_owed = OWN in self.treatments and any(record.episode for record in self.records.values())
        return skipped == len(self) and not is_owed

    def episode(self, index: int) -> str:
        if self.queued and self.queued[index].episode:
            return self.queued[index].episode
        # Unlike a seq, a CAS is not given out again after a restore.
        cas = str(self.page.documents[index].cas)
        return self.carried.setdefault(self.keys[index], cas) if self._is_latest_only else cas

    def occasion(self, index: int) -> str:
        return str(self.page.documents[index].cas)

    def take_inherited(self, outcomes: str) -> set[str]:
        """After the commit: the ids of the earlier events whose requests these took over."""
        inherited = set()
        if self.records or self.carried:
            for index, (key, outcome) in enumerate(zip(self.keys, outcomes, strict=False)):
                record = self.records.get(key)
                episode = self.carried.pop(key, record.episode if record else "")
                if episode and outcome != WAITS:
                    inherited.add(self.event_id(index, episode))
        return inherited

    def entry_point(self, index: int) -> str:
        if self.treatments[index : index + 1] in (OWN, WAITS):
            return ""
        return "OnDelete" if self.page.kinds[index] >= DELETED else "OnUpdate"

    def letter(self, index: int) -> Letter:
        return Letter(self.table, self.page.documents[index], self.collection.keyspace)

    def depths(self) -> Sequence[int]:
        distinct = list(set(map(origins.depth_of, self._origins)))
        return distinct if len(distinct) == 1 else list(map(origins.depth_of, self.page.origins))

    @property
    def _is_latest_only(self) -> bool:
        return not (self.keeps_previous or self.queued)

    @cached_property
    def _origins(self) -> set[int]:
        return set(self.page.origins) if self.page.origin_column.translate(None, b"0,") else {origins.PLAIN}

    def _treatment(self, origin: int) -> str:
        if origins.writer_of(origin) == self.function.writer:
            return OWN
        return TOO_DEEP if origins.depth_of(origin) >= self.function.definition.settings.max_depth else RUN

    def _behind(self) -> dict[str, KeyRecord]:
        instance = self.function.instance
        return {key: it for key, it in self.records.items() if it.instance == instance and it.is_behind}

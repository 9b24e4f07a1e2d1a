"""A batch of events for a function, as it goes to a worker (runtime/events.js) and into dead letters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tidemill.documents.catalog import Collection
from tidemill.functions.lifecycle import Start
from tidemill.functions.records import Letter
from tidemill.store import BINARY, DELETED, Page
from tidemill.store.records import SEPARATOR
from tidemill.values.json import dumps


class Events(ABC):
    partition: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]: ...

    @abstractmethod
    def event_id(self, index: int) -> str:
        """Names the event, however often it is run."""

    @abstractmethod
    def entry_point(self, index: int) -> str: ...

    @abstractmethod
    def letter(self, index: int) -> Letter: ...

    def triggers(self, collection: int, handled: int) -> dict[str, int]:
        """The seq of each document in the collection that is one of the first events."""
        return {}

    def fired(self, handled: int) -> list[str]:
        """The keys of the pending timers that are among the first events."""
        return []


@dataclass
class ChangeEvents(Events):
    collection: Collection
    partition: int
    page: Page

    def __len__(self) -> int:
        return len(self.page)

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        where = {
            "collection": self.collection.id,
            "keyspace": self.collection.keyspace,
            "partition": self.partition,
        }
        return {"kind": "changes", **where}, self.page.columns()

    def event_id(self, index: int) -> str:
        return f"{self.collection.id}/{self.page.seqs[index]}/{self.page.keys[index]}"

    def entry_point(self, index: int) -> str:
        return "OnDelete" if self.page.kinds[index] >= DELETED else "OnUpdate"

    def letter(self, index: int) -> Letter:
        document = self.page.documents[index]
        return Letter(
            "delete" if document.kind >= DELETED else "update",
            self.event_id(index),
            document.key,
            document.body,
            keyspace=self.collection.keyspace,
            collection=self.collection.id,
            seq=document.seq,
            binary=document.kind == BINARY,
        )

    def triggers(self, collection: int, handled: int) -> dict[str, int]:
        if collection != self.collection.id:
            return {}
        return dict(zip(self.page.keys[:handled], self.page.seqs, strict=False))


@dataclass
class TimerEvents(Events):
    partition: int
    keys: list[str]
    contexts: list[bytes]
    ids: list[bytes]
    again: bool = False  # these have fired before, so a pending timer with the same key is another one

    def __len__(self) -> int:
        return len(self.keys)

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        return {"kind": "timers", "again": self.again}, [dumps(self.keys), SEPARATOR.join(self.contexts)]

    def event_id(self, index: int) -> str:
        return self.ids[index].hex()

    def entry_point(self, index: int) -> str:
        return self.keys[index].partition(" ")[0]

    def letter(self, index: int) -> Letter:
        return Letter("timer", self.event_id(index), self.keys[index], self.contexts[index])

    def fired(self, handled: int) -> list[str]:
        return [] if self.again else self.keys[:handled]


@dataclass
class DeployEvent(Events):
    start: Start
    run: int
    partition: int = 0

    def __len__(self) -> int:
        return 1

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        return {"kind": "deploy", "action": msgspec.to_builtins(self.start)}, []

    def event_id(self, index: int) -> str:
        return f"deploy/{self.run}"

    def entry_point(self, index: int) -> str:
        return "OnDeploy"

    def letter(self, index: int) -> Letter:
        raise TypeError("A failed OnDeploy stops the deployment, and leaves no letter")

"""A batch of events for a function, as it goes to a worker (runtime/events.js) and into letters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.functions.ledger import KeyRecord
from tidemill.functions.letters import TIMERS, Letter, timer_version
from tidemill.functions.lifecycle import Start
from tidemill.store.records import SEPARATOR
from tidemill.values.json import dumps


class Events(ABC):
    partition: int
    table: int
    keys: Sequence[str]
    keyspace: Keyspace | None = None
    queued: Sequence[Letter] = ()  # if they are being retried: each one's entry in its key's queue
    records: Mapping[str, KeyRecord] = MappingProxyType({})  # of their keys, when the batch was read

    def __len__(self) -> int:
        return len(self.keys)

    @abstractmethod
    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]: ...

    @abstractmethod
    def episode(self, index: int) -> str:
        """Tells the event from all others of its key, however often it is run."""

    @abstractmethod
    def entry_point(self, index: int) -> str:
        """Empty if it is not to be run."""

    @abstractmethod
    def letter(self, index: int) -> Letter: ...

    def event_id(self, index: int, episode: str = "") -> str:
        return f"{self.table}/{episode or self.episode(index)}/{self.keys[index]}"

    def occasion(self, index: int) -> str:
        """Names the event's sends. Unlike an episode, it never passes to another event."""
        return self.episode(index)

    def depths(self) -> Sequence[int]:
        """How many invocations led to each. One number stands for all."""
        return [0]

    def fired(self, handled: int) -> Sequence[str]:
        """The keys of the pending timers that are among the first events."""
        return []


@dataclass
class TimerEvents(Events):
    partition: int
    keys: Sequence[str]
    contexts: list[bytes]
    episodes: list[str]
    queued: Sequence[Letter] = ()
    table: int = TIMERS

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        # If these have fired before, a pending timer with the same key is another one.
        request = {"kind": "timers", "again": bool(self.queued)}
        return request, [dumps(self.keys), SEPARATOR.join(self.contexts)]

    def episode(self, index: int) -> str:
        return self.episodes[index]

    def entry_point(self, index: int) -> str:
        return self.keys[index].partition(" ")[0]

    def letter(self, index: int) -> Letter:
        return Letter(TIMERS, timer_version(self.keys[index], self.contexts[index]))

    def fired(self, handled: int) -> Sequence[str]:
        return [] if self.queued else self.keys[:handled]


@dataclass
class DeployEvent(Events):
    start: Start
    run: int
    partition: int = 0
    table: int = TIMERS
    keys: Sequence[str] = ("OnDeploy",)

    def message(self) -> tuple[dict[str, Any], Sequence[bytes]]:
        return {"kind": "deploy", "action": msgspec.to_builtins(self.start)}, []

    def episode(self, index: int) -> str:
        return str(self.run)

    def entry_point(self, index: int) -> str:
        return "OnDeploy"

    def letter(self, index: int) -> Letter:
        raise TypeError("A failed OnDeploy stops the deployment, and leaves no letter")

"""One index in one search: what the search means there, and the state of the index that it reads."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tidemill.feed.local import LocalCheckpoint
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.query.engine import Engine
from tidemill.query.run import Run, Stop
from tidemill.search.indices.directory import Index
from tidemill.search.queries.lens import Lenses
from tidemill.search.queries.schema import Schema, Schemas
from tidemill.search.queries.sorting import BY_SCORE, BoundKey, SortKey
from tidemill.search.queries.translation import translate
from tidemill.store import Reader, Store
from tidemill.text import tree as t
from tidemill.text.indexes import TextIndexes, require
from tidemill.text.integrity import Damaged
from tidemill.text.layout import Needs
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.text.snapshot import Matches, TextSnapshot


class TimedOut(ElasticError):
    def __init__(self) -> None:
        super().__init__("The search has passed its [timeout]", type="search_timeout_exception", status=504)


class Abandoned(Exception):
    """Nobody waits for the search any more."""


class Sources(NamedTuple):
    """What all searches on a node read from."""

    store: Store
    engine: Engine
    schemas: Schemas
    texts: TextIndexes
    lenses: Lenses
    loop: asyncio.AbstractEventLoop


@dataclass(frozen=True)
class Search:
    indices: list[Index]
    query: Json = None
    sort: Sequence[SortKey] = ()
    """Without any, hits come in no set order and have no score."""
    after: Json = None
    post_filter: Json = None
    min_score: float | None = None
    track_scores: bool = False
    timeout_seconds: float | None = None
    frozen: dict[str, "TextSnapshot"] = field(default_factory=dict)
    """For a point in time: each index as it was."""
    is_one_corpus: bool = False
    """Whether the frozen indices are parts of one, so that a word is as common as in all together."""

    def check(self, schemas: Schemas) -> None:
        """Raises whatever is wrong with it, without reading anything."""
        for index in self.indices:
            translate(self.query, schemas.of(index))
            translate(index.filter, schemas.of(index))


class Reading(ExitStack):
    """What the targets of one search share. The event loop may `stop` it while a thread runs it."""

    def __init__(self, sources: Sources, timeout_seconds: float | None, statement: Run | None = None) -> None:
        super().__init__()
        self.statement = statement
        """The SQL++ statement that the search is part of, if any."""
        self.sources, self.now = sources, sources.store.clock.now()
        self.deadline = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)
        self._statements: list[Stop] = []
        self._is_stopped = False
        self.held_reader = statement.snapshot.reader if statement else None
        """The store has few snapshots to give, so a search that has one must not wait for another."""

    @property
    def reader(self) -> Reader:
        if self.held_reader is None:
            self.held_reader = self.enter_context(self.sources.store.snapshot())
        return self.held_reader

    def check(self) -> None:
        if self.statement:
            self.statement.check()
        if self._is_stopped:
            raise Abandoned
        if time.monotonic() > self.deadline:
            raise TimedOut

    def watch(self, statement: Stop) -> None:
        self._statements.append(statement)
        statement.deadline = self.deadline
        self.check()

    def stop(self) -> None:
        self._is_stopped = True
        for statement in self._statements:
            statement.requested = True


def unfit(error: ValueError) -> ElasticError:
    return ElasticError(f"failed to create the query: {error}", type="query_shard_exception", status=400)


def _require_intact(frozen: "TextSnapshot") -> None:
    try:
        frozen.check_files()
    except Damaged as error:
        reason = f"The text index that this point in time holds is damaged ({error}): open another"
        raise ElasticError(reason, type="search_context_missing_exception", status=404) from None


class Target:
    def __init__(self, search: Search, number: int, reading: Reading) -> None:
        self.search, self.number, self.reading = search, number, reading
        self.index = index = search.indices[number]
        self.collection = index.collection.id
        self.schema: Schema = reading.sources.schemas.of(index)
        self.is_frozen = index.name in search.frozen
        self._snapshot = search.frozen.get(index.name)
        if self._snapshot:
            _require_intact(self._snapshot)
        self._last_matches: tuple[object, Matches] | None = None
        self.written = self.translate(search.query)
        """The query as the user gave it, without the filter of an alias."""
        self.query = t.narrowed(self.written, self.translate(index.filter))
        if search.min_score is not None:
            self.query = t.narrowed(self.query, t.Keys(tuple(self._keys_scoring(search.min_score))))

    def translate(self, query: Json) -> t.Query:
        return translate(query, self.schema, self.paths)

    def paths(self) -> list[str]:
        layout = self.snapshot().layout
        return list(layout.paths)

    def _keys_scoring(self, least: float) -> Iterator[str]:
        matches = self.matches(self.query, scored=True)
        for window in matches.windows(scored=True):
            yield from (matches.document(match).key for match in window if rounded(match[0]) >= least)

    @property
    def has_text_index(self) -> bool:
        return self._snapshot is not None or self.reading.sources.texts.has(self.collection)

    def snapshot(self, needs: Needs = Needs()) -> "TextSnapshot":  # noqa: B008
        """Raises ValueError."""
        if self._snapshot is None or not (self.is_frozen or self._snapshot.layout.meets(needs)):
            reading, texts = self.reading, self.reading.sources.texts
            self._snapshot = texts.current(self.collection, needs, reading.check, reading.held_reader)
        require(self._snapshot.layout, needs)
        return self._snapshot

    def followed(self) -> list[int]:
        """The seq of each partition that the text index has reached."""
        checkpoint = self.snapshot().checkpoint
        if checkpoint is None:
            return [0] * self.reading.sources.store.partitions
        return LocalCheckpoint.decode(checkpoint).followed

    def matches(self, query: t.Query, *, scored: bool = False) -> "Matches":
        try:
            snapshot, reading = self.snapshot(Needs.of(query)), self.reading
            if self._last_matches is None or self._last_matches[0] != (snapshot, query, scored):
                parts = self.search.frozen.values() if self.search.is_one_corpus else ()
                beside = [part for part in parts if part is not snapshot]
                found = snapshot.search(
                    query if scored else t.Constant(query), reading.now, reading.check, beside
                )
                self._last_matches = (snapshot, query, scored), found
        except ValueError as error:
            raise unfit(error) from None
        return self._last_matches[1]

    def order(self, sort: Sequence[SortKey], after: Json = None) -> "Order":
        if after is not None and not (isinstance(after, list) and 0 < len(after) == len(sort)):
            raise IllegalArgumentError("[search_after] must be a list with one value for each [sort] key")
        keys = [BoundKey(key, self.schema) for key in sort]
        last = [key.taken(value) for key, value in zip(keys, after, strict=True)] if after else None
        return Order(
            sort, keys, last, self.search.track_scores or any(key.name == BY_SCORE.name for key in sort)
        )


class Order(NamedTuple):
    sort: Sequence[SortKey]
    keys: list[BoundKey]
    after: list[Json] | None
    needs_scores: bool


class Candidate(NamedTuple):
    """A hit whose document has not been read. `handle` is what its finder needs for that."""

    values: list[Json]
    score: float | None
    handle: Json


def rounded(score: float) -> float:
    """To the digits that a score really has."""
    return float(f"{score:.8g}")

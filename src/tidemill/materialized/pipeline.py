"""The pipeline form: each source document, through a pipeline.

The view remembers each distinct *look-up*, which is a question to a policy with the answer that it got, and
which documents used it. When a policy changes, a *review* asks the questions that the change can reach again.
Where the answer is new, the look-up is *outdated*, and its users run again from their source. The entries:

    d KEY               a digest of the document's row, and its look-ups
    l LOOK-UP           the LookUp
    p POLICY PLACE LOOK-UP
    u LOOK-UP KEY       a document that used it
    o LOOK-UP           it is outdated
    r                   the Review under way
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import msgspec

from tidemill.indexes import Range
from tidemill.indexes.runs import disjoint
from tidemill.materialized.entries import under
from tidemill.materialized.records import Build
from tidemill.materialized.step import TAKEN_BYTES, Step, digest
from tidemill.search.enrich.kinds import matcher_for
from tidemill.search.enrich.policy import EnrichTable
from tidemill.search.indices.names import index_name
from tidemill.search.ingest.pool import CORES, WorkerLost
from tidemill.search.ingest.protocol import AskAgain, LookUp, Outcomes, RunPinned
from tidemill.search.service import Ingest
from tidemill.store import BINARY, JSON, Page, Reader, Transaction, after_prefix
from tidemill.store.interface import Topic
from tidemill.values import sortable
from tidemill.values.json import JsonError, loads

T = TypeVar("T")

SOURCE = "source"
SMALLEST_JOB = 500
COUNTED_LOOK_UPS = 100
_DOCUMENT, _LOOK_UP, _PLACE, _USER, _OUTDATED, _REVIEW = b"d", b"l", b"p", b"u", b"o", b"r"
_ID_BYTES = 16
_NO_ROW: tuple[bytes, set[bytes]] = b"", set()

_encode = msgspec.msgpack.Encoder().encode
_decode_document = msgspec.msgpack.Decoder(tuple[bytes, set[bytes]]).decode
_decode_look_up = msgspec.msgpack.Decoder(LookUp).decode


class Review(msgspec.Struct):
    tables: dict[str, str]
    suspects: list[Range] = []  # the places whose questions are still to be asked
    reached: list[tuple[str, int, list[int]]] = []  # where the policies' checkpoints go when it ends
    done: int = 0  # documents that ran again
    total: int = 0


class PipelineForm:
    def __init__(self, ingest: Ingest, build: Build) -> None:
        assert build.basis.pinned is not None
        self._ingest, self._store, self._build = ingest, ingest.store, build
        self._policies, self._pinned = build.basis.pinned.policies, msgspec.json.encode(build.basis.pinned)

    def begin(self, transaction: Transaction) -> None:
        self._build.checkpoints(SOURCE).begin(transaction, self._build.basis.sources, every_change=True)

    def topics(self) -> list[Topic]:
        tables = self._ingest.policies.tables(self._policies).values()
        followed = [collection for table in tables for collection in _followed(table)]
        return [*self._build.basis.sources, *followed, self._ingest.policies.records.space]

    async def run(self) -> None:
        pass

    async def step(self, limit: int) -> Step:
        await self._ingest.policies.records.refresh()  # The commit that woke it may not be mirrored yet.
        tables = self._ingest.policies.tables(self._policies)
        work = await self._store.read(lambda reader: _Work(Step(self._build, reader, limit), tables).start())
        if work.step.restarted:
            return work.step
        if work.questions:
            standing = await self._ingest.pool.run(AskAgain(self._pinned, list(work.questions.values())))
            work.outdate(work.questions.keys() - standing)
        documents = await self._read(work, work.due_documents)
        size = max(SMALLEST_JOB, -(-len(documents) // CORES))
        jobs = [self._run(documents[start : start + size]) for start in range(0, len(documents), size)]
        outcomes = [each for found in await asyncio.gather(*jobs) for each in found]
        return await self._read(work, lambda: work.finish(outcomes))

    async def _read(self, work: "_Work", part: Callable[[], T]) -> T:
        """Only its own commits change a build's entries, so a step may go on in a later snapshot."""

        def read(reader: Reader) -> T:
            work.step.go_on_in(reader)
            return part()

        return await self._store.read(read)

    async def _run(self, documents: list[tuple[str, bytes]]) -> list[Outcomes]:
        index = index_name(self._build.definition.sources[0])
        try:
            return [await self._ingest.pool.run(RunPinned(self._pinned, index, documents))]
        except WorkerLost as error:
            if len(documents) == 1:
                return [Outcomes(failures={documents[0][0]: error.reason})]
        middle = len(documents) // 2
        return await self._run(documents[:middle]) + await self._run(documents[middle:])


@dataclass
class _Work:
    step: Step
    tables: dict[str, EnrichTable]
    review: Review | None = None
    questions: dict[bytes, bytes] = field(default_factory=dict)  # to ask again, by look-up
    due: dict[str, None] = field(default_factory=dict)  # the keys to run
    binary: list[str] = field(default_factory=list)

    def start(self) -> "_Work":
        step = self.step
        if stored := step.entries.get([_REVIEW]):
            self.review = msgspec.msgpack.decode(stored[_REVIEW], type=Review)
        if self._adopt_new_tables():
            return self
        self.review = self.review or self._review_of_changes()
        if self.review:
            self._take_suspects(self.review)
        [source] = step.build.basis.sources
        taken = step.take(SOURCE, source)
        self.due = dict.fromkeys(key for _, page, _ in taken.pages for key in page.keys)
        step.advance(SOURCE, source, taken.reached)
        step.state.is_built |= taken.is_backfilled
        step.state.progress = None if step.state.is_built else (sum(taken.reached), sum(taken.heads))
        return self

    def _adopt_new_tables(self) -> bool:
        """A policy was executed, so any answer may differ. Its sources are followed from this commit on."""
        step, review = self.step, self.review or Review(self.step.state.tables)
        new = [policy for policy, table in self.tables.items() if review.tables.get(policy) != table.space]
        for policy in new:
            step.restarted[step.build.checkpoints(_name_of(policy))] = _followed(self.tables[policy])
            review.suspects = disjoint([*review.suspects, under(_place(policy))])
            review.reached = [each for each in review.reached if each[0] != policy]
        if new:
            review.tables = {policy: table.space for policy, table in self.tables.items()}
            step.entries.update({_REVIEW: _encode(review)})
            step.is_unfinished = True
        return bool(new)

    def _review_of_changes(self) -> Review | None:
        step, review = self.step, Review(self.step.state.tables)
        for policy, table in self.tables.items():
            for collection in _followed(table):
                taken = step.take(_name_of(policy), collection)
                review.reached.append((policy, collection, taken.reached))
                replaced = [page for _, page in taken.replaced(step.reader)]
                for page in [page for _, page, _ in taken.pages] + replaced:
                    review.suspects += _reach(policy, table, page)
        review.suspects = disjoint(review.suspects)
        return review

    def _take_suspects(self, review: Review) -> None:
        step = self.step
        found = list(islice(step.entries.within(review.suspects), step.limit))
        if len(found) < step.limit:
            review.suspects = []
        else:
            number, last, _ = found[-1]
            review.suspects = [(last + b"\0", review.suspects[number][1]), *review.suspects[number + 1 :]]
        stored = step.entries.get(list({_LOOK_UP + key[-_ID_BYTES:] for _, key, _ in found}))
        self.questions = {key[1:]: _decode_look_up(value).question for key, value in stored.items()}
        step.note_work(len(found), is_unfinished=False)

    def outdate(self, look_ups: set[bytes]) -> None:
        self.step.entries.update({_OUTDATED + each: b"" for each in look_ups})

    def due_documents(self) -> list[tuple[str, bytes]]:
        """Always as they are now, so that a row never goes back to an older version."""
        step, review = self.step, self.review
        [source] = step.build.basis.sources
        pages = list(step.reader.fetch(source, list(self.due))) if self.due else []
        users = step.entries.within([under(_USER + each) for each in self._outdated(step.limit)])
        keys = dict.fromkeys(key[1 + _ID_BYTES :].decode() for _, key, _ in islice(users, step.limit))
        if review and (wanted := [key for key in keys if key not in self.due]):
            size = 0
            for page in step.reader.fetch(source, wanted):
                pages.append(page)
                if (size := size + len(page.body_column)) > TAKEN_BYTES:
                    wanted = [key for page in pages for key in page.keys if key not in self.due]
                    break
            self.due |= dict.fromkeys(wanted)
            review.done += len(wanted)
            step.note_work(len(wanted), is_unfinished=False)
        found = [each for page in pages for each in zip(page.keys, page.kinds, page.bodies, strict=True)]
        self.binary = [key for key, kind, _ in found if kind == BINARY]
        return [(key, body) for key, kind, body in found if kind == JSON]

    def finish(self, parts: list[Outcomes]) -> Step:
        step, outcomes = self.step, Outcomes(failures=dict.fromkeys(self.binary, "the document is not JSON"))
        for part in parts:
            outcomes.add(part)
        step.list_failures(SOURCE, str(step.build.definition.sources[0]), list(self.due), outcomes.failures)
        abandoned = self._keep_documents(outcomes)
        self._keep_look_ups(outcomes.look_ups, abandoned)
        if self.review:
            self._keep_review(self.review)
        return step

    def _keep_documents(self, outcomes: Outcomes) -> set[bytes]:
        """Gives the look-ups that have lost a user."""
        step, abandoned = self.step, set[bytes]()
        stored = step.entries.get([_DOCUMENT + key.encode() for key in self.due])
        changes: dict[bytes, bytes | None] = {}
        for key in self.due:
            encoded, body = key.encode(), outcomes.bodies.get(key)
            entry = stored.get(_DOCUMENT + encoded)
            old_row, old_asked = old = _decode_document(entry) if entry else _NO_ROW
            row, asked = new = digest(body) if body else b"", outcomes.asked.get(key, set())
            if row != old_row:
                step.rows[key] = body
            if new != old:
                changes[_DOCUMENT + encoded] = None if new == _NO_ROW else _encode(new)
                changes.update({_USER + each + encoded: None for each in old_asked - asked})
                changes.update({_USER + each + encoded: b"" for each in asked - old_asked})
                abandoned |= old_asked - asked
        step.entries.update(changes)
        return abandoned

    def _keep_look_ups(self, asked: dict[bytes, LookUp], abandoned: set[bytes]) -> None:
        entries = self.step.entries
        unused = [each for each in abandoned - asked.keys() if not any(entries.between(*under(_USER + each)))]
        stored = entries.get([_LOOK_UP + each for each in (*asked, *unused)])
        # One that has just been given is not outdated, since the answer has changed back.
        entries.remove(entries.get([_OUTDATED + each for each in (*asked, *unused)]))
        for identity in unused:
            entries.remove(_entries_of(identity, _decode_look_up(stored[_LOOK_UP + identity])))
        for identity, look_up in asked.items():
            if _LOOK_UP + identity not in stored:
                entries.update(_entries_of(identity, look_up))

    def _keep_review(self, review: Review) -> None:
        step, outdated = self.step, self._outdated(COUNTED_LOOK_UPS)
        if review.suspects or outdated:
            if review.done >= review.total:
                users = (
                    step.reader.count_entries(step.build.space, *under(_USER + each)) for each in outdated
                )
                review.total = max(review.done, review.total + sum(users))
            step.state.progress = step.state.progress or (review.done, review.total)
            step.entries.update({_REVIEW: _encode(review)})
            step.is_unfinished = True
            return
        for policy, collection, seqs in review.reached:
            step.advance(_name_of(policy), collection, seqs)
        step.state.tables = review.tables
        if stored := step.entries.get([_REVIEW]):
            step.entries.remove(stored)
            step.is_unfinished = True  # The policies' later changes have waited for it.

    def _outdated(self, limit: int) -> list[bytes]:
        return [key[1:] for key, _ in islice(self.step.entries.between(*under(_OUTDATED)), limit)]


def _followed(table: EnrichTable) -> list[int]:
    return table.collections if table.policy.live else []


def _name_of(policy: str) -> str:
    return f"policy/{policy}"


def _place(policy: str, *place: bytes) -> bytes:
    return b"".join([_PLACE, *map(sortable.encode, (policy, *place))])


def _entries_of(identity: bytes, look_up: LookUp) -> dict[bytes, bytes]:
    places = {_place(look_up.policy, place) + identity: b"" for place in look_up.places}
    return places | {_LOOK_UP + identity: _encode(look_up)}


def _reach(policy: str, table: EnrichTable, page: Page) -> Iterator[Range]:
    """The places of the look-ups that could find these reference documents."""
    matcher = matcher_for(table)
    for kind, body in zip(page.kinds, page.bodies, strict=True):
        # No table holds a document that cannot be read or filed.
        with suppress(JsonError, ValueError):
            if kind == JSON and type(source := loads(body)) is dict:
                for first, last in matcher.reach(source):
                    yield _place(policy, first), after_prefix(_place(policy, last))

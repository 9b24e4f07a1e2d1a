"""Running pipelined document requests together: one read of the store, then one commit.

Requests for one key take effect in the order they were sent. A batch does its reads first, so it ends
before a read of a key that it writes.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidemill.api.kv.operations import READS, WRITES
from tidemill.api.kv.packets import Request, preserves_expiry, refusal
from tidemill.api.kv.session import KvSession
from tidemill.api.kv.transactions import TRANSACTION_OPS, Step, step_for
from tidemill.documents import locks
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import NotFound
from tidemill.documents.mutations import Mutation
from tidemill.store import CollectionGone, Document, Reader

MAX_REQUESTS = 2048
MAX_REQUESTS_WITH_EDITS = 128  # a commit that edits loads the stored bodies, whose sizes are not known yet
ON_LOOP_REQUESTS = 32
READ_BYTES = 16 << 20  # a batch whose documents pass this is run again in smaller ones
HIDDEN_CAS = 2**64 - 1  # what a read shows of a locked document


class TooMuchToRead(Exception):
    """`fitting` documents came before the limit. Nothing has been written."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


@dataclass(slots=True)
class _Share:
    """The part of a batch that reads, or writes, one collection."""

    collection: Collection
    keys: set[str] = field(default_factory=set)
    mutations: list[Mutation] = field(default_factory=list)
    # By key for reads and by position for writes: a document, an exception, or None.
    outcomes: dict[Any, Any] = field(default_factory=dict)


class Batch:
    """As many of the requests as can run together, which may be none."""

    def __init__(self, session: KvSession, requests: Sequence[Request], start: int, limit: int) -> None:
        self._session = session
        self._reads: dict[int, _Share] = {}
        self._writes: dict[int, _Share] = {}
        # For each request: how to answer it, and where its outcome will be.
        self._steps: list[tuple[Request, Any, dict[Any, Any], str | int]] = []
        self._transaction_steps: list[Step] = []
        self._transaction_answers: dict[int, bytes | Exception] = {}
        reads, writes, steps = self._reads, self._writes, self._steps
        now = session.database.clock.now()
        for request in requests[start : start + limit]:
            read, write = READS.get(request.opcode), WRITES.get(request.opcode)
            if (read is None and write is None) or len(steps) >= limit:
                break
            try:
                number, key = session.address(request)
                if request.frames:
                    preserves_expiry(request.frames)
                if request.opcode in TRANSACTION_OPS and (step := step_for(session, request, number, key)):
                    steps.append(
                        (request, _as_it_is, self._transaction_answers, len(self._transaction_steps))
                    )
                    self._transaction_steps.append(step)
                    continue
                if write is not None:
                    share = writes.get(number)
                    if share is None:
                        share = writes[number] = _Share(session.collection(number, "write"))
                    mutation, answer = write(request, key, now)
                    if mutation.reads_body:
                        limit = min(limit, MAX_REQUESTS_WITH_EDITS)
                        if len(steps) >= limit:
                            break
                    steps.append((request, answer, share.outcomes, len(share.mutations)))
                    share.mutations.append(mutation)
                elif writes and number in writes and key in writes[number].keys:
                    break
                else:
                    share = reads.get(number)
                    if share is None:
                        share = reads[number] = _Share(session.collection(number, "read"))
                    steps.append((request, read, share.outcomes, key))
                share.keys.add(key)
            except Exception as error:
                steps.append((request, None, {0: error}, 0))

    def __len__(self) -> int:
        return len(self._steps)

    async def run(self) -> None:
        if self._reads:
            try:
                for share in self._reads.values():
                    if share.collection.is_view:
                        await self._session.database.catch_up(share.collection)
                await self._session.database.store.read(
                    self._read, on_loop=len(self._steps) <= ON_LOOP_REQUESTS
                )
            except TooMuchToRead:
                raise
            except Exception as error:
                for share in self._reads.values():
                    share.outcomes.update(dict.fromkeys(share.keys, error))
        work = [self._write(share) for share in self._writes.values() if share.mutations]
        work += map(self._take_step, range(len(self._transaction_steps)))
        if len(work) == 1:
            await work[0]
        elif work:
            await asyncio.gather(*work)

    def responses(self) -> Iterator[bytes]:
        session = self._session
        for request, answer, outcomes, place in self._steps:
            outcome = outcomes[place]
            if isinstance(outcome, Exception):
                yield refusal(request, outcome, session.json_datatype)
                continue
            try:
                yield answer(session, request, outcome)
            except Exception as error:
                yield refusal(request, error, session.json_datatype)

    def _read(self, reader: Reader) -> None:
        now = self._session.database.clock.now()
        size = count = 0
        for share in self._reads.values():
            found, keys = share.outcomes, list(share.keys)
            try:
                for page in reader.fetch(share.collection.id, keys):
                    size += len(page.body_column) + len(page.xattrs_column)
                    if size > READ_BYTES and count:
                        raise TooMuchToRead(count)
                    count += len(page)
                    documents: list[Document] = page.documents
                    found.update({document.key: document for document in documents if document.is_live(now)})
            except CollectionGone as gone:
                found.update(dict.fromkeys(keys, gone))
                continue
            for key, lock in locks.active(reader, share.collection.id, keys, now).items():
                if lock.cas and key in found:
                    found[key].cas = HIDDEN_CAS
            found.update({key: NotFound(key) for key in share.keys.difference(found)})

    async def _write(self, share: _Share) -> None:
        outcomes: Sequence[object]
        try:
            outcomes = await self._session.database.mutate(share.collection, share.mutations)
        except Exception as error:
            outcomes = [error] * len(share.mutations)
        share.outcomes.update(enumerate(outcomes))

    async def _take_step(self, position: int) -> None:
        try:
            self._transaction_answers[position] = await self._transaction_steps[position]()
        except Exception as error:
            self._transaction_answers[position] = error


def _as_it_is(session: KvSession, request: Request, answer: bytes) -> bytes:
    return answer

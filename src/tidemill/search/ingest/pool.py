"""The server's side of the workers: starting them when needed, sharing them out, and ending the lost."""

import asyncio
import logging
import os
import pickle
import sys
import time
from bisect import insort
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from tidemill.painless.errors import ElasticError
from tidemill.search.ingest.protocol import LENGTH_BYTES, CacheFigures, Job, Outdated, R, Versions, frame
from tidemill.workers.process import SOCKET_BUFFER_BYTES, schedule_as_batch, socket_pair

log = logging.getLogger(__name__)

CORES = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 8)
# A worker that has been on one job this long is not counted, so slow documents hold up no others.
SLOW_JOB_SECONDS = 0.3
MAX_WORKERS = CORES + 8
SPARE_WORKER_SECONDS = 60
# Workers limit each document's time themselves. This is the last resort.
SILENCE_SECONDS = 60


class WorkerLost(ElasticError):
    """The process died, or was ended because it stopped answering."""


class Answers(Protocol):
    def versions(self) -> Versions: ...

    async def refresh(self) -> None: ...

    async def answer(self, subject: str, *arguments: Any) -> object: ...


class _Worker:
    def __init__(
        self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer
        self.since = time.monotonic()  # when it last got a job or an answer, or finished
        self.born = self.since
        self.cache = CacheFigures()

    @classmethod
    async def start(cls, geoip_folder: Path) -> Self:
        ours, theirs = socket_pair()
        with theirs:
            command = [sys.executable, "-P", "-m", "tidemill.search.ingest.main", str(geoip_folder)]
            # In a session of its own it misses the terminal's Ctrl-C. It ends when its socket closes.
            process = await asyncio.create_subprocess_exec(
                *command, stdin=theirs.fileno(), stdout=asyncio.subprocess.DEVNULL, start_new_session=True
            )
        schedule_as_batch(process)
        return cls(process, *await asyncio.open_unix_connection(sock=ours, limit=SOCKET_BUFFER_BYTES))

    @property
    def alive(self) -> bool:
        return self._process.returncode is None and not self._reader.at_eof()

    def send(self, *message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(*message))

    async def receive(self) -> Any:
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
                return pickle.loads(await self._reader.readexactly(length))
        except (TimeoutError, asyncio.IncompleteReadError, ConnectionError) as error:
            what = "stopped answering" if isinstance(error, TimeoutError) else "died"
            log.warning("An ingest worker %s", what)
            raise WorkerLost(f"the process that ran this {what}") from None

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        self._writer.close()
        await self._process.wait()


class Pool:
    def __init__(self, answers: Answers, geoip_folder: Path) -> None:
        self._answers, self._geoip_folder = answers, geoip_folder
        self._idle: list[_Worker] = []  # the eldest is last and taken first, so spare ones stay idle and end
        self._busy: set[_Worker] = set()
        self._starting = 0
        self._waiting: deque[asyncio.Future[_Worker]] = deque()
        self._chores: set[asyncio.Task[None]] = set()
        self._review: asyncio.TimerHandle | None = None
        self._closed = False
        self._cache = CacheFigures()

    @property
    def cache_figures(self) -> CacheFigures:
        workers = [*self._idle, *self._busy]
        self._cache.count = sum(worker.cache.count for worker in workers)
        self._cache.size = sum(worker.cache.size for worker in workers)
        return self._cache

    async def run(self, job: Job[R]) -> R:
        """Raises the job's ElasticError, or WorkerLost."""
        while True:
            worker = await self._acquire()
            # The worker is left to finish when the caller gives up: starting another costs more.
            conversation = asyncio.ensure_future(self._converse(worker, job))
            self._keep(conversation)
            saying, value = await asyncio.shield(conversation)
            if saying == "error":
                raise value
            if saying == "result":
                result: R = value
                return result
            await self._answers.refresh()

    async def _converse(self, worker: _Worker, job: Job[Any]) -> tuple[str, Any]:
        try:
            worker.send(job, self._answers.versions())
            while (message := await worker.receive())[0] in ("question", "alive"):
                if message[0] == "question":
                    try:
                        worker.send(await self._answers.answer(*message[1:]))
                    except Outdated as outdated:
                        worker.send(outdated)
                    worker.since = time.monotonic()
        except Exception as error:
            self._busy.discard(worker)
            self._adjust()
            await worker.end()
            return "error", error
        saying, value, worker.cache = message
        self._cache.hits += worker.cache.hits
        self._cache.misses += worker.cache.misses
        self._cache.evictions += worker.cache.evictions
        self._release(worker)
        return saying, value

    async def _acquire(self) -> _Worker:
        turn: asyncio.Future[_Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._adjust()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._release(turn.result())
            raise

    def _release(self, worker: _Worker) -> None:
        self._busy.discard(worker)
        worker.since = time.monotonic()
        insort(self._idle, worker, key=lambda each: -each.born)
        self._adjust()

    def _adjust(self) -> None:
        """Give waiting jobs the idle workers, start or end some if that is due, and plan the next look."""
        if self._closed:
            return
        now = time.monotonic()
        quick = sum(now - worker.since < SLOW_JOB_SECONDS for worker in self._busy)
        while self._waiting and self._idle and quick < CORES:
            if not self._idle[-1].alive:
                self._keep(asyncio.ensure_future(self._idle.pop().end()))
            elif not (turn := self._waiting.popleft()).done():
                worker = self._idle.pop()
                worker.since = now
                self._busy.add(worker)
                turn.set_result(worker)
                quick += 1
        while self._starting < min(len(self._waiting), CORES - quick, MAX_WORKERS - len(self._busy)):
            self._starting += 1
            self._keep(asyncio.ensure_future(self._start()))
        while len(self._idle) > CORES and now - self._idle[0].since > SPARE_WORKER_SECONDS:
            self._keep(asyncio.ensure_future(self._idle.pop(0).end()))
        if self._review:
            self._review.cancel()
        if self._waiting or len(self._idle) > CORES:
            delay = SLOW_JOB_SECONDS / 2 if self._waiting else SPARE_WORKER_SECONDS
            self._review = asyncio.get_running_loop().call_later(delay, self._adjust)

    async def _start(self) -> None:
        worker = None
        try:
            worker = await _Worker.start(self._geoip_folder)
            await worker.receive()  # it has loaded
        except BaseException as error:
            self._starting -= 1
            if worker:
                await worker.end()
            if self._waiting and not (turn := self._waiting.popleft()).done():
                turn.set_exception(ElasticError(f"cannot start an ingest worker: {error}", status=503))
            self._adjust()
        else:
            self._starting -= 1
            self._release(worker)

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def close(self) -> None:
        self._closed = True
        for turn in self._waiting:
            turn.cancel()
        for task in self._chores:
            task.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await asyncio.gather(*(worker.end() for worker in [*self._idle, *self._busy]))

"""The server's side of the ingest workers: jobs out, questions answered, results back."""

import asyncio
import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

from tidemill.painless.errors import ElasticError
from tidemill.search.ingest.pickling import Pickler, shared_file
from tidemill.search.ingest.protocol import CacheFigures, Job, Outdated, R, Versions
from tidemill.workers.framing import read_frame
from tidemill.workers.pool import WorkerPool
from tidemill.workers.process import WorkerProcess, connected

log = logging.getLogger(__name__)

CORES = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 8)
MAX_SLOW_JOBS = 8
# Workers limit each document's time themselves. This is the last resort.
SILENCE_SECONDS = 60

_COMMAND = (sys.executable, "-P", "-m", "tidemill.search.ingest.main")


class WorkerLost(ElasticError):
    """The process died, or was ended because it stopped answering."""


class Answers(Protocol):
    def versions(self) -> Versions: ...

    async def refresh(self) -> None: ...

    async def answer(self, subject: str, *arguments: Any) -> object: ...


class _Worker(WorkerProcess):
    cache = CacheFigures()
    _pickler: Pickler

    @classmethod
    async def start(cls, geoip_folder: Path) -> Self:
        def spawn(shared: int, channel: int) -> Any:
            # In a session of its own it misses the terminal's Ctrl-C. It ends when its socket closes.
            return asyncio.create_subprocess_exec(
                *_COMMAND,
                str(geoip_folder),
                str(shared),
                stdin=channel,
                pass_fds=[shared],
                stdout=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )

        try:
            with shared_file() as shared:
                pickler = Pickler(shared.fileno())
                worker = cls(*await connected(partial(spawn, shared.fileno())))
            worker._pickler = pickler
            try:
                await worker.receive()  # it has loaded
            except BaseException:
                await worker.close()
                raise
        except (OSError, WorkerLost) as error:
            raise ElasticError(f"cannot start an ingest worker: {error}", status=503) from None
        return worker

    def tell(self, *message: object) -> None:
        self.send([self._pickler.dumps(*message)])

    async def receive(self) -> Any:
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                [payload] = await read_frame(self._output, sys.maxsize)
        except (TimeoutError, asyncio.IncompleteReadError, ConnectionError) as error:
            what = "stopped answering" if isinstance(error, TimeoutError) else "died"
            log.warning("An ingest worker %s", what)
            raise WorkerLost(f"the process that ran this {what}") from None
        return self._pickler.loads(payload)


class Pool:
    def __init__(self, answers: Answers, geoip_folder: Path) -> None:
        self._answers = answers
        self._pool = WorkerPool(CORES, partial(_Worker.start, geoip_folder), overflow=MAX_SLOW_JOBS, keep=1)
        self._cache = CacheFigures()

    @property
    def cache_figures(self) -> CacheFigures:
        caches = [worker.cache for worker in self._pool.workers if worker.alive]
        self._cache.count = sum(cache.count for cache in caches)
        self._cache.size = sum(cache.size for cache in caches)
        return self._cache

    async def run(self, job: Job[R]) -> R:
        """Raises the job's ElasticError, or WorkerLost."""
        while True:
            kind, value = await self._pool.run(partial(self._converse, job))
            if kind == "error":
                raise value
            if kind == "result":
                result: R = value
                return result
            await self._answers.refresh()

    async def _converse(self, job: Job[Any], worker: _Worker) -> tuple[str, Any]:
        try:
            worker.tell(job, self._answers.versions())
            while (message := await worker.receive())[0] in ("question", "alive"):
                if message[0] == "question":
                    try:
                        worker.tell(await self._answers.answer(*message[1:]))
                    except Outdated as outdated:
                        worker.tell(outdated)
        except BaseException:
            worker.kill()
            raise
        kind, value, worker.cache = message
        self._cache.hits += worker.cache.hits
        self._cache.misses += worker.cache.misses
        self._cache.evictions += worker.cache.evictions
        return kind, value

    async def close(self) -> None:
        await self._pool.close()

"""Long operations, which go on if their client leaves or does not wait. Each node knows only its own."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from aiohttp import web

from tidemill.api.elastic.protocol import ID, Call, Reply, routes
from tidemill.auth.access import Forbidden
from tidemill.documents.errors import DocumentError, detached
from tidemill.painless.errors import ElasticError, ResourceNotFoundError
from tidemill.store import StoreError
from tidemill.values.json import Json

log = logging.getLogger(__name__)

REMEMBERED_TASKS = 1000


@dataclass
class Task:
    node: str
    number: int
    action: str
    description: str
    owner: str
    status: dict[str, Json]
    work: asyncio.Task[Reply] | None  # let go when it ends, as it keeps the frames of a failure
    outcome: Reply | BaseException | None = None
    cancelled: bool = False
    started: float = field(default_factory=time.time)
    ended: float | None = None

    def info(self) -> dict[str, Json]:
        return {
            "node": self.node,
            "id": self.number,
            "type": "transport",
            "action": self.action,
            "description": self.description,
            "status": self.status,
            "start_time_in_millis": int(self.started * 1000),
            "running_time_in_nanos": int(((self.ended or time.time()) - self.started) * 1e9),
            "cancellable": True,
            "cancelled": self.cancelled,
            "headers": {},
        }

    def note_end(self, work: asyncio.Task[Reply]) -> None:
        self.work, self.ended, self.cancelled = None, time.time(), work.cancelled()
        if self.cancelled:
            self.outcome = ElasticError("the task was cancelled", type="task_cancelled_exception", status=400)
        elif error := work.exception():
            if not isinstance(error, ElasticError):
                is_a_bug = not isinstance(error, StoreError | DocumentError | Forbidden)
                log.warning("%s failed: %r", self.action, error, exc_info=error if is_a_bug else None)
            self.outcome = detached(error)
        else:
            self.outcome = work.result()

    async def wait(self) -> None:
        """The work goes on if the waiter is cancelled."""
        if self.work:
            await asyncio.wait([self.work])

    async def cancel(self) -> None:
        if self.work:
            self.work.cancel()
        await self.wait()


class Tasks:
    def __init__(self) -> None:
        self.node = secrets.token_hex(11)
        self._tasks: dict[str, Task] = {}
        self._numbers = count(1)

    def routes(self) -> list[web.RouteDef]:
        return [
            *routes("GET", f"/_tasks{ID}", self.get, "wait_for_completion"),
            *routes("POST", f"/_tasks{ID}/_cancel", self.cancel),
        ]

    async def run(
        self,
        call: Call,
        action: str,
        description: str,
        work: Coroutine[Any, Any, Reply],
        status: dict[str, Json] | None = None,
    ) -> Reply:
        """The work keeps `status` up to date."""
        running = asyncio.create_task(work)
        task = Task(
            self.node,
            next(self._numbers),
            action,
            description,
            call.principal.identity,
            status or {},
            running,
        )
        name = f"{self.node}:{task.number}"
        for old in [name for name, known in self._tasks.items() if known.ended][:-REMEMBERED_TASKS]:
            del self._tasks[old]
        self._tasks[name] = task
        running.add_done_callback(task.note_end)
        if not call.flag("wait_for_completion", True):
            return Reply(200, {"task": name})
        await task.wait()
        if isinstance(task.outcome, BaseException):
            raise task.outcome
        assert task.outcome
        return task.outcome

    def running(self, action: str) -> list[Task]:
        return [task for task in self._tasks.values() if task.action == action and task.work]

    async def get(self, call: Call) -> Json:
        task = self._find(call)
        if call.flag("wait_for_completion"):
            await task.wait()
        reply: dict[str, Json] = {"completed": task.work is None, "task": task.info()}
        if isinstance(outcome := task.outcome, Reply):
            reply["response"] = outcome.body
        elif outcome:
            error = outcome if isinstance(outcome, ElasticError) else ElasticError(str(outcome))
            reply["error"] = error.as_cause()
        return reply

    async def cancel(self, call: Call) -> Json:
        task = self._find(call)
        await task.cancel()
        return {"nodes": {self.node: {"tasks": {call.path["id"]: task.info()}}}}

    def _find(self, call: Call) -> Task:
        task = self._tasks.get(call.path["id"])
        if task is None or not (task.owner == call.principal.identity or call.principal.may("manage")):
            raise ResourceNotFoundError(f"task [{call.path['id']}] is not known to this node")
        return task

    async def close(self) -> None:
        await asyncio.gather(*(task.cancel() for task in self._tasks.values()))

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

from tidemill.api.elastic.protocol import ID, Call, Reply, cause, routes
from tidemill.ingest.errors import IngestError, ResourceNotFoundError
from tidemill.values.json import Json

log = logging.getLogger(__name__)

REMEMBERED_TASKS = 1000


@dataclass
class Task:
    node: str
    number: int
    action: str
    description: str
    user: str
    status: dict[str, Json]
    work: asyncio.Task[Reply]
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
            "cancelled": self.work.cancelled(),
            "headers": {},
        }

    def note_end(self, _: object) -> None:
        self.ended = time.time()
        error = None if self.work.cancelled() else self.work.exception()
        if error and not isinstance(error, IngestError):
            log.warning("%s failed: %r", self.action, error)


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
            self.node, next(self._numbers), action, description, call.principal.name, status or {}, running
        )
        name = f"{self.node}:{task.number}"
        for old in [name for name, known in self._tasks.items() if known.ended][:-REMEMBERED_TASKS]:
            del self._tasks[old]
        self._tasks[name] = task
        running.add_done_callback(task.note_end)
        if not call.flag("wait_for_completion", True):
            return Reply(200, {"task": name})
        await asyncio.wait([running])
        if running.cancelled():
            raise _cancelled()
        return running.result()

    def running(self, action: str) -> list[Task]:
        return [task for task in self._tasks.values() if task.action == action and not task.work.done()]

    async def get(self, call: Call) -> Json:
        task = self._find(call)
        if call.flag("wait_for_completion"):
            await asyncio.wait([task.work])
        reply = {"completed": task.work.done(), "task": task.info()}
        if not task.work.done():
            return reply
        if error := _cancelled() if task.work.cancelled() else task.work.exception():
            return reply | {
                "error": cause(error if isinstance(error, IngestError) else IngestError(str(error)))
            }
        return reply | {"response": task.work.result().body}

    async def cancel(self, call: Call) -> Json:
        task = self._find(call)
        task.work.cancel()
        await asyncio.wait([task.work])
        return {"nodes": {self.node: {"tasks": {call.path["id"]: task.info()}}}}

    def _find(self, call: Call) -> Task:
        task = self._tasks.get(call.path["id"])
        if task is None or not (task.user == call.principal.name or call.principal.may("manage")):
            raise ResourceNotFoundError(f"task [{call.path['id']}] is not known to this node")
        return task

    async def close(self) -> None:
        for task in self._tasks.values():
            task.work.cancel()
        await asyncio.gather(*(task.work for task in self._tasks.values()), return_exceptions=True)


def _cancelled() -> IngestError:
    return IngestError("the task was cancelled", type="task_cancelled_exception", status=400)

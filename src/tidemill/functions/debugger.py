"""Running a function's next invocation in a worker that Chrome DevTools is attached to."""

import asyncio
from typing import Self

from tidemill.feed import Batch, OneByOne
from tidemill.functions.effects import Effects
from tidemill.functions.events import Events
from tidemill.functions.invoker import PROGRAM, Invoker
from tidemill.functions.loading import LoadError
from tidemill.workers import Worker, WorkerDied

# The function waits for the debugger, so a session that was forgotten must end by itself.
SESSION_SECONDS = 30 * 60


class Debugger:
    def __init__(self, worker: Worker, address: str) -> None:
        self.address = address
        self._worker = worker
        self._used = False
        self._expiry = asyncio.get_running_loop().call_later(SESSION_SECONDS, worker.kill)

    @classmethod
    async def start(cls) -> Self:
        worker = await Worker.start(PROGRAM, debugging=True)
        return cls(worker, await worker.inspector_address())

    @property
    def active(self) -> bool:
        return self._worker.alive

    @property
    def devtools_url(self) -> str:
        return f"devtools://devtools/bundled/js_app.html?v8only=true&ws={self.address.removeprefix('ws://')}"

    async def stop(self) -> None:
        self._expiry.cancel()
        await self._worker.close()

    async def trap(self, invoker: Invoker, events: Events, batch: Batch) -> Effects | None:
        """Run the event halted on its first statement. None means that it is still to be run as usual."""
        if self._used or not self.active or not events:
            return None
        if len(events) > 1:
            raise OneByOne
        script = invoker.function.script
        start = script.bodies.get(events.entry_point(0))
        if start is None:
            return None
        self._used = True
        try:
            await invoker.load(self._worker, f"{script.source[:start]} debugger;{script.source[start:]}")
            return await invoker.invoke(events, batch, worker=self._worker)
        except (WorkerDied, LoadError):
            return None
        finally:
            await self.stop()

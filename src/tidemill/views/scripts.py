"""A view's map or reduce function, loaded in workers of its own."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from tidemill.views.errors import InvalidDesign
from tidemill.workers import Message, ScriptError, Worker, WorkerDied, WorkerPool, check_syntax

PROGRAM = Path(__file__).with_name("runtime")

# For one document or one reduction.
CALL_SECONDS = 10.0
# A call starts no further document or reduction after this long, so each has all of its own time.
SLICE_SECONDS = 0.25
# Python sorts the rows of a pass on one core, so a few workers are all that it can keep busy.
WORKERS = {"map": max(1, min((os.cpu_count() or 1) // 2, 3)), "reduce": 2}

Role = Literal["map", "reduce"]

# As the start of a statement, this lets the source end in a semicolon or a comment.
_PREFIX = "__function = "


async def _load(worker: Worker, role: Role, source: str, seconds: float) -> str | None:
    """Returns what is wrong with the source, if anything."""
    try:
        thrown = await worker.evaluate(role, _PREFIX + source, seconds)
        return thrown or (await worker.call("adopt", Message(None), seconds)).header
    except WorkerDied as death:
        return str(death)


async def check(functions: list[tuple[str, Role, str]], seconds: float) -> None:
    """Raise InvalidDesign unless each source, given after its view's name, is a function."""
    if not functions:
        return
    worker = await Worker.start(PROGRAM)
    try:
        for view, role, source in functions:
            if fault := await _load(worker, role, source, seconds):
                subject = f"The {role} function of view {view!r}"
                try:
                    await check_syntax(source, prefix=_PREFIX)
                except ScriptError as error:
                    raise InvalidDesign(
                        f"{subject} does not compile: {error}",
                        view=view,
                        function=role,
                        line=error.line,
                        column=error.column,
                    ) from None
                raise InvalidDesign(f"{subject} cannot be loaded: {fault}", view=view, function=role)
    finally:
        await worker.close()


class Needs(msgspec.Struct):
    """What a map function may read of a document."""

    metadata: bool = True
    fields: list[str] | None = None  # None for all


class ScriptUnavailable(Exception):
    """No worker could load the function, though one did when it was saved."""

    http_status = 503


class Script:
    """Its workers start when needed, and end when they have been idle for a while."""

    def __init__(self, role: Role, source: str, seconds: float) -> None:
        self._role, self._source, self._seconds = role, source, seconds
        self._pool = WorkerPool(WORKERS[role], self._start)
        self._needs: Needs | None = None

    async def _start(self) -> Worker:
        worker = await Worker.start(PROGRAM)
        try:
            if fault := await _load(worker, self._role, self._source, self._seconds):
                raise ScriptUnavailable(f"The {self._role} function cannot be loaded: {fault}")
        except BaseException:
            await worker.close()
            raise
        return worker

    async def needs(self) -> Needs:
        if self._needs is None:
            reply = await self._pool.run(lambda worker: worker.call("inspect", Message(None), self._seconds))
            self._needs = msgspec.convert(reply.header, Needs)
        return self._needs

    async def call(self, request: dict[str, object], parts: list[bytes]) -> Message:
        message = Message({"slice": SLICE_SECONDS * 1000, "seconds": self._seconds, **request}, parts)
        seconds = self._seconds + SLICE_SECONDS
        return await self._pool.run(lambda worker: worker.call(self._role, message, seconds))

    async def close(self) -> None:
        await self._pool.close()

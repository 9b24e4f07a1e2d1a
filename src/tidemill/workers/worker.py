"""One Deno worker, and conversations with it."""

import asyncio
import re
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import psutil

from tidemill.values.json import JsonError, dumps, loads
from tidemill.workers.framing import FrameTooLarge, read_frame
from tidemill.workers.process import RUNTIME, WorkerProcess, connected, spawn

# V8 limits its own heap, but ArrayBuffers lie outside that, so the whole process is watched too.
MEMORY_BYTES = 1 << 30
MAX_MESSAGE_BYTES = 512 << 20
WATCH_SECONDS = 0.05
# A worker that has not obeyed its own time limit after this much longer is killed.
UNRESPONSIVE_SECONDS = 20

TIMED_OUT = "The code ran past its time limit"
_TIMED_OUT_STATUS = 124
_OUT_OF_MEMORY = "The code used more memory than its limit"


class Message(NamedTuple):
    header: Any
    parts: Sequence[bytes] = ()


# Answers what a program asks during a call: given the question's name, and its request and parts.
Answerer = Callable[[str, Message], Awaitable[Message]]


class WorkerDied(Exception):
    """The process is gone, with whatever it was doing."""


class Worker(WorkerProcess):
    def __init__(
        self, process: Process, output: asyncio.StreamReader, input: asyncio.StreamWriter, debugging: bool
    ) -> None:
        assert process.stderr
        super().__init__(process, output, input)
        self._debugging = debugging
        self._watch: asyncio.TimerHandle | None = None
        self._inspector: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._stderr = asyncio.create_task(self._read_stderr(process.stderr))

    @classmethod
    async def start(cls, program: Path, *, debugging: bool = False) -> Self:
        """When debugging, there are no time limits and nothing runs until DevTools attaches."""
        # The inspector's port is on loopback, and does not list the secret part of its address.
        flags = ("--inspect-wait=127.0.0.1:0", "--inspect-publish-uid=stderr") if debugging else ()
        arguments = ["debug"] if debugging else []
        streams = await connected(lambda end: spawn("worker.js", *arguments, flags=flags, channel=end))
        worker = cls(*streams, debugging)
        worker._send(Message(_modules(program)))
        return worker

    async def inspector_address(self) -> str:
        await asyncio.wait([self._inspector, self._stderr], return_when=asyncio.FIRST_COMPLETED)
        if not self._inspector.done():
            raise WorkerDied(self._stderr.result())
        return self._inspector.result()

    async def evaluate(self, filename: str, source: str, seconds: float) -> str | None:
        """Run a script in the context's global scope. Returns what it threw, as text, or None."""
        thrown: str | None = (
            await self.call("evaluate", Message(filename, [source.encode()]), seconds)
        ).header
        return thrown

    async def call(
        self, method: str, message: Message, seconds: float, answer: Answerer | None = None
    ) -> Message:
        """Call a method of the program. Any failure, cancellation included, ends the worker."""
        loop = asyncio.get_running_loop()
        deadline = None if self._debugging else loop.time() + 2 * seconds + UNRESPONSIVE_SECONDS
        self._watch = loop.call_later(WATCH_SECONDS, self._check, deadline)
        try:
            header = {"method": method, "milliseconds": seconds * 1000, "request": message.header}
            self._send(Message(header, message.parts))
            while True:
                match await self._receive():
                    case Message({"reply": reply}, parts):
                        return Message(reply, parts)
                    case Message({"ask": str(name), "request": request}, parts) if answer is not None:
                        self._send(await answer(name, Message(request, parts)))
                    case _:
                        raise WorkerDied("The worker sent a message that makes no sense")
        except (asyncio.IncompleteReadError, ConnectionError):
            self.kill(await self._cause_of_death())
            raise WorkerDied(self._cause) from None
        except (JsonError, UnicodeDecodeError, msgspec.ValidationError) as error:
            self.kill()
            raise WorkerDied(f"The worker sent a message that makes no sense: {error}") from None
        except BaseException:
            self.kill()
            raise
        finally:
            self._watch.cancel()

    async def close(self) -> None:
        await super().close()
        await asyncio.wait([self._stderr])

    def _send(self, message: Message) -> None:
        self.send([dumps(message.header), *message.parts])

    async def _receive(self) -> Message:
        try:
            header, *parts = await read_frame(self._output, MAX_MESSAGE_BYTES)
        except FrameTooLarge:
            raise WorkerDied(f"The code produced more than {MAX_MESSAGE_BYTES:,} bytes at once") from None
        return Message(loads(header), parts)

    async def _cause_of_death(self) -> str:
        stderr = await self._stderr
        if await self._process.wait() == _TIMED_OUT_STATUS:
            return TIMED_OUT
        if "memory" in stderr:
            return _OUT_OF_MEMORY
        return f"The worker ended unexpectedly. {stderr}".strip()

    def _check(self, deadline: float | None) -> None:
        loop = asyncio.get_running_loop()
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self._process.pid).memory_info().rss > MEMORY_BYTES:
                self.kill(_OUT_OF_MEMORY)
        if deadline is not None and loop.time() > deadline:
            self.kill(TIMED_OUT)
        self._watch = loop.call_later(WATCH_SECONDS, self._check, deadline)

    async def _read_stderr(self, stream: asyncio.StreamReader) -> str:
        """Drain standard error, and keep its start: V8 states the cause of a crash first."""
        text = ""
        while chunk := await stream.read(1 << 16):
            text = (text + chunk.decode(errors="replace"))[:2000]
            if not self._inspector.done() and (address := re.search(r"(ws://\S+)\s", text)):
                self._inspector.set_result(address[1])
                text = ""
        return text.strip()


@cache
def _modules(program: Path) -> dict[str, str]:
    paths = [*program.glob("*.js"), RUNTIME / "host.js", RUNTIME / "digits.js"]
    return {f"./{path.name}": path.read_text("utf-8") for path in paths}

"""Loading a function's code into a worker, and naming the user's own files in the stacks that come back."""

import asyncio

import msgspec

from tidemill.functions import modules
from tidemill.functions.effects import Effects
from tidemill.functions.lifecycle import Function
from tidemill.functions.script import postamble, preamble, strict_prefix
from tidemill.functions.source_map import SourceMap, without_source_map
from tidemill.workers import Message, Worker

LOAD_SECONDS = 10


class LoadError(Exception):
    """The function's constants, headers or top level threw."""


class _Thrown(msgspec.Struct):
    error: str
    stack: str


class Loader:
    def __init__(self, function: Function) -> None:
        self._definition, self._script = function.definition, function.script
        extension = "ts" if self._definition.settings.language == "typescript" else "js"
        self._filename = (
            f"{self._definition.identity.name}.{'bundle.js' if self._script.is_bundle else extension}"
        )
        self._map: SourceMap | None = None

    async def load(self, worker: Worker, source: str) -> None:
        """`source` is the script's, perhaps with a breakpoint."""
        definition, script = self._definition, self._script
        source = (modules.PREFIX if script.is_module else strict_prefix(definition)) + source
        if script.is_bundle:
            self._map = self._map or await asyncio.to_thread(_decoded_map, definition.code)
            source += definition.code.removeprefix(without_source_map(definition.code))  # for the debugger
        await self._evaluate(worker, "preamble.js", preamble(definition))
        await self._evaluate(worker, self._filename, source)
        if script.is_module and (reply := (await worker.call("adopt", Message(None), LOAD_SECONDS)).header):
            thrown = msgspec.convert(reply, _Thrown)
            raise LoadError(
                f"The function could not be loaded: {self._translate(thrown.stack or thrown.error)}"
            )
        await self._evaluate(worker, "postamble.js", postamble(definition))

    def point_at_own_files(self, effects: Effects) -> None:
        if self._map:
            effects.failures = [
                msgspec.structs.replace(failure, stack=self._translate(failure.stack))
                for failure in effects.failures
            ]
            if self._filename.encode() in effects.log:
                effects.log = self._translate(effects.log.decode()).encode()

    def _translate(self, text: str) -> str:
        return self._map.translate(text, self._filename) if self._map else text

    async def _evaluate(self, worker: Worker, filename: str, text: str) -> None:
        if text and (thrown := await worker.evaluate(filename, text, LOAD_SECONDS)):
            raise LoadError(f"The function could not be loaded: {thrown}")


def _decoded_map(code: str) -> SourceMap | None:
    if source_map := SourceMap.of(code):
        source_map.origin(0, 0)  # decodes it here, and not later on the event loop
    return source_map

"""A compiled script, and how its failures are reported."""

import re
from functools import lru_cache
from traceback import walk_tb
from typing import Any

from tidemill.painless.compiler import FILE_NAME, Compiler
from tidemill.painless.errors import IllegalArgumentError, LimitError, ScriptError
from tidemill.painless.exceptions import Thrown, as_thrown
from tidemill.painless.expressions import gives_boolean
from tidemill.painless.java.values import deep_copy, settle_members
from tidemill.painless.library.fields import UpdateContext
from tidemill.painless.parser import parse
from tidemill.painless.tree import CompileError, Evaluate
from tidemill.painless.watchdog import Abort, watchdog
from tidemill.values.json import Json

MAX_SOURCE_LENGTH = 65_535
_EXCERPT_RADIUS = 25


class Script:
    def __init__(self, source: str, guarded: bool = False) -> None:
        """A `guarded` one raises MightWrite in place of a method call that could change a container."""
        if len(source) > MAX_SOURCE_LENGTH:
            raise IllegalArgumentError(f"a script may have at most [{MAX_SOURCE_LENGTH}] characters")
        self.source = source
        compiler = Compiler(guarded)
        try:
            functions, body = parse(source)
            self.main = compiler.script(functions, body)
        except CompileError as error:
            raise self._error("compile", error.at, Thrown("IllegalArgumentException", str(error))) from None
        except (RecursionError, SyntaxError):  # Python's own compiler limits the nesting of blocks
            raise self._error(
                "compile", 0, Thrown("IllegalArgumentException", "it nests too deeply")
            ) from None
        match body.statements:
            case [Evaluate(_, expression)]:
                self.gives_boolean = gives_boolean(expression)
            case _:
                self.gives_boolean = False
        self.may_write = compiler.may_write
        self.sees_number_types = compiler.sees_number_types
        """Whether it could act differently on a `long` than on an `int` of the same value."""

    def run(self, ctx: dict[str, Any], params: dict[str, Any]) -> Any:
        """The value of the script. Both arguments may be changed, and left holding Java values."""
        try:
            return self.main(ctx, params)
        except Exception as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> ScriptError:
        """What to report for an error that `main` raised."""
        lines = [
            line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE_NAME
        ]
        return self._error("runtime", (lines[-1] or 1) - 1 if lines else 0, _cause(error))

    def update(self, ctx: dict[str, Json], params: dict[str, Json]) -> dict[str, Json]:
        """Run it on its own, outside a pipeline. Gives the resulting `ctx` as plain JSON."""
        ctx = UpdateContext(ctx)
        try:
            with watchdog.watching(ctx):
                self.run(ctx, deep_copy(params))
                settle_members(ctx)
        except Abort as abort:
            raise abort.error from None
        return dict(ctx)

    def _error(self, phase: str, at: int, cause: Thrown) -> ScriptError:
        line, column = self.source.count("\n", 0, at) + 1, at - self.source.rfind("\n", 0, at)
        start, end = max(at - _EXCERPT_RADIUS, at - column + 1), min(at + _EXCERPT_RADIUS, len(self.source))
        error = ScriptError(f"{phase} error at line {line}, column {column}: {cause.message or cause.kind}")
        error.details = {
            "script_stack": [self.source[start:end].partition("\n")[0], " " * (at - start) + "^---- HERE"],
            "script": self.source,
            "lang": "painless",
            "position": {"offset": at, "start": start, "end": end},
            "caused_by": {"type": re.sub(r"\B([A-Z])", r"_\1", cause.kind).lower(), "reason": cause.message},
        }
        return error


def _cause(error: Exception) -> Thrown:
    if isinstance(error, RecursionError):
        return Thrown("StackOverflowError", "calls or values nest too deeply")
    if isinstance(error, LimitError | MemoryError):
        return Thrown("PainlessError", str(error) or "out of memory")
    return as_thrown(error)


@lru_cache(maxsize=2048)
def compile_script(source: str, guarded: bool = False) -> Script:
    """Raises ScriptError, which points at the mistake."""
    return Script(source, guarded)

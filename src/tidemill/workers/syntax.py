"""Checking that source text compiles, without running any of it."""

from io import BytesIO

from tidemill.values.json import dumps, loads
from tidemill.workers.framing import frame, read_frame_blocking
from tidemill.workers.process import spawn


class ScriptError(Exception):
    """Lines and columns count from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(f"{message} (line {line}, column {column})")
        self.message, self.line, self.column = message, line, column


async def check_syntax(source: str, *, prefix: str = "", typescript: bool = False) -> str:
    """The source as JavaScript, with any types blanked out so that positions stay.

    `prefix` is put before the first line for the check, and left out of positions and of the result.
    """
    process = await spawn("syntax.js", flags=("--allow-sys=inspector",))
    output, stderr = await process.communicate(
        frame([dumps({"source": source, "prefix": prefix, "typescript": typescript})])
    )
    if not output:
        reason = stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ScriptError(f"The compiler gave up on this code: {reason}", 1, 1)
    answer = loads(read_frame_blocking(BytesIO(output))[0])
    if "error" in answer:
        raise ScriptError(*answer["error"])
    return str(answer["source"])

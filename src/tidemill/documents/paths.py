"""Paths such as `a.b[0].c`, and reading and editing JSON text at them.

Only the containers along a path are opened. Everything beside it stays the text that it was, so an edit
never respells a number.
"""

import re
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from tidemill.documents.errors import DocumentError
from tidemill.values.json import dumps

MAX_PATH_BYTES = 1024
MAX_PATH_STEPS = 32
LAST = -1

Path = tuple[str | int, ...]

_STEP = re.compile(
    r"\.?\[(-1|[0-9]{1,18})\]|(?:^(?!\.)|(?<=.)\.)((?:`(?:[^`]|``)*+`|[^.`\[\]])++)", re.DOTALL
)
_QUOTED = re.compile(r"`((?:[^`]|``)*+)`")
_OPENERS = {
    ord("{"): msgspec.json.Decoder(dict[str, Raw]).decode,
    ord("["): msgspec.json.Decoder(list[Raw]).decode,
}


class PathError(DocumentError):
    """One spec of a sub-document operation failed. `index` is its position among the specs."""

    reason: ClassVar[str]
    index = 0

    def __init__(self, path: str) -> None:
        super().__init__(f"Path {path[:MAX_PATH_BYTES]!r}: {self.reason}")


class PathNotFound(PathError):
    reason = "there is nothing at this path"


class PathExists(PathError):
    reason = "the value is already there"


class PathMismatch(PathError):
    reason = "the document has a value of another type there"


class PathInvalid(PathError):
    reason = "the path is malformed, or does not suit the operation"


class PathTooBig(PathError):
    reason = f"a path may have {MAX_PATH_BYTES} bytes and {MAX_PATH_STEPS} steps"


def parse(text: str) -> Path:
    if len(text.encode()) > MAX_PATH_BYTES:
        raise PathTooBig(text)
    return _parse(text)


@lru_cache(1024)
def _parse(text: str) -> Path:
    steps: list[str | int] = []
    position = 0
    while position < len(text):
        step = _STEP.match(text, position)
        if step is None:
            raise PathInvalid(text)
        index, name = step.groups()
        steps.append(int(index) if index else _QUOTED.sub(lambda quoted: quoted[1].replace("``", "`"), name))
        position = step.end()
    if len(steps) > MAX_PATH_STEPS:
        raise PathTooBig(text)
    return tuple(steps)


class Tree:
    """JSON text, opened as far as paths have led. A node is a dict, a list, or `Raw` text."""

    def __init__(self, text: bytes) -> None:
        self._holder: list[Any] = [Raw(text.strip())]

    @property
    def root(self) -> Any:
        return self._holder[0]

    def text(self) -> bytes:
        return dumps(self.root)

    def find(self, path: str, *, create: bool = False) -> "Slot":
        """The slot that a path names, which may be empty. `create` adds the objects that lead to it."""
        slot = Slot(path, self._holder, 0)
        steps = parse(path)
        for depth, step in enumerate(steps):
            if create and not slot.filled and all(isinstance(name, str) for name in steps[depth:]):
                slot.add({})
            container = slot.open()
            if not isinstance(container, dict if isinstance(step, str) else list):
                raise PathMismatch(path)
            slot = Slot(path, container, step)
        return slot


class Slot(msgspec.Struct):
    """A field of an object or a position in an array."""

    path: str
    container: Any
    step: str | int

    @property
    def filled(self) -> bool:
        if isinstance(self.step, str):
            return self.step in self.container
        return max(self.step, 0) < len(self.container)

    def get(self) -> Any:
        if not self.filled:
            raise PathNotFound(self.path)
        return self.container[self.step]

    def open(self) -> Any:
        """The node, as a dict or list if it is a container."""
        node = self.get()
        if isinstance(node, Raw) and (opener := _OPENERS.get(memoryview(node)[0])):
            node = self.container[self.step] = opener(node)
        return node

    def add(self, node: Any) -> None:
        """Fill an empty slot. Only a field can be made: an array has no gaps."""
        if not isinstance(self.step, str):
            raise PathNotFound(self.path)
        self.container[self.step] = node

    def replace(self, node: Any) -> None:
        self.get()
        self.container[self.step] = node

    def remove(self) -> None:
        self.get()
        del self.container[self.step]

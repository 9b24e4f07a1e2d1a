"""SET and UNSET.

Values are computed from the document as it was, and put into a copy. To find where, a path is evaluated on
that copy up to its last step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch
from tidemill.query.compiler.support import matching_name
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.table import NUMBERS
from tidemill.query.operators.base import Step
from tidemill.query.run import Frame
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

MAX_PADDING = 10_000
"""How far beyond its end an array may be set; nulls fill the gap."""

Kind = Literal["member", "member in any case", "document", "expiration"]


@dataclass(eq=False)
class Assign(Step):
    """`targets` gives [owner, step, value] in arrays `depth` deep, from a row, the copy and its xattrs."""

    kind: Kind
    targets: Kernel
    depth: int
    removes: bool


class Draft:
    """A document being changed."""

    def __init__(self, value: Json, xattrs: dict[str, Json]) -> None:
        # A path can also lead into a literal or a parameter, and those must stay as they are.
        self._own: dict[int, Json] = {}
        self.value = self._copy(value)
        self.xattrs: dict[str, Json] = self._copy(xattrs)
        self.expiration: Json = MISSING

    def _copy(self, value: Json) -> Json:
        if type(value) is dict:
            value = {name: self._copy(member) for name, member in value.items()}
        elif type(value) is list:
            value = list(map(self._copy, value))
        else:
            return value
        self._own[id(value)] = value
        return value

    def apply(self, assign: Assign, owner: Json, step: Json, value: Json) -> None:
        if assign.kind == "expiration":
            self.expiration = 0 if assign.removes else value
        elif assign.kind == "document":
            self.value = self._copy(value)
        elif id(owner) not in self._own:
            return
        elif type(owner) is dict and type(step) is str:
            name = step if assign.kind == "member" else matching_name(owner, step)
            if value is MISSING:
                owner.pop(name, None)
            else:
                owner[name] = self._copy(value)
        elif type(owner) is list and type(step) in NUMBERS and step % 1 == 0 and step >= -len(owner):
            self._set_element(owner, int(step), value, assign.removes)

    def _set_element(self, array: list[Json], index: int, value: Json, removes: bool) -> None:
        if removes:
            del array[index : index + 1 or None]
            return
        if index - len(array) > MAX_PADDING:
            raise QueryError(Code.EVALUATION, f"Cannot set element {index} of an array of {len(array)}.")
        array += [None] * (index + 1 - len(array))
        array[index] = self._copy(value)


def edit(drafts: list[Draft], rows: Batch, assignments: list[Assign], frame: Frame) -> None:
    for assign in assignments:
        found = assign.targets.bind(frame)(
            [(*row, draft.value, draft.xattrs) for row, draft in zip(rows, drafts, strict=True)]
        )
        for draft, nested in zip(drafts, found, strict=True):
            targets = list(_flattened(nested, assign.depth))
            # Removing from the end first leaves the other positions as they were.
            for target in reversed(targets) if assign.removes else targets:
                draft.apply(assign, *target)


def _flattened(nested: Json, depth: int) -> Iterator[Json]:
    if not depth:
        yield nested
    elif type(nested) is list:
        for each in nested:
            yield from _flattened(each, depth - 1)

"""The table of scalar functions, and the one place where MISSING and NULL propagate.

A function's Python signature is its entry. Its parameters give the number of arguments, and their
annotations the types it takes. If an argument does not fit, the body never runs: the result is MISSING when
such an argument is MISSING, and otherwise NULL.

    str, bool, Number, Array, Object    that type (a union takes either; `None` only marks an optional one)
    int                                 a whole number, so 2.0 arrives as 2
    Valued, Present, Anything           any value but null and MISSING; but MISSING; at all
    Context, as the first parameter     the request; it is not an argument
"""

import inspect
import random
import time
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Annotated, Any, TypeAlias, TypeVar

from tidemill.values.collation import MISSING, Binary, Missing, type_name
from tidemill.values.json import Json

MAX_ELEMENTS = 1_000_000
"""The longest array that a function makes out of less, as ARRAY_RANGE does."""
MAX_CHARACTERS = 20 * 1024 * 1024
"""The longest string that a function makes out of less, as REPEAT does."""

EVALUATION_ERROR = 5010
RANGE_ERROR = 5035

NUMBERS = frozenset({int, float})
_VALUED = frozenset({bool, int, float, str, list, dict, Binary})
_WHOLE = frozenset({int})

Number: TypeAlias = int | float
Array: TypeAlias = list[Json]
Object: TypeAlias = dict[str, Json]
Valued: TypeAlias = Annotated[Any, _VALUED]
Present: TypeAlias = Annotated[Any, _VALUED | {types.NoneType}]
Anything: TypeAlias = Annotated[Any, _VALUED | {types.NoneType, Missing}]

Option = TypeVar("Option", str, bool)
Body = TypeVar("Body", bound=Callable[..., Any])


class FunctionError(Exception):
    """A function cannot give a result, and the statement fails."""

    def __init__(self, message: str, code: int = EVALUATION_ERROR) -> None:
        super().__init__(message)
        self.code = code


@dataclass(slots=True)
class Context:
    """What functions know of the request that calls them."""

    now_millis: float = field(default_factory=lambda: time.time_ns() // 1000 / 1000)
    user: str = ""
    warnings: dict[int, str] = field(default_factory=dict)
    """The first message for each warning code."""
    seeded: dict[int, random.Random] = field(default_factory=dict)

    def warn(self, code: int, message: str) -> None:
        self.warnings.setdefault(code, message)


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    min_args: int
    max_args: int | None
    call: Callable[..., Json]
    """Takes the arguments' values, after the `Context` if `needs_context`. Never changes them."""
    needs_context: bool
    deterministic: bool
    """Whether equal arguments always give equal results, so that a call may be folded or indexed."""
    result_type: str
    """The name of the type, or `json` if it varies."""
    body: Callable[..., Json]


FUNCTIONS: dict[str, Function] = {}


def scalar(*names: str, deterministic: bool = True) -> Callable[[Body], Body]:
    """Enter a function under its name and aliases. The decorated name stays the unguarded body."""

    def enter(body: Body) -> Body:
        signature = inspect.signature(body)
        parameters = list(signature.parameters.values())
        needs_context = bool(parameters) and parameters[0].annotation is Context
        fixed = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
        variadic = len(fixed) < len(parameters)
        arguments = fixed[1:] if needs_context else fixed
        function = Function(
            name=names[0],
            min_args=sum(p.default is p.empty for p in arguments),
            max_args=None if variadic else len(arguments),
            call=_guarded(body, [_types(p.annotation) for p in parameters], parameters),
            needs_context=needs_context,
            deterministic=deterministic,
            result_type=_result_type(signature.return_annotation),
            body=body,
        )
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = function
        return body

    return enter


def check_size(size: float, limit: int, name: str) -> None:
    """Refuse a result before it is built."""
    if size > limit:
        raise FunctionError(f"Out of range evaluating {name}(): the limit is {limit:,}.", RANGE_ERROR)


def option(options: Object | None, name: str, default: Option) -> Option:
    """A field of a function's options. One of another type than its default counts as absent."""
    value = options.get(name) if options else None
    return value if isinstance(value, type(default)) else default


def _types(annotation: Any) -> frozenset[type]:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return frozenset(members[1])
    if origin in (types.UnionType, typing.Union):
        return frozenset().union(*(_types(member) for member in members if member is not types.NoneType))
    return frozenset({origin or annotation})


def _result_type(annotation: Any) -> str:
    names = {type_name(kind()) if kind in _VALUED else "json" for kind in _types(annotation) - {Missing}}
    return names.pop() if len(names) == 1 else "json"


def _guarded(
    body: Callable[..., Json], accepted: list[frozenset[type]], parameters: Sequence[inspect.Parameter]
) -> Callable[..., Json]:
    def checked(*arguments: Json) -> Json:
        fitting, misfit = [], False
        for argument, kinds in zip(arguments, chain(accepted, repeat(accepted[-1])), strict=False):
            if type(argument) in kinds:
                fitting.append(argument)
            elif argument is MISSING:
                return MISSING
            elif kinds == _WHOLE and type(argument) is float and argument.is_integer():
                fitting.append(int(argument))
            else:
                misfit = True
        return None if misfit else body(*fitting)

    if all(Missing in kinds for kinds in accepted):
        return body
    # Most calls have one or two arguments that fit, and those skip the loop.
    if all(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters):
        first, last = accepted[0], accepted[-1]
        if len(accepted) == 1:
            return lambda a: body(a) if type(a) in first else checked(a)
        if len(accepted) == 2:
            return lambda a, b: body(a, b) if type(a) in first and type(b) in last else checked(a, b)
    return checked

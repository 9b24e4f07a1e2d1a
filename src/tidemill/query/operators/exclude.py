"""The EXCLUDE clause: removes paths from a finished row."""

from functools import lru_cache
from typing import TypeAlias

from tidemill.query.compiler.support import matching_name
from tidemill.query.errors import Code, QueryError
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import Parser
from tidemill.query.syntax.printer import show
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

Path: TypeAlias = tuple[t.Identifier | slice, ...]


def without(row: dict[str, Json], texts: list[Json], star_only: bool) -> Json:
    """Each text lists paths. After a lone `*`, a path need not start with the only alias."""
    for text in texts:
        if text is None or text is MISSING:
            continue
        if type(text) is not str:
            raise QueryError(Code.EVALUATION, "EXCLUDE takes paths, or strings that list paths.")
        for path in _paths(text):
            if star_only and len(row) == 1 and _field(row, path[0]) is None:
                path = (t.Identifier(*row), *path)
            row = _remove(row, path)
    return row


@lru_cache(256)
def _paths(text: str) -> tuple[Path, ...]:
    parser = Parser(text)
    return parser.whole(lambda: parser.separated(lambda: _steps(parser.path()))) if text.strip() else ()


def _steps(path: t.Expr) -> Path:
    match path:
        case t.Identifier():
            return (path,)
        case t.Field(base, name):
            return (*_steps(base), t.Identifier(name))
        case t.Operation(".[]" | ".[]i" as operator, (base, t.Literal(str(name)))):
            return (*_steps(base), t.Identifier(name, ignore_case=operator == ".[]i"))
        case t.Operation("[]", (base, t.Literal(int(index)))):
            return (*_steps(base), slice(index, index + 1 or None))
        case t.Operation("[*]" | "[:]", (base, *bounds)):
            numbers = [each.value for each in bounds if isinstance(each, t.Literal) and type(each.value) is int]
            if len(numbers) == len(bounds):
                return (*_steps(base), slice(*[*numbers, None, None][:2]))
    raise QueryError(Code.EVALUATION, f"EXCLUDE cannot remove {show(path)}: it is not a fixed path.")


def _field(value: Json, step: t.Identifier | slice) -> str | None:
    if type(value) is not dict or isinstance(step, slice):
        return None
    name = matching_name(value, step.name) if step.ignore_case else step.name
    return name if name in value else None


def _remove(value: Json, path: Path) -> Json:
    step, rest = path[0], path[1:]
    if isinstance(step, slice) and type(value) is list:
        value = list(value)
        value[step] = [_remove(element, rest) for element in value[step]] if rest else []
    elif (name := _field(value, step)) is not None:
        value = dict(value)
        if rest:
            value[name] = _remove(value[name], rest)
        else:
            del value[name]
    return value

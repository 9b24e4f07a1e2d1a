"""Making rows from an index's entries alone, when it holds every field that a query reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json
from tidemill.values.scalars import decode_scalars


@dataclass(frozen=True)
class Covering:
    layout: Layout
    columns: list[t.Expr]
    """The index's leading columns, as far as they are needed."""
    descending: tuple[bool, ...]
    constants: dict[t.Expr, Json]
    """The fields that a partial index's condition fixes."""
    key: t.Expr | None
    """The document's key, if it is needed. The store has that."""

    def rows(self, entries: list[bytes], keys: list[str]) -> Batch | None:
        """None if some value cannot be told from its entry."""
        if (decoded := decode_scalars(entries, self.descending)) is None:
            return None
        known: dict[t.Expr, Sequence[Json]] = {
            field: [value] * len(entries) for field, value in self.constants.items()
        }
        known.update(zip(self.columns, decoded, strict=True))
        if self.key:
            known[self.key] = keys
        return list(zip(*[_values(column, known) for column in self.layout], strict=True))


def _values(field: t.Expr, known: Mapping[t.Expr, Sequence[Json]]) -> Sequence[Json]:
    """Of a field whose own fields are indexed, objects are made with only those."""
    if field in known:
        return known[field]
    inner = {step.name: step for each in known for step in _steps(each) if step.base == field}
    members = zip(*[_values(each, known) for each in inner.values()], strict=True)
    return [dict(zip(inner, each, strict=True)) for each in members]


def _steps(path: t.Expr) -> Iterator[t.Field]:
    while isinstance(path, t.Field):
        yield path
        path = path.base

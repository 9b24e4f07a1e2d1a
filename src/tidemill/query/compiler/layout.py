"""How rows are laid out.

A row is a tuple, and its layout names the expression whose value stands at each position: a variable, a
document's field or key, an aggregate that has been computed. The compiler reads such an expression from
the row instead of evaluating it.
"""

from typing import Any, TypeAlias

from tidemill.query.syntax.tree import Expr, Field, Meta, Node, Subquery, Var, children, references
from tidemill.values.collation import MISSING

Row: TypeAlias = tuple[Any, ...]
Batch: TypeAlias = list[Row]
Layout: TypeAlias = tuple[Expr, ...]
Uses: TypeAlias = dict[Expr, set[tuple[str, ...]]]


class Version(Expr, frozen=True):
    """The stored `Document`, which a statement that changes it needs."""

    variable: Var


def blank_row(layout: Layout) -> Row:
    """The row of an outer join's side that has no match."""
    return (MISSING,) * len(layout)


def key_of(variable: Var) -> Expr:
    return Field(Meta(variable), "id")


def keyspace_of(variable: Var) -> Expr:
    return Field(Meta(variable), "keyspace")


def uses_of(layout: Layout, *users: Node) -> Uses:
    """The columns that the nodes read, each with the paths into it. The empty path is its whole value."""
    found: Uses = {}
    columns, stack = set(layout), list(users)
    while stack:
        node = stack.pop()
        base: Node = node
        path: tuple[str, ...] = ()
        while base not in columns and isinstance(base, Field):
            path, base = (base.name, *path), base.base
        if isinstance(base, Expr) and base in columns:
            found.setdefault(base, set()).add(path)
        else:
            stack += node.captures if isinstance(node, Subquery) else children(node)
    return found


def document_layout(variable: Var, *users: object) -> Layout:
    """The cheapest columns that give these nodes all they use of a document: its body's come first."""
    used = {reference for reference, owner in references(*users) if owner == variable}
    of_meta = {each for each in used if isinstance(each.base if isinstance(each, Field) else each, Meta)}
    names = sorted(each.name for each in used - of_meta if isinstance(each, Field))
    columns: list[Expr] = []
    if variable in used or not all(map(_is_plain_name, names)):
        columns.append(variable)
    else:
        columns += [Field(variable, name) for name in names]
    if of_meta:
        columns.append(key_of(variable) if of_meta == {key_of(variable)} else Meta(variable))
    return tuple(columns)


def field_names(layout: Layout) -> tuple[str, ...]:
    """The fields that a document's layout picks out of its body."""
    return tuple(
        column.name for column in layout if isinstance(column, Field) and isinstance(column.base, Var)
    )


def _is_plain_name(name: str) -> bool:
    """Whether the decoder can pick this field out; it cannot when the name needs an escape."""
    return name.isprintable() and '"' not in name and "\\" not in name

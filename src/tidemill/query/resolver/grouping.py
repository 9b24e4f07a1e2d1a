"""Checks that a query with groups uses only what has one value for a whole group."""

from msgspec.structs import replace

from tidemill.query.errors import Code, QueryError
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.printer import show


def aggregates_in(*roots: object) -> list[t.Aggregate]:
    """The distinct aggregates and window functions of one query, without those of its subqueries."""
    return list(dict.fromkeys(node for node in t.walk(*roots) if isinstance(node, t.Aggregate)))


def with_grouping(block: t.Block, order: tuple[t.SortTerm, ...]) -> t.Block:
    """Aggregates without GROUP BY make one group of all the rows."""
    if block.grouping or all(call.over for call in aggregates_in(block.projection, order)):
        return block
    return replace(block, grouping=t.Grouping())


def check_grouping(
    block: t.Block, grouping: t.Grouping, order: tuple[t.SortTerm, ...], row: set[t.Var]
) -> None:
    """`row` holds the block's FROM and LET variables."""
    keys = {key.expression for key in grouping.keys}
    let = {binding.variable: binding.expression for binding in block.let}

    def check(node: t.Node, nested: bool = False) -> None:
        match node:
            case _ if node in keys:
                pass
            case t.Aggregate(over=None) if not nested:
                pass
            case t.Var() if node in let:
                check(let.pop(node))
                keys.add(node)
            case t.Field(t.Var() as variable) if variable in row and variable not in keys | let.keys():
                raise _not_grouped(node)
            case t.Var() if node in row:
                raise _not_grouped(node)
            case t.Meta(variable) if variable in row and variable not in keys:
                raise _not_grouped(node)
            case t.Subquery(select):
                check(select, nested=True)
            case _:
                for child in t.children(node):
                    check(child, nested)

    for part in t.children((block.projection, order, grouping.letting, grouping.having)):
        check(part)


def _not_grouped(expression: t.Node) -> QueryError:
    return QueryError(
        Code.NOT_GROUPED, f"Expression {show(expression)} must depend only on group keys or aggregates."
    )

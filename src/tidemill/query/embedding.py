"""What other parts of the server need of SQL++ without running a statement."""

from dataclasses import dataclass

from tidemill.documents import catalog
from tidemill.query.environment import locate
from tidemill.query.request import QueryContext
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse
from tidemill.query.syntax.statements import Prepare, Write


@dataclass(frozen=True)
class Summary:
    parameters: list[str]
    """The names after `$`, in the order of their first use. Positional ones are left out."""
    fields_of_parameters: list[tuple[str, str]]
    """Each `$name.field`."""
    written: catalog.Keyspace | None
    """What the statement changes, unless a parameter names it."""


def summarize(text: str, context: QueryContext | None = None) -> Summary:
    """Raises `ParseError` if the text is not one statement, and `QueryError` for one that cannot run."""
    statement = parse(text)
    nodes = list(t.walk(statement, subqueries=True))
    names = (node.name for node in nodes if isinstance(node, t.Parameter) and not node.name.isdigit())
    fields = [
        (node.base.name, node.name)
        for node in nodes
        if isinstance(node, t.Field) and isinstance(node.base, t.Parameter)
    ]
    inner = statement.statement if isinstance(statement, Prepare) else statement
    target = inner.target.expression if isinstance(inner, Write) else None
    return Summary(
        list(dict.fromkeys(names)),
        fields,
        locate(target, context) if isinstance(target, t.Keyspace) else None,
    )

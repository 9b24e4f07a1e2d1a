"""A stream's filter: a SQL++ condition on the fields of a change."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from tidemill.documents.errors import Invalid
from tidemill.query.errors import QueryError
from tidemill.store import BINARY, DELETED, Document
from tidemill.streams.changes import Change
from tidemill.values.json import Json, loads
from tidemill.values.missing import MISSING

if TYPE_CHECKING:
    from tidemill.query.compiler.layout import Batch

FIELDS = ("id", "operation", "document", "previous")
MAX_FILTER_CHARACTERS = 4000
FILTER_SECONDS = 2  # It runs on one of the few threads that all short reads share.

Filter = Callable[[Sequence[Change]], list[bool]]


@lru_cache(256)
def compiled_filter(text: str | None) -> Filter:
    if not text:
        return lambda changes: [True] * len(changes)
    if len(text) > MAX_FILTER_CHARACTERS:
        raise Invalid(f"A filter may have {MAX_FILTER_CHARACTERS:,} characters")
    try:
        passing = _condition(text)
    except (QueryError, RecursionError) as error:
        raise Invalid(
            f"The filter is not valid: {str(error).rstrip('.')}. It is a condition on {', '.join(FIELDS)} "
            "and nothing else, as in document.total > 100"
        ) from None
    return lambda changes: passing(
        [(it.version.key, it.operation, _value(it.version), _value(it.previous)) for it in changes]
    )


def _condition(text: str) -> Callable[["Batch"], list[bool]]:
    # The compiler loads on first use.
    from tidemill.query.index_keys import DOCUMENT, DocumentExpressions, check_indexable, values_or_missing
    from tidemill.query.resolver.scope import Scope
    from tidemill.query.syntax.parser import parse_expression
    from tidemill.query.syntax.tree import Var
    from tidemill.values.collation import truth

    condition = parse_expression(text)
    try:
        check_indexable(condition)
    except QueryError as error:
        raise QueryError(error.code, error.message.partition(" cannot")[0] + " cannot be used here") from None
    variables = {name: Var(name, DOCUMENT.serial) for name in FIELDS}
    expressions, scope = DocumentExpressions(), Scope(dict(variables), frozenset(variables.values()))
    resolved = expressions.resolver.resolve(condition, scope)
    kernel = expressions.compiler.values(tuple(variables.values()), resolved)

    def passing(rows: "Batch") -> list[bool]:
        check = partial(_check_time, time.thread_time() + FILTER_SECONDS)
        return [truth(value) is True for value in values_or_missing(kernel, rows, check)]

    return passing


def _check_time(deadline: float) -> None:
    if time.thread_time() > deadline:
        raise Invalid(f"The filter took more than {FILTER_SECONDS} seconds on one page of changes")


def _value(version: Document) -> Json:
    if version.kind >= DELETED:
        return MISSING
    return None if version.kind == BINARY else loads(version.body)

"""`SEARCH()`, `SEARCH_SCORE()` and `SEARCH_META()`. The text index is reached through a `Searcher`.

`SEARCH(d, query)` stands for `META(d).id IN keys`, so the planner fetches just the documents that match.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, batched
from tidemill.query.run import Frame, Holding, Run
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json, dumps

FUNCTIONS = {"search": (2, 3), "search_score": (0, 1), "search_meta": (0, 1)}
"""With their least and most arguments."""

_USUAL_NAME = "out"


class TextHit(NamedTuple):
    key: str
    score: float
    fields: dict[str, Json] | None


Searcher: TypeAlias = Callable[[Run, int, str | None, Json], Iterator[TextHit]]
"""Takes a collection's id, the field for queries that name none, and the query."""


class Searches:
    """Resolves the three functions in one statement."""

    def __init__(self) -> None:
        self.keyspaces: dict[t.Var, t.Stored] = {}
        self._named: list[tuple[str, t.Var, t.TextSearch]] = []

    def search(self, subject: t.Expr, request: t.Expr, options: t.Expr | None = None) -> t.Expr:
        path: list[str] = []
        while isinstance(subject, t.Field) or (
            isinstance(subject, t.Operation) and subject.operator == "[*]"
        ):
            path[:0] = [subject.name] if isinstance(subject, t.Field) else []
            subject = subject.base if isinstance(subject, t.Field) else subject.operands[0]
        if not isinstance(subject, t.Var) or subject not in self.keyspaces:
            raise QueryError(Code.SYNTAX, "SEARCH() takes first the alias of one keyspace, or a field of it.")
        if subject in t.variables(request):
            raise QueryError(
                Code.SYNTAX, "The query of SEARCH() cannot depend on the document that it tests."
            )
        search = t.TextSearch(self.keyspaces[subject].collection_id, ".".join(path) or None, request, "keys")
        self._named.append((_name_in(options), subject, search))
        return t.operation("IN", t.Field(t.Meta(subject), "id"), search)

    def about_hit(self, function: str, arguments: tuple[t.Expr, ...], visible: frozenset[t.Var]) -> t.Expr:
        """The argument is `name` or `alias.name`, where the name is the `out` of a SEARCH()."""
        argument = next(iter(arguments), None)
        name = argument and t.implied_name(argument)
        alias = t.implied_name(argument.base) if isinstance(argument, t.Field) else None
        fitting = {
            (variable, search)
            for out, variable, search in self._named
            if variable in visible and name in (None, out) and alias in (None, variable.name)
        }
        if len(fitting) != 1 or (arguments and name is None):
            problem = (
                f"{function.upper()}() must refer to one SEARCH() in WHERE. Of several, name each with `out`."
            )
            raise QueryError(Code.SYNTAX, problem)
        [(variable, search)] = fitting
        hits = t.TextSearch(search.collection_id, search.field, search.request, "hits")
        hit = t.operation(".[]", hits, t.Field(t.Meta(variable), "id"))
        return t.Field(hit, "score") if function == "search_score" else hit


def _name_in(options: t.Expr | None) -> str:
    """`index` is passed over, since a collection has one text index."""
    given: dict[Json, Json] = {}
    if isinstance(options, t.ObjectOf) and all(isinstance(part, t.Literal) for part in t.children(options)):
        given = {name.value: value.value for name, value in options.members}  # type: ignore[attr-defined]
    elif isinstance(options, t.Literal) and isinstance(options.value, dict):
        given = options.value
    elif options is not None:
        raise unsupported("In SEARCH(), options that are not an object of constants")
    if unknown := given.keys() - {"out", "index"}:
        raise unsupported(f"In SEARCH(), the option {min(map(str, unknown))}")
    return str(given.get("out", _USUAL_NAME))


def evaluate(searcher: Searcher | None, run: Run, search: t.TextSearch, request: Json) -> Json:
    """A search is made again only when its query differs from the last time."""
    if searcher is None:
        raise unsupported("Here, SEARCH()")
    if type(request) not in (str, dict):
        raise QueryError(Code.EVALUATION, "The query of SEARCH() must be a string or an object.")
    place = (search.collection_id, search.field, search.request)
    text, holding, parts = run.memo.get(place) or (None, Holding(run), dict[str, Json]())
    if text != (asked := dumps(request)):
        holding.release()
        hits: dict[str, Json] = {}
        for batch in batched(searcher(run, search.collection_id, search.field, request), Frame(run, {})):
            metas = [
                {"id": key, "score": score} | ({"fields": found} if found else {})
                for key, score, found in batch
            ]
            holding.add(metas, TABLE_ENTRY_BYTES)
            hits.update((meta["id"], meta) for meta in metas)  # type: ignore[misc]
        parts = {"keys": list(hits), "hits": hits}
        run.memo[place] = asked, holding, parts
    return parts[search.part]

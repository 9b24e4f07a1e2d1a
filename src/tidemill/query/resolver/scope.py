"""What names mean at one place in a statement."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from tidemill.auth.access import Action
from tidemill.query.errors import Code, QueryError
from tidemill.query.resolver.grouping import aggregates_in
from tidemill.query.syntax.tree import Expr, Identifier, Keyspace, Parameter, Stored, Var, Window
from tidemill.values.json import Json

MAX_VARIABLES = 1000
"""How many may be in reach at one place. Each new one copies the scope."""
LOOP_SERIAL = -2
OUT_OF_REACH = Expr()
"""The meaning of a name whose value does not exist yet where it is used."""


class Names(Protocol):
    """The names that come from outside a statement."""

    def keyspace(self, keyspace: Keyspace, actions: tuple[Action, ...] = ...) -> Stored:
        """Raises `QueryError` if there is none, or the caller may not do these to it, by default "select"."""

    def matching(self, pattern: Keyspace) -> list[Keyspace]:
        """The keyspaces that a name with `*` in it stands for, among those that the caller may read."""

    def called(self, path: tuple[str, ...]) -> tuple[tuple[str, ...], bool] | None:
        """If the user function exists: its full name, and whether equal calls may give unequal answers."""

    def parameter(self, name: str) -> Json:
        """Asked only where a parameter shapes the plan: as a keyspace."""

    def sort_word(self, parameter: Parameter | Identifier, default: str) -> str:
        """The direction of a sort, or the place of its nulls, in lower case."""


@dataclass(frozen=True, slots=True)
class Scope:
    meanings: dict[str, Expr] = field(default_factory=dict)
    variables: frozenset[Var] = frozenset()
    """Every variable in reach, even those whose names are hidden."""
    default: Var | None = None
    """The variable whose fields may be named alone."""
    row: tuple[Var, ...] = ()
    """The variables of the FROM terms."""
    loop_depth: int = 0
    windows: dict[str, Window] = field(default_factory=dict)
    aggregate_scope: "Scope | None" = None
    """The scope of an aggregate's arguments, where aggregates are allowed."""
    window_scope: "Scope | None" = None
    """The same for window functions."""

    def with_variable(self, name: str, variable: Var) -> Self:
        if len(self.variables) >= MAX_VARIABLES:
            raise QueryError(Code.SYNTAX, f"At most {MAX_VARIABLES:,} variables may be in reach at one time.")
        return replace(self, meanings=self.meanings | {name: variable}, variables=self.variables | {variable})

    def with_loop_variable(self, name: str) -> "Scope":
        """Loop variables are named by depth, so that two loops that differ only in those names are equal."""
        aggregates, windows = (
            each and each.with_aliases({name: OUT_OF_REACH})
            for each in (self.aggregate_scope, self.window_scope)
        )
        scope = self.with_variable(name, Var(f"v{self.loop_depth}", LOOP_SERIAL))
        return replace(
            scope, loop_depth=self.loop_depth + 1, aggregate_scope=aggregates, window_scope=windows
        )

    def with_term(self, variable: Var) -> Self:
        default = None if self.row else variable
        return replace(
            self.with_variable(variable.name, variable), row=(*self.row, variable), default=default
        )

    def with_aliases(self, aliases: dict[str, Expr]) -> Self:
        return replace(self, meanings=self.meanings | aliases)

    def with_default(self, default: Var | None) -> Self:
        return replace(self, default=default)

    def nested(self) -> "Scope":
        """The scope in which a subquery starts."""
        aliases = ((name, meaning) for name, meaning in self.meanings.items() if not isinstance(meaning, Var))
        hidden = {name: OUT_OF_REACH for name, meaning in aliases if aggregates_in(meaning)}
        return Scope(self.meanings | hidden, self.variables, loop_depth=self.loop_depth)

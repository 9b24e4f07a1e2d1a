"""Plans the reading of one FROM term."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tidemill.documents.catalog import Keyspace
from tidemill.query.compiler.layout import Layout, Version, document_layout, keyspace_of
from tidemill.query.index_keys import IndexKeys, index_keys
from tidemill.query.operators.access import Access, Scan
from tidemill.query.operators.base import Rows
from tidemill.query.operators.covering import Covering
from tidemill.query.operators.index_scan import IndexScan
from tidemill.query.operators.read import Concatenation, Read, Remembered
from tidemill.query.operators.recording import ScanFilter
from tidemill.query.operators.rows import Alias, Elements
from tidemill.query.planner.access import AccessPlanner
from tidemill.query.planner.searches import covering
from tidemill.query.syntax import tree as t

if TYPE_CHECKING:
    from tidemill.query.planner.queries import QueryPlanner


@dataclass
class Term:
    queries: "QueryPlanner"
    source: t.Source
    users: tuple[object, ...]
    """Every clause that may use its variable."""
    is_changed: bool

    @property
    def is_stored(self) -> bool:
        return isinstance(self.source.expression, t.Stored) and not self.source.expression.lens.name

    @cached_property
    def layout(self) -> Layout:
        variable = self.source.variable
        columns = document_layout(variable, *self.users)
        return (*columns, Version(variable)) if self.is_changed else columns

    def paths(self, conditions: list[t.Expr]) -> AccessPlanner:
        keyspace, queries = self.source.expression, self.queries
        assert isinstance(keyspace, t.Stored)
        indexes = queries.indexes_of(keyspace)
        return AccessPlanner(
            queries.compiler, self.source, keyspace, indexes, conditions, self.is_changed, self._covering_by
        )

    def is_scanned(self, conditions: list[t.Expr]) -> bool:
        return self.is_stored and isinstance(self.paths(conditions).best(), Scan)

    def rows(self, conditions: list[t.Expr]) -> Rows:
        expression = self.source.expression
        if isinstance(expression, t.Stored):
            return self.read(self.paths(conditions).best(), conditions)
        if isinstance(expression, t.Keyspaces):
            return self._concatenation(expression, conditions)
        if isinstance(expression, t.Subquery):
            values = self.queries.select(expression.select)
        else:
            values = Elements(self.queries.compiler.scalar(expression))
        return self.queries.filtered(Alias((self.source.variable,), values), conditions)

    def _concatenation(self, keyspaces: t.Keyspaces, conditions: list[t.Expr]) -> Rows:
        """Each member is planned by itself, with its own indexes."""
        variable, label = self.source.variable, keyspace_of(self.source.variable)
        users = t.substitute(self.users, {label: t.Literal("")})
        layout, reads, names = document_layout(variable, *users), [], []
        for member in keyspaces.members:
            assert isinstance(member, t.Stored)
            names.append(f"default:{Keyspace(member.bucket, member.scope, member.collection)}")
            term = Term(self.queries, replace(self.source, expression=member), users, is_changed=False)
            own = [t.substitute(each, {label: t.Literal(names[-1])}) for each in conditions]
            reads.append(term.read(term.paths(own).best(), own))
        return Concatenation(
            layout if users == self.users else (*layout, label), variable, conditions, reads, names
        )

    def read(self, access: Access, conditions: list[t.Expr]) -> Read:
        variable, compiler = self.source.variable, self.queries.compiler
        kernel = screen = scan_filter = None
        if condition := t.conjunction(conditions):
            scan_filter = ScanFilter(compiler, variable, conditions)
            needed = document_layout(variable, condition)
            is_costly = isinstance(access, Scan) and (variable in self.layout or self.is_changed)
            if is_costly and variable not in needed:
                kernel, screen = compiler.positions_where(needed, condition), needed
            else:
                kernel = compiler.rows_where(self.layout, condition)
        return Read(self.layout, variable, access, kernel, screen, scan_filter, self._covering(access))

    def _covering(self, access: Access) -> Covering | None:
        if not isinstance(access, IndexScan) or len(access.searches) > 1:
            return None
        keys = index_keys(access.searches[0].index.definition)
        return self._covering_by(keys) if keys else None

    def _covering_by(self, keys: IndexKeys) -> Covering | None:
        return covering(keys, self.source.variable, self.layout, t.children(self.users))

    def remembered(self, scan: Read, conditions: list[t.Expr]) -> Rows:
        """A subquery that would scan again for each outer row hashes the keyspace instead."""
        outer = t.variables(*conditions) - {self.source.variable}
        if not (equal := equalities(conditions, self.source.variable, outer)):
            return scan
        own, others = zip(*equal.values(), strict=True)
        compiler = self.queries.compiler
        whole = self.read(scan.access, [each for each in conditions if not t.variables(each) & outer])
        own_keys, outer_keys = compiler.keys(self.layout, own), compiler.keys((), others, probing=True)
        recheck = compiler.rows_where(self.layout, t.operation("AND", *conditions))
        return Remembered(self.layout, scan, whole, own_keys, outer_keys, recheck)


def equalities(
    conditions: list[t.Expr], variable: t.Var, others: set[t.Var]
) -> dict[t.Expr, tuple[t.Expr, t.Expr]]:
    """Each `=` that has this variable on one side only and the others on the other, with those two sides."""
    found: dict[t.Expr, tuple[t.Expr, t.Expr]] = {}
    for condition in conditions:
        if isinstance(condition, t.Operation) and condition.operator == "=":
            for near, far in (condition.operands, condition.operands[::-1]):
                near_uses, far_uses = t.variables(near), t.variables(far)
                if variable in near_uses - far_uses and far_uses & others and not near_uses & others:
                    found[condition] = near, far
    return found

"""Plans the statements that change documents: a query finds the rows, and actions turn them into writes."""

from tidemill.query.compiler.layout import Layout, Version, document_layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.operators.base import Results, Rows
from tidemill.query.operators.edit import Assign, Kind
from tidemill.query.operators.rows import Alias, Limit
from tidemill.query.operators.write import Action, Delete, Insert, Send, Update, Values
from tidemill.query.planner.queries import QueryPlanner
from tidemill.query.planner.sources import SourcePlanner
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.printer import show
from tidemill.values.collation import MISSING

_NO_PROJECTION = t.Projection(())
_COPY, _WRITTEN, _ACTION, _UNUSED = (t.Var(name, -4) for name in ("copy", "written", "action", "unused"))
_XATTRS = t.Var("xattrs", -4)
_DOCUMENT_PARTS = tuple(t.Var(name, -4) for name in ("key", "value", "options"))
_NOTHING = t.Literal(MISSING)


class Planner(QueryPlanner):
    def write(self, statement: s.Write) -> Results:
        if isinstance(statement, s.Insert):
            rows, actions = self._insert(statement)
        elif isinstance(statement, s.Change):
            rows, actions = self._change(statement)
        else:
            assert isinstance(statement, s.Merge)
            rows, actions = self._merge(statement)
        target = statement.target.expression
        assert isinstance(target, t.Stored)
        returning = t.substitute(statement.returning, {statement.target.variable: _WRITTEN})
        written = document_layout(_WRITTEN, returning)
        projector = self.projector(rows.layout + written, returning) if returning else None
        return Send(
            target,
            actions,
            isinstance(statement, s.Merge),
            written,
            projector,
            self.handed_over(rows, rows.layout),
        )

    def _insert(self, insert: s.Insert) -> tuple[Rows, list[Action]]:
        rows: Rows
        if insert.select:
            rows = Alias((t.RESULT,), self.select(insert.select))
            document = _parts(insert.documents[0], t.RESULT)
        else:
            listed = (_parts(each, _NOTHING) for each in insert.documents)
            rows = Values(_DOCUMENT_PARTS, [tuple(map(self.compiler.scalar, parts)) for parts in listed])
            document = _DOCUMENT_PARTS
        return rows, [self._add(rows.layout, document, insert.upsert)]

    def _change(self, change: s.Change) -> tuple[Rows, list[Action]]:
        target, wanted = change.target.variable, self.slice(change.offset, change.limit)
        block = t.Block(_NO_PROJECTION, change.target, (), change.let, change.where)
        users = (change.assignments, target if change.assignments else None)
        rows = SourcePlanner(self, block, users, target).plan(wanted=wanted)
        rows = Limit(rows.layout, wanted, rows) if wanted else rows
        return rows, [self._alter(rows.layout, target, change.assignments)]

    def _merge(self, merge: s.Merge) -> tuple[Rows, list[Action]]:
        """A left join of source and target. Each row takes the first action whose condition holds."""
        target = merge.target.variable
        join = t.Join("JOIN", merge.target, any(action.document for action in merge.actions), merge.on)
        block = t.Block(_NO_PROJECTION, merge.source, (join,), merge.let)
        users = (merge.actions, merge.returning, merge.source.variable, target)
        rows = SourcePlanner(self, block, users, target).plan()
        unmatched = t.operation("IS MISSING", Version(target))
        branches = []
        for number, action in enumerate(merge.actions):
            applies = unmatched if action.document else t.operation("NOT", unmatched)
            branches.append((t.operation("AND", applies, *t.conjuncts(action.where)), t.Literal(number)))
        rows = self.extended(rows, _ACTION, t.Case(tuple(branches), t.Literal(None)))
        rows = self.filtered(rows, [t.operation("IS VALUED", _ACTION)])
        if wanted := self.slice(None, merge.limit):
            rows = Limit(rows.layout, wanted, rows)
        return rows, [
            self._add(rows.layout, _parts(action.document, merge.source.variable))
            if action.document
            else self._alter(rows.layout, target, action.assignments)
            for action in merge.actions
        ]

    def _add(self, layout: Layout, document: tuple[t.Expr, ...], upsert: bool = False) -> Action:
        return Insert(self.compiler.values(layout, t.ArrayOf(document)), upsert)

    def _alter(self, layout: Layout, target: t.Var, assignments: tuple[s.Assignment, ...]) -> Action:
        version = self.compiler.values(layout, Version(target))
        if not assignments:
            return Delete(version)
        assigns = [self._assign((*layout, _COPY, _XATTRS), target, each) for each in assignments]
        keeps_body = all(_root(each.path) == t.Meta(target) for each in assignments)
        return Update(version, self.compiler.values(layout, target), assigns, keeps_body)

    def _assign(self, layout: Layout, target: t.Var, assignment: s.Assignment) -> Assign:
        """Each loop variable gets a twin, which walks the copy in step with it."""
        loops = [loop for dimension in assignment.loops for loop in dimension]
        twins = {loop.variable: t.Var(loop.variable.name, _COPY.serial) for loop in loops}
        in_copy: dict[t.Expr, t.Expr] = {
            _xattrs(target): _XATTRS,
            t.Meta(target): t.Meta(target),
            target: _COPY,
        }
        in_copy.update(twins.items())
        kind, owner, step = _assigned(assignment, target)
        targets: t.Expr = t.ArrayOf((t.substitute(owner, in_copy), step, assignment.value or _NOTHING))
        condition = assignment.condition
        for dimension in reversed(assignment.loops):
            doubled = (
                t.Loop(
                    twins[loop.variable],
                    t.substitute(loop.collection, in_copy),
                    loop.position and _UNUSED,
                    loop.within,
                )
                for loop in dimension
            )
            targets, condition = t.Comprehension("ARRAY", targets, (*dimension, *doubled), condition), None
        kernel = self.compiler.values(layout, targets)
        return Assign(kind, kernel, depth=len(assignment.loops), removes=assignment.value is None)


def _assigned(assignment: s.Assignment, target: t.Var) -> tuple[Kind, t.Expr, t.Expr]:
    """What kind of target a path names, what owns it, and its name or position there."""
    match assignment.path:
        case t.Var() as variable if variable == target and assignment.value:
            return "document", _NOTHING, _NOTHING
        case t.Field(t.Meta(variable), "expiration") if variable == target:
            return "expiration", _NOTHING, _NOTHING
        case path if not _starts_in(path, target, assignment):
            pass
        case t.Field(owner, name):
            return "member", owner, t.Literal(name)
        case t.Operation("[]" | ".[]" | ".[]i" as operator, (owner, step)):
            return "member in any case" if operator == ".[]i" else "member", owner, step
    raise QueryError(
        Code.SEMANTICS,
        f"Cannot change {show(assignment.path)}: SET and UNSET take a field or element of the document, or "
        "of META().xattrs, or META().expiration. To replace elements in a loop, write "
        "array[i] ... FOR i:v IN array END.",
    )


def _xattrs(target: t.Var) -> t.Expr:
    return t.Field(t.Meta(target), "xattrs")


def _root(path: t.Expr) -> t.Expr:
    while isinstance(path, t.Field | t.Operation):
        path = path.base if isinstance(path, t.Field) else path.operands[0]
    return path


def _starts_in(path: t.Expr, target: t.Var, assignment: s.Assignment) -> bool:
    while isinstance(path, t.Field | t.Operation):
        path = path.base if isinstance(path, t.Field) else path.operands[0]
        if path == _xattrs(target):
            return True
    return path == target or any(
        path == loop.variable for dimension in assignment.loops for loop in dimension
    )


def _parts(document: s.NewDocument, row: t.Expr) -> tuple[t.Expr, ...]:
    return document.key, document.value or row, document.options or _NOTHING

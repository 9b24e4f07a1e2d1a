"""Resolves the names in INSERT, UPSERT, UPDATE, DELETE and MERGE."""

from msgspec.structs import replace

from tidemill.auth.access import Action
from tidemill.query.errors import unsupported
from tidemill.query.resolver.expressions import META_OF_LOOP, invalid
from tidemill.query.resolver.queries import QueryResolver, result_scope
from tidemill.query.resolver.scope import Scope
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t


def _rights_on_target(statement: s.Write) -> tuple[Action, ...]:
    rights: list[Action]
    if isinstance(statement, s.Insert):
        rights = ["insert", "update"] if statement.upsert else ["insert"]
    elif isinstance(statement, s.Change):
        rights = ["update" if statement.assignments else "delete"]
    else:
        assert isinstance(statement, s.Merge)
        rights = [
            "insert" if action.document else "update" if action.assignments else "delete"
            for action in statement.actions
        ]
    return (*rights, "select") if statement.returning or not rights else tuple(rights)


class Resolver(QueryResolver):
    _writing: s.Write | None = None

    def stored(self, source: t.Source, keyspace: t.Keyspace) -> t.Stored:
        if self._writing and source is self._writing.target:
            return self.names.keyspace(keyspace, _rights_on_target(self._writing))
        return super().stored(source, keyspace)

    def write(self, statement: s.Write) -> s.Write:
        if isinstance(parameter := statement.target.expression, t.Parameter):
            statement = replace(
                statement, target=replace(statement.target, expression=self.keyspace_in(parameter))
            )
        self._writing = statement
        resolved: s.Write
        if isinstance(statement, s.Insert):
            resolved = self._insert(statement)
        elif isinstance(statement, s.Change):
            resolved = self._change(statement)
        else:
            assert isinstance(statement, s.Merge)
            resolved = self._merge(statement)
        if not isinstance(resolved.target.expression, t.Stored):
            raise invalid("System keyspaces, and names with * in them, are read-only.")
        return resolved

    def _target(self, target: t.Source) -> tuple[t.Source, Scope]:
        resolved, _, scope = self.from_clause(target, (), Scope())
        assert resolved
        return resolved, scope

    def _returning(self, statement: s.Write, scope: Scope) -> t.Projection | None:
        return statement.returning and self.projection(statement.returning, scope)

    def _insert(self, insert: s.Insert) -> s.Insert:
        target, scope = self._target(insert.target)
        select = insert.select and self.select(insert.select, Scope())
        documents = self.parts(
            insert.documents, result_scope(insert.select, Scope()) if insert.select else Scope()
        )
        return s.Insert(target, self._returning(insert, scope), insert.upsert, documents, select)

    def _change(self, change: s.Change) -> s.Change:
        target, scope = self._target(change.target)
        let, scope = self.bindings(change.let, scope, scope.row)
        return s.Change(
            target,
            self._returning(change, scope),
            self._assignments(change.assignments, scope),
            let,
            self.optional(change.where, scope),
            self.optional(change.limit, Scope()),
            self.optional(change.offset, Scope()),
        )

    def _merge(self, merge: s.Merge) -> s.Merge:
        source, (join,), scope = self.from_clause(
            merge.source, (t.Join("JOIN", merge.target, on=merge.on),), Scope()
        )
        assert source
        target = join.source
        let, scope = self.bindings(merge.let, scope, scope.row)
        unmatched, matched = scope.with_default(source.variable), scope.with_default(target.variable)
        actions = tuple(
            self.parts(action, unmatched)
            if action.document
            else s.MergeAction(
                self.optional(action.where, matched), self._assignments(action.assignments, matched)
            )
            for action in merge.actions
        )
        returning = self._returning(merge, matched)
        return s.Merge(target, returning, source, join.on, let, actions, self.optional(merge.limit, Scope()))

    def _assignments(self, assignments: tuple[s.Assignment, ...], scope: Scope) -> tuple[s.Assignment, ...]:
        return tuple(self._assignment(assignment, scope) for assignment in assignments)

    def _assignment(self, assignment: s.Assignment, scope: Scope) -> s.Assignment:
        dimensions = []
        for written in assignment.loops:
            loops, scope = self.loops(written, scope)
            dimensions.append(loops)
        resolved = replace(self.parts(replace(assignment, loops=()), scope), loops=tuple(dimensions))
        if any(t.Meta(loop.variable) in t.walk(resolved) for loops in dimensions for loop in loops):
            raise unsupported(META_OF_LOOP)
        return resolved

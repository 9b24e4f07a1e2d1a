"""From a statement to a definition, and from a definition to a build and its form.

The SQL++ planner and the forms load with this module, which a server with no views never imports.
"""

import secrets
from dataclasses import dataclass

from tidemill.documents.catalog import Catalog, Keyspace
from tidemill.materialized.dependencies import Dependencies
from tidemill.materialized.pipeline import PipelineForm
from tidemill.materialized.records import Basis, Build, Definition, State
from tidemill.materialized.runner import Form
from tidemill.materialized.select.form import SelectForm, indexes_for
from tidemill.materialized.select.join_order import choose_base
from tidemill.materialized.select.planning import Plan, plan
from tidemill.materialized.select.resolving import Names, resolve
from tidemill.query.engine import Engine
from tidemill.query.environment import StatementNames, UserFunction
from tidemill.query.index_keys import FUNCTIONS_REVISION
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.search.service import Ingest
from tidemill.store import Transaction


@dataclass
class Builder:
    catalog: Catalog
    engine: Engine
    ingest: Ingest
    dependencies: Dependencies

    def define(self, create: s.CreateView, names: StatementNames) -> Definition:
        """Blocks. Raises if the view could not be kept, or the caller may not read its sources."""
        sources: list[Keyspace] = []
        functions: dict[UserFunction, None] = {}

        def find(keyspace: t.Keyspace) -> t.Stored:
            stored = names.keyspace(keyspace)
            sources.append(Keyspace(stored.bucket, stored.scope, stored.collection))
            return stored

        def find_function(path: tuple[str, ...]) -> UserFunction | None:
            if function := names.function(("", *path)):
                functions[function] = None
            return function

        if create.source:
            find(create.source)
            self.dependencies.pin(create.pipeline)
            return Definition(create.text, names.context, sources, pipeline=create.pipeline)
        block = resolve(create.select, Names(names.context, find, find_function))
        with self.ingest.store.snapshot() as reader:
            base = choose_base(block, lambda stored: sum(reader.heads(stored.collection_id)))
        plan(block, base)
        sources = list(dict.fromkeys(sources))
        return Definition(create.text, names.context, sources, create.select, base, functions=list(functions))

    def basis(self, keyspace: Keyspace, definition: Definition) -> Basis:
        target, *sources = (self.catalog.collection(each).id for each in (keyspace, *definition.sources))
        if definition.pipeline:
            return Basis(target, sources, 0, self.dependencies.pin(definition.pipeline))
        return Basis(target, sources, FUNCTIONS_REVISION, None)

    def can_go_on(self, keyspace: Keyspace, build: Build) -> bool:
        """Whether its entries still mean what they did. It keeps its own copy of a pipeline."""
        found = map(self.catalog.collections.get, (keyspace, *build.definition.sources))
        return (
            [collection and collection.id for collection in found]
            == [build.basis.target, *build.basis.sources]
            and (build.basis.pinned is not None or build.basis.revision == FUNCTIONS_REVISION)
            and not build.is_void
        )

    def begin(
        self, transaction: Transaction, definition: Definition, basis: Basis, *, is_beside: bool
    ) -> Build:
        build = Build(secrets.token_hex(8), definition, basis)
        if definition.select:
            build.indexes = indexes_for(build.id, self._plan(definition))
        self.form(build).begin(transaction)
        build.save(transaction, State(is_beside))
        return build

    def form(self, build: Build) -> Form:
        if build.definition.pipeline:
            return PipelineForm(self.ingest, build)
        return SelectForm(self.ingest.store, self.engine, build, self._plan(build.definition))

    def _plan(self, definition: Definition) -> Plan:
        def find(keyspace: t.Keyspace) -> t.Stored:
            name = Keyspace(*keyspace.path)
            return t.Stored(self.catalog.collection(name).id, *name)

        functions = {function.path: function for function in definition.functions}
        names = Names(definition.context, find, functions.get)
        return plan(resolve(definition.select, names), definition.base)

"""What each view needs, and refusing the changes that would take it away or close a cycle."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from tidemill.documents.catalog import Bucket, Keyspace
from tidemill.documents.errors import Invalid
from tidemill.materialized.records import Definition, View
from tidemill.painless.errors import IllegalArgumentError
from tidemill.query.environment import Environment, UserFunction, function_key
from tidemill.search.enrich.policy import Record
from tidemill.search.ingest.definitions import StoredPipeline
from tidemill.search.ingest.protocol import Pinned
from tidemill.search.service import Ingest
from tidemill.search.writes.choice import pipelines_reached
from tidemill.store import Registry, Transaction
from tidemill.values.json import Json


class Dependencies:
    def __init__(self, views: Registry[View], ingest: Ingest, environment: Environment) -> None:
        self._views, self._ingest, self._catalog = views, ingest, ingest.database.catalog
        self._pipelines, self._policies = ingest.definitions.pipelines, ingest.policies.records
        self._environment = environment
        environment.functions.guard(self._guard_functions)
        self._catalog.buckets.guard(self._guard_collections)
        self._pipelines.guard(self._guard_pipelines)
        self._policies.guard(self._guard_policies)

    def pin(self, name: str) -> Pinned:
        """The pipeline as it is now, with all that it may call."""
        if name not in self._pipelines:
            raise Invalid(f"There is no pipeline named {name!r}")
        reached = {each: self._pipelines[each] for each in sorted(pipelines_reached(self._pipelines, name))}
        definitions = {each: stored.definition for each, stored in reached.items()}
        scripts, ids = self._ingest.definitions.scripts, set(_ids_in(definitions))
        policies = {policy for stored in reached.values() for policy in stored.enrich_policies}
        return Pinned(
            name, definitions, {each: scripts[each] for each in scripts if each in ids}, sorted(policies)
        )

    def sources(
        self,
        definition: Definition,
        pipelines: Mapping[str, StoredPipeline] | None = None,
        policies: Mapping[str, Record] | None = None,
        *,
        by_wildcard_too: bool = True,
    ) -> list[Keyspace]:
        """The keyspaces whose changes reach the view, those of live policies included."""
        pipelines, policies = pipelines or self._pipelines, policies or self._policies
        found = list(definition.sources)
        for name in sorted(pipelines_reached(pipelines, definition.pipeline)):
            for record in filter(None, map(policies.get, pipelines[name].enrich_policies)):
                if record.policy.live:
                    names = [each for each in record.policy.indices if by_wildcard_too or "*" not in each]
                    indices = self._ingest.directory.expand(names, ignore_missing=True)
                    found += [index.collection.keyspace for index in indices]
        return list(dict.fromkeys(found))

    def cycle(
        self,
        views: Iterable[View],
        transaction: Transaction,
        pipelines: Mapping[str, StoredPipeline] | None = None,
        policies: Mapping[str, Record] | None = None,
    ) -> str | None:
        graph = {
            view.keyspace: [
                each for build in view.builds for each in self.sources(build.definition, pipelines, policies)
            ]
            for view in views
            if view.uid in self._catalog.by_uid
        }
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            return f"Materialized views cannot depend on themselves: {' -> '.join(map(str, error.args[1]))}"
        functions = self._ingest.database.functions
        return functions.cycle_closed_by(graph, transaction) if functions else None

    def check_functions(self, definition: Definition, transaction: Transaction) -> None:
        """They were read before this transaction."""
        stored = self._environment.functions.stored(transaction)
        for function in definition.functions:
            if stored.get(function_key(function.path)) != function:
                raise Invalid(f"The function {function.path[-1]} has just been changed. Try again")

    def _standing(self, transaction: Transaction) -> list[View]:
        return [view for view in self._views.stored(transaction).values() if view.uid in self._catalog.by_uid]

    def _guard_collections(self, buckets: Mapping[str, Bucket], transaction: Transaction) -> None:
        def remains(keyspace: Keyspace) -> bool:
            scope = (
                buckets[keyspace.bucket].scopes.get(keyspace.scope) if keyspace.bucket in buckets else None
            )
            return scope is not None and keyspace.collection in scope.collections

        for view in self._standing(transaction):
            needed = [
                each for it in view.builds for each in self.sources(it.definition, by_wildcard_too=False)
            ]
            for source in needed:
                if remains(view.keyspace) and not remains(source):
                    raise Invalid(
                        f"The materialized view {view.keyspace} needs {source}. Drop the view first"
                    )

    def _guard_pipelines(self, pipelines: Mapping[str, StoredPipeline], transaction: Transaction) -> None:
        views = self._standing(transaction)
        for view in views:
            main = view.latest.definition.pipeline
            for name in pipelines_reached(self._pipelines, main, by_template=False) - pipelines.keys():
                raise IllegalArgumentError(
                    f"pipeline [{name}] cannot be deleted: the materialized view [{view.keyspace}] needs it"
                )
        if cycle := self.cycle(views, transaction, pipelines=pipelines):
            raise IllegalArgumentError(cycle)

    def _guard_functions(self, functions: Mapping[str, UserFunction], transaction: Transaction) -> None:
        """A view has its own copy of them, and would no longer equal its query."""
        for view in self._standing(transaction):
            definition = view.latest.definition
            for used in definition.functions:
                # One in the view's scope would hide a global one of the same name.
                hiding = function_key((*(definition.context or ()), *used.path))
                is_hidden = hiding in functions and hiding not in self._environment.functions
                is_changed = functions.get(function_key(used.path)) != used
                if (is_hidden or is_changed) and self._environment.function(used.path) == used:
                    raise Invalid(
                        f"The materialized view {view.keyspace} uses the function {'.'.join(used.path)}. "
                        "Give the new one another name and replace the view, or drop the view first"
                    )

    def _guard_policies(self, policies: Mapping[str, Record], transaction: Transaction) -> None:
        if cycle := self.cycle(self._standing(transaction), transaction, policies=policies):
            raise IllegalArgumentError(cycle)


def _ids_in(part: Json) -> Iterator[str]:
    """Among these are the names of the stored scripts that a definition uses."""
    if isinstance(part, dict) and isinstance(part.get("id"), str):
        yield part["id"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _ids_in(inner)

"""The `system` namespace: definitions as rows. A caller sees only the keyspaces that they have a role on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tidemill.documents.catalog import DEFAULT, Bucket, Collection
from tidemill.query.environment import Environment
from tidemill.query.errors import Code, QueryError
from tidemill.query.request import Request
from tidemill.store import Reader
from tidemill.values.json import Json

_DATASTORE = "tidemill"
_NAMESPACE = {"datastore_id": _DATASTORE, "namespace": "default", "namespace_id": "default"}


@dataclass
class _Catalog:
    environment: Environment
    request: Request
    reader: Reader

    def _buckets(self) -> list[Bucket]:
        buckets = list(self.environment.database.catalog.buckets.values())
        in_use = {each.keyspace.bucket for each in self._collections()}
        return [each for each in buckets if each.name in in_use or self.request.may("list", each.name)]

    def _collections(self) -> list[Collection]:
        collections = self.environment.database.catalog.collections.values()
        return [each for each in collections if self.request.may("list", *each.keyspace)]

    def buckets(self) -> Iterator[Json]:
        for bucket in self._buckets():
            yield _NAMESPACE | {"name": bucket.name, "path": f"default:{bucket.name}"}

    def scopes(self) -> Iterator[Json]:
        return (row for row in self.all_scopes() if row["name"] != DEFAULT)

    def all_scopes(self) -> Iterator[Json]:
        in_use = {each.keyspace[:2] for each in self._collections()}
        for bucket in self._buckets():
            for name in bucket.scopes:
                if (bucket.name, name) in in_use or self.request.may("list", bucket.name, name):
                    path = f"default:{bucket.name}.{name}"
                    yield _NAMESPACE | {"bucket": bucket.name, "name": name, "path": path}

    def keyspaces(self, counted: bool = False) -> Iterator[Json]:
        now = self.environment.database.clock.now()
        for collection in self._collections():
            bucket, scope, name = collection.keyspace
            row: dict[str, Json] = {"id": bucket, "name": bucket, "path": f"default:{bucket}"}
            if name != DEFAULT:
                path = f"default:{bucket}.{scope}.{name}"
                row = {"bucket": bucket, "scope": scope, "id": name, "name": name, "path": path}
            yield _NAMESPACE | row | ({"count": self.reader.count(collection.id, now)} if counted else {})

    def indexes(self) -> Iterator[Json]:
        for collection in self._collections():
            bucket, scope, name = collection.keyspace
            where = (
                {"keyspace_id": bucket}
                if name == DEFAULT
                else {"bucket_id": bucket, "scope_id": scope, "keyspace_id": name}
            )
            for index in self.environment.indexes.of(collection.uid):
                keys = index.definition["keys"]
                progress = index.progress(self.reader)
                yield {
                    "datastore_id": _DATASTORE,
                    "namespace_id": "default",
                    **where,
                    "id": index.record.id,
                    "name": index.name,
                    "index_key": keys,
                    **({} if keys else {"is_primary": True}),
                    **{
                        part: text
                        for part in ("condition", "partition")
                        if (text := index.definition.get(part))
                    },
                    "state": "deferred" if index.deferred else "online" if progress == 1 else "building",
                    "progress": int(100 * progress),
                    "using": "gsi",
                }

    def functions(self) -> Iterator[Json]:
        for function in list(self.environment.functions.values()):
            context = function.context
            if self.environment.function(function.path) and (
                not context or self.request.may("list", *context)
            ):
                home = (
                    {"type": "scope", "bucket": context[0], "scope": context[1]}
                    if context
                    else {"type": "global"}
                )
                parameters = {} if function.parameters is None else {"parameters": list(function.parameters)}
                yield {
                    "identity": {"name": function.path[-1], "namespace": "default", **home},
                    "definition": {
                        "#language": "inline",
                        "expression": function.body,
                        "text": function.body,
                        **parameters,
                    },
                }

    def materialized_views(self) -> Iterator[Json]:
        views = self.environment.views
        return iter(views.rows(self.request.may, self.reader) if views else ())

    def prepareds(self) -> Iterator[Json]:
        for prepared in self.environment.prepared.of(self.request.owner):
            yield {"name": prepared.name, "namespace": "default", "statement": prepared.text}


_KEYSPACES: dict[str, Callable[[_Catalog], Iterator[Json]]] = {
    "all_indexes": _Catalog.indexes,
    "all_keyspaces": _Catalog.keyspaces,
    "all_scopes": _Catalog.all_scopes,
    "buckets": _Catalog.buckets,
    "datastores": lambda _: iter([{"id": _DATASTORE, "url": _DATASTORE}]),
    "dual": lambda _: iter([None]),
    "functions": _Catalog.functions,
    "indexes": _Catalog.indexes,
    "keyspaces": _Catalog.keyspaces,
    "keyspaces_info": partial(_Catalog.keyspaces, counted=True),
    "materialized_views": _Catalog.materialized_views,
    "namespaces": lambda _: iter([{"datastore_id": _DATASTORE, "id": "default", "name": "default"}]),
    "prepareds": _Catalog.prepareds,
    "scopes": _Catalog.scopes,
}


def rows(name: str, environment: Environment, request: Request, reader: Reader) -> list[Json]:
    if (source := _KEYSPACES.get(name.lower())) is None:
        raise QueryError(
            Code.NO_SUCH_KEYSPACE, f"Keyspace not found: system:{name}. There are {', '.join(_KEYSPACES)}."
        )
    return list(source(_Catalog(environment, request, reader)))

"""Indexes and functions of SQL++. Names are quoted and expressions parsed, so they stay what they are."""

from collections.abc import Iterable

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.projects.kind import Files, Kind, Reference, parsed, split
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import DEFAULT, Keyspace
from tidemill.query.definitions import check_function_name, index_definition, is_built_in
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse_expression, parse_index_key, parse_keyspace
from tidemill.query.syntax.printer import quote
from tidemill.query.syntax.tokens import RESERVED
from tidemill.values.json import Json


class _Index(msgspec.Struct, forbid_unknown_fields=True):
    keys: list[str]  # none for a primary index
    where: str | None = None


class Indexes(Kind):
    section, noun, in_collection = "indexes", "index", True

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        index, (keyspace, own_name) = parsed(entry, _Index), split(name)
        if index.where and not index.keys:
            raise ClientError("A primary index, which has no keys, cannot have `where`")
        create = s.CreateIndex(
            keyspace=t.Keyspace(keyspace[:1] if keyspace.collection == DEFAULT else tuple(keyspace)),
            optional=False,
            name=own_name,
            keys=tuple(map(parse_index_key, index.keys)),
            partition=(),
            where=parse_expression(index.where) if index.where else None,
            options=None,
        )
        definition = index_definition(create)
        return {"keys": definition["keys"], "where": definition["condition"], "deferred": False}

    def stored(self) -> dict[str, Json]:
        found = {}
        for row in self.client.query("SELECT RAW i FROM system:indexes i"):
            path = [row[part] for part in ("bucket_id", "scope_id", "keyspace_id") if part in row]
            found[f"{Keyspace(*path)}/{row['name']}"] = {
                "keys": row["index_key"],
                "where": row.get("condition"),
                "deferred": row["state"] == "deferred",
            }
        return found

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        if wanted == current:
            return
        if current:
            self.remove(name, current)
        if not wanted["keys"]:
            self.client.query(f"CREATE PRIMARY INDEX {_on(name)}")
        else:
            where = f" WHERE {wanted['where']}" if wanted["where"] else ""
            self.client.query(f"CREATE INDEX {_on(name)}({', '.join(wanted['keys'])}){where}")

    def remove(self, name: str, current: Json) -> None:
        self.client.query(f"DROP INDEX {_on(name)}")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return {"keys": definition["keys"]} | ({"where": definition["where"]} if definition["where"] else {})

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        return "it is built again" if wanted else None


def _on(name: str) -> str:
    keyspace, index = split(name)
    return f"{quote(index)} ON {'.'.join(map(quote, keyspace))}"


class _Function(msgspec.Struct, forbid_unknown_fields=True):
    body: Json
    parameters: list[str] | None = None  # without them, it takes any arguments as `args`


class QueryFunctions(Kind):
    section, noun = "query_functions", "SQL++ function"

    def named(self, key: str) -> str:
        return _function_name(parse_keyspace(key).path)

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        function, path = parsed(entry, _Function), parse_keyspace(name).path
        if len(path) not in (1, 3):
            raise ClientError("Name it as NAME or BUCKET.SCOPE.NAME")
        check_function_name(path[-1])
        body = parsed(project.inlined(function.body), str).strip()
        parse_expression(body)
        return {"parameters": function.parameters, "body": body}

    def stored(self) -> dict[str, Json]:
        found = {}
        for row in self.client.query("SELECT RAW f FROM system:functions f"):
            path = [row["identity"][part] for part in ("bucket", "scope", "name") if part in row["identity"]]
            parameters, body = row["definition"].get("parameters"), row["definition"]["text"]
            found[_function_name(path)] = {"parameters": parameters, "body": body.strip()}
        return found

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        """The server keeps no comment before or after the expression."""
        if parse_expression(wanted["body"]) == parse_expression(current["body"]):
            return wanted | {"body": current["body"]}, current
        return wanted, current

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        scope = parse_keyspace(name).path[:-1]
        for node in t.walk(parse_expression(definition["body"]), subqueries=True):
            if isinstance(node, t.UserCall) and len(node.path) > 1:
                yield self.section, _function_name(node.path)
            elif isinstance(node, t.UserCall):
                yield self.section, _function_name((*scope, *node.path))
            elif isinstance(node, t.Call) and not is_built_in(node.name):
                yield self.section, _function_name((*scope, node.name))

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        parameters = "..." if wanted["parameters"] is None else ", ".join(map(quote, wanted["parameters"]))
        self.client.query(f"CREATE OR REPLACE FUNCTION {_quoted(name)}({parameters}) {{ {wanted['body']}\n}}")

    def remove(self, name: str, current: Json) -> None:
        self.client.query(f"DROP FUNCTION {_quoted(name)}")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return {field: value for field, value in definition.items() if value is not None}


def _function_name(path: Iterable[str]) -> str:
    return ".".join(
        part if part.isidentifier() and part.upper() not in RESERVED else quote(part) for part in path
    )


def _quoted(name: str) -> str:
    return ".".join(map(quote, parse_keyspace(name).path))

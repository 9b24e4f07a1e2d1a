"""Indexes and functions of SQL++. Names are quoted and expressions parsed, so they stay what they are."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from tidemill.auth.access import Action
from tidemill.client.errors import ClientError
from tidemill.client.projects.kind import Files, Kind, Reference, parsed, split
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import DEFAULT, Keyspace
from tidemill.query.definitions import check_function_name, index_definition
from tidemill.query.environment import locate
from tidemill.query.errors import Code, QueryError
from tidemill.query.resolver.scope import Scope
from tidemill.query.resolver.writes import Resolver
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


_UNFINISHED = "ABORT('This function is still being applied')"


class _Mentions:
    """The keyspaces and functions in a function's body, found by resolving it as if they all existed."""

    def __init__(self, name: str, definition: Json, known: set[Reference]) -> None:
        path = parse_keyspace(name).path
        self._context, self._known = (path[0], path[1]) if len(path) > 1 else None, known
        self.found: list[Reference] = []
        resolver, scope = Resolver(self), Scope()
        self._parameters = ["args"] if definition["parameters"] is None else definition["parameters"]
        for variable in map(resolver.fresh, self._parameters):
            scope = scope.with_variable(variable.name, variable)
        resolver.resolve(parse_expression(definition["body"]), scope)

    def keyspace(self, keyspace: t.Keyspace, actions: tuple[Action, ...] = ("select",)) -> t.Stored:
        located = locate(keyspace, self._context)
        self.found.append(("collections", str(located)))
        return t.Stored(0, *located, keyspace.lens)

    def matching(self, pattern: t.Keyspace) -> list[t.Keyspace]:
        return []

    def called(self, path: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
        """A name alone is looked for in the caller's scope, and then among global functions."""
        in_scope = (*(self._context or ()), *path)
        is_in_scope = len(path) == 1 and (QueryFunctions.section, function_name(in_scope)) in self._known
        full = in_scope if is_in_scope else tuple(filter(None, path))
        self.found.append((QueryFunctions.section, function_name(full)))
        return full, False

    def parameter(self, name: str) -> Json:
        raise QueryError(Code.INVALID_VALUE, f"${name} cannot name a keyspace in a function.")

    def sort_word(self, parameter: t.Parameter | t.Identifier, default: str) -> str:
        if isinstance(parameter, t.Identifier) and parameter.name not in self._parameters:
            raise QueryError(Code.SYNTAX, f"Expected ASC, DESC or a parameter, but found {parameter.name}.")
        return default


class QueryFunctions(Kind):
    section, noun = "query_functions", "SQL++ function"

    def named(self, key: str) -> str:
        return function_name(parse_keyspace(key).path)

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        path = parse_keyspace(name).path
        if len(path) not in (1, 3):
            raise ClientError("Name it as NAME or BUCKET.SCOPE.NAME")
        check_function_name(path[-1])
        definition = self.written(project, entry)
        _Mentions(name, definition, self.known)
        return definition

    def written(self, project: Project, entry: Json) -> Json:
        """The same, with no check of what its body names."""
        function = parsed(entry, _Function)
        body = parsed(project.inlined(function.body), str).strip()
        if function.parameters and len(set(function.parameters)) < len(function.parameters):
            raise ClientError("Its parameters must have different names")
        return {"parameters": function.parameters, "body": body}

    def stored(self) -> dict[str, Json]:
        found = {}
        for row in self.client.query("SELECT RAW f FROM system:functions f"):
            path = [row["identity"][part] for part in ("bucket", "scope", "name") if part in row["identity"]]
            parameters, body = row["definition"].get("parameters"), row["definition"]["text"]
            found[function_name(path)] = {"parameters": parameters, "body": body.strip()}
        return found

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        """The server keeps no comment before or after the expression."""
        if parse_expression(wanted["body"]) == parse_expression(current["body"]):
            return wanted | {"body": current["body"]}, current
        return wanted, current

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        with suppress(QueryError):  # one that was made by hand may rest on a keyspace that is gone
            yield from _Mentions(name, definition, self.known).found

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        for name in changed:
            if scope := parse_keyspace(name).path[:-1]:
                yield from ((name, fault) for fault in self.faults_of_container(*scope))

    def prepare(self, changed: dict[str, Json]) -> None:
        """A function can call only those that exist, so of several that call each other, some start empty."""
        made = set(self.stored())
        for name, definition in changed.items():
            made.add(name)
            for section, called in self.needs(name, definition):
                if section == self.section and called not in made:
                    made.add(called)
                    self.put(called, {"parameters": None, "body": _UNFINISHED}, None)

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        parameters = "..." if wanted["parameters"] is None else ", ".join(map(quote, wanted["parameters"]))
        self.client.query(f"CREATE OR REPLACE FUNCTION {_quoted(name)}({parameters}) {{ {wanted['body']}\n}}")

    def remove(self, name: str, current: Json) -> None:
        self.client.query(f"DROP FUNCTION {_quoted(name)}")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        return {field: value for field, value in definition.items() if value is not None}


def function_name(path: Iterable[str]) -> str:
    return ".".join(
        part if part.isidentifier() and part.upper() not in RESERVED else quote(part) for part in path
    )


def _quoted(name: str) -> str:
    return ".".join(map(quote, parse_keyspace(name).path))

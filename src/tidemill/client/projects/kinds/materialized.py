"""Materialized views. A definition is the text of its statement from AS or FROM on."""

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import cast

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.http import Client
from tidemill.client.materialized import VIEWS, create_statement, drop_statement, from_pipeline
from tidemill.client.projects.kind import Files, Kind, Reference, parsed
from tidemill.client.projects.kinds.query import QueryFunctions, function_name
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import Keyspace
from tidemill.materialized.select.join_order import choose_base
from tidemill.materialized.select.planning import plan
from tidemill.materialized.select.resolving import Names, resolve
from tidemill.query.environment import UserFunction, locate
from tidemill.query.request import QueryContext
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse
from tidemill.values.json import Json


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    select: Json = None
    source: str | None = None
    pipeline: str | None = None
    query_context: str | None = None  # BUCKET.SCOPE


class MaterializedViews(Kind):
    section, noun = "materialized_views", "materialized view"

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._functions = QueryFunctions(client)
        self._project: Project | None = None

    def named(self, key: str) -> str:
        return str(Keyspace.parse(key))

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        view, self._project = parsed(entry, _Entry), project
        if view.select and not (view.source or view.pipeline):
            text = f"AS {parsed(project.inlined(view.select), str)}"
        elif view.source and view.pipeline and not view.select:
            text = from_pipeline(view.source, view.pipeline)
        else:
            raise ClientError("Give it either `select`, or `source` and `pipeline`")
        definition = {"text": _statement(name, text).text, "query_context": view.query_context}
        self._used_by(name, definition)
        return definition

    def stored(self) -> dict[str, Json]:
        return {
            view["name"]: {
                "text": view["definition"],
                "query_context": view["query_context"] and ".".join(view["query_context"]),
            }
            for view in self.client.call("GET", VIEWS)["views"]
        }

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        ours, theirs = (_statement("a.b.c", each["text"]) for each in (wanted, current))
        if ours.source and theirs.source:
            is_same = _as_entry("a.b.c", wanted) == _as_entry("a.b.c", current)
            return (current if is_same else wanted), current
        return wanted, current

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        yield from self._used_by(name, definition)
        if pipeline := _statement(name, definition["text"]).pipeline:
            yield "pipelines", pipeline

    def provides(self, name: str) -> Iterable[Reference]:
        return [("collections", name)]

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        after = {name: it for name, it in self.stored().items() if name not in removed} | changed
        sources = {
            name: [used for section, used in self._used_by(name, it) if section == "collections"]
            for name, it in after.items()
        }
        try:
            TopologicalSorter(sources).prepare()
        except CycleError as error:
            cycle = error.args[1]
            yield cycle[0], f"It would be made from itself: {' -> '.join(cycle)}"

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        self.client.ensure(Keyspace.parse(name).bucket)
        request = {"statement": create_statement(name, wanted["text"], replace=True)}
        if wanted["query_context"]:
            request["query_context"] = wanted["query_context"]
        self.client.rows(request)

    def remove(self, name: str, current: Json) -> None:
        self.client.query(drop_statement(name))

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        entry = _as_entry(name, definition)
        if "select" in entry:
            entry["select"] = files.add(self.section, name, "sqlpp", entry["select"] + "\n")
        return entry

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        return "it is built again" if wanted else None

    def _used_by(self, name: str, definition: Json) -> list[Reference]:
        """Its sources and SQL++ functions. Raises if no view could be made of it."""
        statement, found = _statement(name, definition["text"]), list[Reference]()

        def find_keyspace(keyspace: t.Keyspace) -> t.Stored:
            source = Keyspace(*keyspace.path)
            found.append(("collections", str(source)))
            return t.Stored(0, *source)

        def find_function(path: tuple[str, ...]) -> UserFunction | None:
            if (function := self._function(function_name(path))) is None:
                return None
            found.append((self._functions.section, function_name(path)))
            parameters = function["parameters"]
            return UserFunction(path, None if parameters is None else tuple(parameters), function["body"], "")

        names = Names(_context(definition), find_keyspace, find_function)
        if statement.source:
            names.keyspace(statement.source)
        else:
            block = resolve(statement.select, names)
            plan(block, choose_base(block, lambda _: 0))
        return found

    def _function(self, name: str) -> Json:
        """As the project declares it, or else as the server has it."""
        kind, project = self._functions, self._project
        if project is not None:
            for key, entry in parsed(project.sections.get(kind.section, {}), dict[str, Json]).items():
                if kind.named(key) == name:
                    return kind.written(project, entry)
        return self._stored_functions.get(name)

    @cached_property
    def _stored_functions(self) -> dict[str, Json]:
        return self._functions.stored()


def _statement(name: str, text: str) -> s.CreateView:
    return cast(s.CreateView, parse(create_statement(name, text)))


def _context(definition: Json) -> QueryContext | None:
    bucket, _, scope = (definition["query_context"] or "").rpartition(".")
    return (bucket, scope) if definition["query_context"] else None


def _as_entry(name: str, definition: Json) -> dict[str, Json]:
    statement, context = _statement(name, definition["text"]), definition["query_context"]
    if statement.source:
        return {"source": str(locate(statement.source, _context(definition))), "pipeline": statement.pipeline}
    return {"select": statement.select} | ({"query_context": context} if context else {})

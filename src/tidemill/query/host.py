"""What a running statement needs from outside its plan: system rows, user functions, and the write path."""

import math
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from tidemill.columns.tables import Columns
from tidemill.documents.mutations import Mutation, Outcome, Put
from tidemill.query import system, text_search
from tidemill.query.environment import Environment, StatementNames
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.operators import unknown
from tidemill.query.operators.base import collect
from tidemill.query.plans import Plan, Plans, plan_function, plan_statement
from tidemill.query.request import Request, named_parameters
from tidemill.query.run import SIZE_CHECK_LEVELS, Frame, Run
from tidemill.query.syntax.parser import parse
from tidemill.query.syntax.tree import Select, Stored, TextSearch
from tidemill.store import Document
from tidemill.store.bridge import Bridge
from tidemill.values.json import Json

MAX_CALL_DEPTH = 40
"""How deep user functions may call each other."""


@dataclass(slots=True)
class RequestHost:
    environment: Environment
    plans: Plans
    bridge: Bridge
    request: Request
    writes: dict[int, dict[str, Document]] = field(default_factory=dict)
    kept_bodies: dict[int, set[str]] = field(default_factory=dict)

    @property
    def columns(self) -> Columns:
        return self.environment.columns

    def system_rows(self, path: tuple[str, ...], run: Run) -> list[Json]:
        if path not in run.memo:
            run.memo[path] = system.rows(".".join(path), self.environment, self.request, run.snapshot.reader)
        rows: list[Json] = run.memo[path]
        return rows

    def function(self, path: tuple[str, ...], run: Run) -> Callable[..., Json]:
        if (function := self.environment.function(path)) is None:
            raise QueryError(Code.NO_SUCH_FUNCTION, f"Function not found: {'.'.join(path)}")
        request = replace(self.request, parameters=run.parameters)

        @cache
        def plan_for(*words: tuple[str, str]) -> Plan:
            names = StatementNames(self.environment, request, function.context, arguments=dict(words))
            kept = self.plans.find((function, words), request)
            return kept or self.plans.make((function, words), names, partial(plan_function, function))

        general = plan_for()

        def call(*arguments: Json) -> Json:
            plan = general
            values = [list(arguments)] if function.parameters is None else arguments
            if len(values) != len(plan.parameters):
                problem = f"{path[-1]} takes {len(plan.parameters)} arguments, not {len(values)}."
                raise QueryError(Code.ARGUMENT_COUNT, problem)
            if plan.sorts_by:
                given = dict(zip(function.parameters or (), values, strict=True))
                plan = plan_for(*((name, str(given[name]).lower()) for name in plan.sorts_by))
            checks_size = (run.call_depth + 1) % SIZE_CHECK_LEVELS == 0
            if checks_size:
                run.size_checked(list(values))
            with _nested_call(run, path[-1]):
                [[value]] = plan.root.results(Frame(run, dict(zip(plan.parameters, values, strict=True))))
            return run.size_checked(value) if checks_size else value

        return call

    def evaluate(self, run: Run, text: Json, parameters: Json = None) -> Json:
        if type(text) is not str:
            return unknown(text)
        if not isinstance(select := parse(text), Select):
            raise QueryError(Code.READ_ONLY, "EVALUATE runs only SELECT statements.")
        request = replace(self.request, parameters=named_parameters(parameters or []))
        plan = plan_statement(select, StatementNames(self.environment, request, request.context))
        with _nested_call(run, "EVALUATE"):
            frame = Frame(replace(run, parameters=request.parameters, memo={}), {})
            return collect(plan.root.results(frame), frame)

    def latest(self, target: Stored, keys: Sequence[str]) -> dict[str, Document]:
        """The live documents as they are now, whatever the statement's snapshot has."""
        collection = self.environment.collection_of(target)
        return self.bridge.wait(self.environment.database.get_many(collection, keys))

    def text_search(self, run: Run, search: TextSearch, request: Json) -> Json:
        return text_search.evaluate(self.environment.searcher, run, search, request)

    def write(self, target: Stored, mutations: Sequence[Mutation], run: Run) -> Sequence[Outcome]:
        collection = self.environment.collection_of(target)
        collection.check_writable()
        if (transaction := self.request.transaction) is not None:

            def wait(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
                run.take(math.inf)  # The event loop cannot wait for itself.
                self.bridge.wait(work())

            outcomes = transaction.documents.mutate_in(run.snapshot.stored, collection, mutations, wait)
            return transaction.counted(collection, outcomes)
        if self.request.pending is None:
            return self.bridge.wait(self.environment.database.mutate(collection, mutations))
        kept = (put.key for put in mutations if isinstance(put, Put) and put.keeps_body)
        self.kept_bodies.setdefault(collection.id, set()).update(kept)
        return run.snapshot.hold_back(collection, mutations, self.writes.setdefault(collection.id, {}))


@contextmanager
def _nested_call(run: Run, name: str) -> Iterator[None]:
    if run.call_depth == MAX_CALL_DEPTH:
        problem = f"{name} is nested more than {MAX_CALL_DEPTH} calls deep."
        raise QueryError(Code.TOO_MANY_NESTED_CALLS, problem)
    run.check()
    run.call_depth += 1
    yield
    run.call_depth -= 1

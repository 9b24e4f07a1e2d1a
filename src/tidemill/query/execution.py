"""Runs one request, from its text to its last row, on whichever thread pulls from it."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tidemill.documents.mutations import Mutation
from tidemill.documents.write_queue import Outcome
from tidemill.query import system
from tidemill.query.compiler.support import unknown
from tidemill.query.definitions import Definitions
from tidemill.query.environment import Environment, StatementNames
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.functions import Context, FunctionError
from tidemill.query.infer import infer
from tidemill.query.operators.base import collect
from tidemill.query.plans import MAX_CACHED_CHARACTERS, Plan, Plans, plan_function, plan_statement
from tidemill.query.prepared import Prepared
from tidemill.query.request import QueryContext, Request
from tidemill.query.run import Frame, Run, Stop
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse
from tidemill.store import CollectionGone, Document, Reader, StoreUnavailable
from tidemill.values.json import Json

MAX_CALL_DEPTH = 40
"""How deep user functions may call each other."""
_STOP_POLL_SECONDS = 0.1

T = TypeVar("T")
Batches = Generator[list[Json], None, None]


@contextmanager
def as_query_errors() -> Iterator[None]:
    try:
        yield
    except FunctionError as error:
        raise QueryError(error.code, str(error)) from None
    except CollectionGone as error:
        raise QueryError(Code.NO_SUCH_KEYSPACE, f"Keyspace not found. {error}.") from None
    except StoreUnavailable as error:
        raise QueryError(Code.INTERNAL, str(error)) from None
    except RecursionError:
        raise QueryError(
            Code.EVALUATION, "The statement, or one of its values, is nested too deeply."
        ) from None
    except UnicodeEncodeError:
        raise QueryError(
            Code.EVALUATION, "A string holds half of a surrogate pair, which is not text."
        ) from None
    except OverflowError:
        raise QueryError(Code.EVALUATION, "A number is too large to compute with.") from None


class Execution:
    """Its attributes describe the outcome. They are final once the batches have run out."""

    def __init__(
        self,
        environment: Environment,
        plans: Plans,
        loop: asyncio.AbstractEventLoop,
        request: Request,
        reader: Reader | None = None,
    ) -> None:
        self._snapshot: Callable[[], AbstractContextManager[Reader]] = (
            (lambda: nullcontext(reader)) if reader else environment.database.store.snapshot
        )
        self._environment, self._plans, self._loop, self._request = environment, plans, loop, request
        self._now = environment.database.clock.now()
        self._context = Context(now_millis=round(self._now * 1000, 3), user=request.user)
        self._run: Run | None = None
        self.stop = Stop(time.monotonic() + (request.timeout_seconds or math.inf))
        self.signature: Json = None
        self.prepared_name: str | None = None
        self.warnings = self._context.warnings
        self.writes: dict[int, dict[str, Document]] = {}
        """With pending writes: the versions to commit, in the same form."""

    @property
    def mutation_count(self) -> int:
        return self._run.mutation_count if self._run else 0

    @property
    def reads(self) -> dict[tuple[int, str], int]:
        """With pending writes: the seq, or 0, of each (collection id, key) fetched by key or changed."""
        return self._run.snapshot.reads if self._run else {}

    def batches(self) -> Batches:
        with as_query_errors():
            yield from self._statement(self._request.statement, self._request.context)

    def _statement(self, source: str | t.Statement, context: QueryContext | None) -> Batches:
        request = self._request
        key = (source, context) if isinstance(source, str) and len(source) <= MAX_CACHED_CHARACTERS else None
        if plan := self._plans.find(key, request):
            yield from self._results(plan)
            return
        names = StatementNames(self._environment, request, context)
        match statement := parse(source) if isinstance(source, str) else source:
            case t.Select() | s.Write():
                yield from self._results(self._plans.make(key, names, partial(plan_statement, statement)))
            case s.Explain(t.Select() | s.Write() as explained, text):
                self.signature = "json"
                yield [plan_statement(explained, names).explain() | {"text": text}]
            case s.Prepare(statement=t.Select() | s.Write()):
                prepared, description = self._prepare(statement, names)
                if request.auto_execute:
                    self.prepared_name = prepared.name
                    yield from self._statement(prepared.text, context)
                else:
                    self.signature = "json"
                    yield [description]
            case s.Execute(name, using):
                if using and request.parameters:
                    raise QueryError(
                        Code.INVALID_VALUE, "Give parameters with USING or in the request, not both."
                    )
                if using:
                    self._request = replace(request, parameters=_parameters_from(self._constant(using)))
                prepared = self._environment.prepared.find(request.user, name)
                yield from self._statement(prepared.text, prepared.context)
            case s.Infer(sampled, options):
                self.signature = "json"
                yield [infer(sampled, self._constant(options), self._all)]
            case s.Definition():
                self._refuse_if_read_only()
                if request.pending is not None:
                    raise unsupported("In a function's handler, a statement that changes definitions")
                Definitions(names, self._wait, self._constant).apply(statement)
            case _:
                raise unsupported("EXPLAIN or PREPARE of this kind of statement")

    def _refuse_if_read_only(self) -> None:
        if self._request.read_only:
            raise QueryError(
                Code.READ_ONLY, "The request is read-only and cannot accept this write statement."
            )

    def _results(self, plan: Plan) -> Batches:
        request = self._request
        if plan.is_write:
            self._refuse_if_read_only()
        self.signature = plan.signature
        with self._snapshot() as reader:
            snapshot = Snapshot(reader, self._now, request.pending)
            self._run = Run(
                self,
                snapshot,
                request.parameters,
                self._context,
                self.stop.check,
                request.memory_quota,
                request.preserve_expiry,
            )
            frame = Frame(self._run, {})
            if plan.is_write and request.pending is not None:
                # A handler's write happens whether or not it reads the rows.
                yield collect(plan.root.results(frame), frame)
            else:
                yield from plan.root.results(frame)

    def _all(self, select: t.Select) -> list[Json]:
        """The results of a query that is part of another statement."""
        signature = self.signature
        rows = [row for batch in self._statement(select, self._request.context) for row in batch]
        self.signature = signature
        return rows

    def _constant(self, expression: t.Expr | None) -> Json:
        projection = t.Projection((t.ResultTerm(expression),), raw=True)
        return expression and self._all(t.Select(t.Block(projection)))[0]

    def _prepare(self, prepare: s.Prepare, names: StatementNames) -> tuple[Prepared, Json]:
        user, statements = self._request.user, self._environment.prepared
        try:
            plan: Plan | None = plan_statement(prepare.statement, names)
        except QueryError as error:
            if not (names.depends_on_parameters and error.code == Code.EVALUATION):
                raise
            plan = None  # A parameter names a keyspace, so planning has to wait for its value.
        if prepare.name is None:
            prepared = statements.remember(user, prepare.text, names.context)
        else:
            prepared = Prepared(user, prepare.name, prepare.text, names.context, self._now)
            self._wait(statements.store(prepared, prepare.force))
        operator, signature = (plan.root.explain(), plan.signature) if plan else (None, None)
        return prepared, {
            "name": prepared.name,
            "encoded_plan": "",
            "operator": operator,
            "signature": signature,
            "text": prepare.text,
        }

    def _wait(self, work: Coroutine[Any, Any, T], *, stoppable: bool = False) -> T:
        """Have the event loop do something. A commit is not `stoppable`: its outcome must be known."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while stoppable and not concurrent.futures.wait([future], _STOP_POLL_SECONDS).done:
                self.stop.check()
            return future.result()
        finally:
            future.cancel()

    def system_rows(self, path: tuple[str, ...], run: Run) -> list[Json]:
        if path not in run.memo:
            run.memo[path] = system.rows(
                ".".join(path), self._environment, self._request, run.snapshot.reader
            )
        rows: list[Json] = run.memo[path]
        return rows

    def function(self, path: tuple[str, ...], run: Run) -> Callable[..., Json]:
        if (function := self._environment.function(path)) is None:
            raise QueryError(Code.NO_SUCH_FUNCTION, f"Function not found: {'.'.join(path)}")
        names = StatementNames(self._environment, self._request, function.context)
        plan = self._plans.find(function, self._request) or self._plans.make(
            function, names, partial(plan_function, function)
        )

        def call(*arguments: Json) -> Json:
            values = [list(arguments)] if function.parameters is None else arguments
            if len(values) != len(plan.parameters):
                raise QueryError(
                    Code.ARGUMENT_COUNT,
                    f"{path[-1]} takes {len(plan.parameters)} arguments, not {len(values)}.",
                )
            with _nested_call(run, path[-1]):
                [[value]] = plan.root.results(Frame(run, dict(zip(plan.parameters, values, strict=True))))
            return value

        return call

    def evaluate(self, run: Run, text: Json, parameters: Json = None) -> Json:
        if type(text) is not str:
            return unknown(text)
        if not isinstance(select := parse(text), t.Select):
            raise QueryError(Code.READ_ONLY, "EVALUATE runs only SELECT statements.")
        request = replace(self._request, parameters=_parameters_from(parameters or []))
        plan = plan_statement(select, StatementNames(self._environment, request, request.context))
        with _nested_call(run, "EVALUATE"):
            frame = Frame(replace(run, parameters=request.parameters, memo={}), {})
            return collect(plan.root.results(frame), frame)

    def write(self, target: t.Stored, mutations: Sequence[Mutation], run: Run) -> Sequence[Outcome]:
        collection = self._environment.collection_of(target)
        if self._request.pending is None:
            return self._wait(self._environment.database.mutate(collection, mutations))
        return run.snapshot.hold_back(collection, mutations, self.writes.setdefault(collection.id, {}))


@contextmanager
def _nested_call(run: Run, name: str) -> Iterator[None]:
    if run.call_depth == MAX_CALL_DEPTH:
        raise QueryError(
            Code.TOO_MANY_NESTED_CALLS, f"{name} is nested more than {MAX_CALL_DEPTH} calls deep."
        )
    run.call_depth += 1
    yield
    run.call_depth -= 1


def _parameters_from(values: Json) -> dict[str, Json]:
    if type(values) is list:
        return {str(number): value for number, value in enumerate(values, 1)}
    if type(values) is dict:
        return {name.lstrip("$@"): value for name, value in values.items()}
    raise QueryError(Code.INVALID_VALUE, "Parameters must be given as an array or an object.")

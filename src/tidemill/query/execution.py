"""Runs one request, from its text to its last row, on whichever thread pulls from it."""

import asyncio
import dataclasses
import math
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from msgspec.structs import replace

from tidemill.documents.reads import ReadSet
from tidemill.query.definitions import Definitions
from tidemill.query.digits import Digits
from tidemill.query.environment import Environment, StatementNames
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.failures import as_query_error
from tidemill.query.functions import Context
from tidemill.query.host import RequestHost
from tidemill.query.infer import infer
from tidemill.query.operators.base import collect
from tidemill.query.plans import MAX_CACHED_CHARACTERS, Plan, Plans, plan_function, plan_statement
from tidemill.query.prepared import Prepared
from tidemill.query.request import QueryContext, Request, named_parameters
from tidemill.query.run import Frame, Run, Stop
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse
from tidemill.store import Reader
from tidemill.store.bridge import Bridge
from tidemill.store.shortcut import ON_LOOP_SECONDS
from tidemill.values.json import Json

Batches = Generator[list[Json], None, None]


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
        started = time.monotonic()
        self.stop = Stop(started, started + (request.timeout_seconds or math.inf))
        self._environment, self._plans, self._request, self._reader = environment, plans, request, reader
        self._host = RequestHost(environment, plans, Bridge(loop), request)
        self._now = environment.database.clock.now()
        self._context = Context(now_millis=int(self._now * 1e6) / 1000, user=request.user)
        self._run: Run | None = None
        self.signature: Json = None
        self.prepared_name: str | None = None
        self.warnings = self._context.warnings
        self.writes = self._host.writes
        """With pending writes: the versions to commit, in the same form."""
        self.kept_bodies = self._host.kept_bodies
        """The keys among them whose bodies it left alone."""

    @property
    def mutation_count(self) -> int:
        return self._run.mutation_count if self._run else 0

    @property
    def reads(self) -> ReadSet:
        """With pending writes: the keys that it has fetched by name or changed, and its scans."""
        return self._run.snapshot.reads if self._run else ReadSet()

    def batches(self) -> Batches:
        try:
            self.stop.check()
            yield from self._statement(self._request.statement, self._request.context)
        except Exception as error:
            raise as_query_error(error) from None

    def _statement(self, source: str | t.Statement, context: QueryContext | None) -> Batches:
        if plan := self._plans.find((source, context), self._request):
            yield from self._results(plan)
            return
        if not isinstance(source, s.Execute):
            self.stop.need_thread()
        names = StatementNames(self._environment, self._request, context)
        match statement := parse(source) if isinstance(source, str) else source:
            case t.Select() | s.Write():
                key = (source, context) if len(str(source)) <= MAX_CACHED_CHARACTERS else None
                yield from self._results(self._plans.make(key, names, partial(plan_statement, statement)))
            case s.Explain(t.Select() | s.Write() as explained, text):
                yield self._one_row(self._explain(plan_statement(explained, names)) | {"text": text})
            case s.ExplainFunction(path):
                yield self._one_row(self._explain_function(path, names))
            case s.Prepare():
                yield from self._prepare(statement, names)
            case s.Execute():
                yield from self._execute(statement)
            case s.Infer(sampled, options):
                yield self._one_row(infer(sampled, self._constant(options), self._all))
            case s.Definition():
                self._refuse_if_read_only()
                if self._request.transaction is not None:
                    raise QueryError(Code.NOT_IN_TRANSACTION, "A transaction cannot change definitions.")
                if self._request.pending is not None:
                    raise unsupported("In a function's handler, a statement that changes definitions")
                Definitions(names, self._host.bridge, self.stop.check, self._constant).apply(statement)
                self.signature = None
            case s.TransactionControl():
                raise unsupported("In a function's handler or a prepared statement, control of a transaction")
            case _:
                raise unsupported("EXPLAIN of this kind of statement")

    def _reading(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._reader) if self._reader else self._environment.database.store.snapshot()

    def _explain(self, plan: Plan) -> Json:
        with self._reading() as reader:
            frame = Frame(self._run_of(plan, reader), {})
            for handover in plan.handovers:
                handover.preview(frame)
        return plan.explain()

    def _explain_function(self, path: tuple[str, ...], names: StatementNames) -> Json:
        if (function := names.function(path)) is None:
            raise QueryError(Code.NO_SUCH_FUNCTION, f"Function not found: {'.'.join(filter(None, path))}")
        plan = plan_function(function, dataclasses.replace(names, context=function.context))
        plans = [{"plan": each.explain()} for each in plan.subqueries]
        return {"function": f"default:{'.'.join(function.path)}", "plans": plans}

    def _one_row(self, row: Json) -> list[Json]:
        self.signature = "json"
        return [row]

    def _refuse_if_read_only(self) -> None:
        if self._request.read_only:
            raise QueryError(Code.READ_ONLY, "The request is read-only and cannot accept a write statement.")

    def _results(self, plan: Plan) -> Batches:
        request, stop = self._request, self.stop
        if plan.is_write:
            self._refuse_if_read_only()
            if request.transaction is None:
                stop.need_thread()
            else:
                request.transaction.undo_statement()  # It may have begun on the event loop.
        if not plan.fits_on_loop:
            stop.need_thread()
        if plan.views and not request.allows_stale and self._reader is None:
            stop.need_thread()
            self._host.bridge.wait(self._environment.database.catch_up(*plan.views), stop.check)
        stop.on_loop_bytes_left += plan.on_loop_bytes
        stop.take(0)  # The request has been counted, and may be too much by itself.
        self.signature, started, did_fit = plan.signature, time.thread_time(), False
        with self._reading() as reader:
            run = self._run = self._run_of(plan, reader)
            frame = Frame(run, {})
            run.peers.add(run)
            try:
                if plan.is_write and request.pending is not None:
                    # In a transaction, a write happens whole, whether or not its rows are read.
                    yield collect(plan.root.results(frame), frame)
                else:
                    yield from plan.root.results(frame)
                # By the wall clock, a thread that waits for the GIL would never seem quick enough to return.
                did_fit = 0 <= time.thread_time() - started < ON_LOOP_SECONDS
            finally:
                plan.fits_on_loop = did_fit and plan.on_loop_bytes > 0 and stop.on_loop_bytes_left >= 0
                run.peers.remove(run)
                run.memo.clear()

    def _run_of(self, plan: Plan, reader: Reader) -> Run:
        request = self._request
        return Run(
            self._host,
            Snapshot(reader, self._now, request.pending),
            request.parameters,
            self._context,
            self.stop.check,
            self.stop.take,
            request.memory_quota,
            request.preserve_expiry,
            may_swell=not plan.on_loop_bytes,
            digits=Digits() if plan.copies_values else None,
            peers=self._environment.runs,
        )

    def _all(self, select: t.Select) -> list[Json]:
        """The results of a query that is part of another statement."""
        return [row for batch in self._statement(select, self._request.context) for row in batch]

    def _constant(self, expression: t.Expr | None) -> Json:
        projection = t.Projection((t.ResultTerm(expression),), raw=True)
        return expression and self._all(t.Select(t.Block(projection)))[0]

    def _prepare(self, prepare: s.Prepare, names: StatementNames) -> Batches:
        user, owner, statements = self._request.user, self._request.owner, self._environment.prepared
        described = _described(prepare.statement, names)
        if prepare.name is None:
            prepared = statements.remember(user, owner, prepare.text, names.context)
        else:
            prepared = Prepared(user, prepare.name, prepare.text, names.context, self._now, owner)
            self._host.bridge.wait(statements.store(prepared, prepare.force))
        if self._request.auto_execute:
            self.prepared_name = prepared.name
            yield from self._statement(prepared.text, prepared.context)
        else:
            yield self._one_row({"name": prepared.name, "encoded_plan": "", "text": prepare.text} | described)

    def _execute(self, execute: s.Execute) -> Batches:
        prepared = self._environment.prepared.find(self._request.owner, execute.name)
        if execute.using:
            if self._request.parameters:
                raise QueryError(Code.INVALID_VALUE, "Give parameters in USING or in the request, not both.")
            self._request = replace(self._request, parameters=named_parameters(self._constant(execute.using)))
        yield from self._statement(prepared.text, prepared.context)


def _described(statement: t.Statement, names: StatementNames) -> dict[str, Json]:
    """What PREPARE tells of a statement's plan. One that has none is checked when it is executed."""
    if not isinstance(statement, t.Select | s.Write):
        return {}
    try:
        plan = plan_statement(statement, names)
    except QueryError as error:
        if names.depends_on_parameters and error.code == Code.EVALUATION:
            return {}  # A parameter shapes the plan, so planning has to wait for its value.
        raise
    return {"operator": plan.root.explain(), "signature": plan.signature}

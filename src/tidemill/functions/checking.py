"""Whether several functions could be deployed together. Their keyspaces need not exist yet."""

from collections.abc import Collection
from typing import Any

from tidemill.functions.definition import Definition
from tidemill.functions.errors import FunctionError
from tidemill.functions.invoker import PROGRAM, Invoker
from tidemill.functions.lifecycle import Function
from tidemill.functions.loading import LoadError
from tidemill.functions.recursion import check_recursion
from tidemill.functions.service import Functions
from tidemill.workers import Message, Worker, WorkerDied


async def faults_of(
    functions: Functions, deploying: dict[str, Any], stopping: Collection[str]
) -> dict[str, str]:
    """By name, why each would be refused, given that the functions in `stopping` no longer run."""
    running = {
        name: function
        for name, function in functions.stored.items()
        if function.state != "undeployed" and name not in stopping and name not in deploying
    }
    faults = {}
    for name, raw in deploying.items():
        try:
            definition = Definition.parse(raw)
            function = Function(definition, await functions.compile(definition), uid=0)
            if name not in stopping:
                await _load(functions, function)
                if not functions.config.allow_interbucket_recursion:
                    check_recursion(function, running.values(), views={})
                running[name] = function
        except (FunctionError, LoadError, WorkerDied) as error:
            faults[name] = str(error)
    return faults


class _NoRequests:
    async def call(self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes) -> Message:
        raise AssertionError("Only an invocation can make a request")


async def _load(functions: Functions, function: Function) -> None:
    invoker = Invoker(functions.database, functions.queries, function, _NoRequests())
    worker = await Worker.start(PROGRAM)
    try:
        await invoker.load(worker, function.script.source)
    finally:
        await worker.close()

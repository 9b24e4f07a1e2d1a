"""Refusing a deployment or a view that would let functions trigger each other for ever."""

from collections.abc import Iterable

from tidemill.documents.catalog import Keyspace
from tidemill.documents.services import ViewSources
from tidemill.functions.definition import ANY, covers, overlap
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.lifecycle import Function

_WAY_OUT = ". If the cycle ends by itself, turn on the setting allow_recursion"


def check_recursion(function: Function, others: Iterable[Function], views: ViewSources) -> None:
    """`others` are the functions that are deployed or paused.

    A cycle through a function that allows recursion is let be. `max_depth` ends it if it runs away.
    """
    if function.definition.settings.allow_recursion:
        return
    others = [other for other in others if not other.definition.settings.allow_recursion]
    name, source = function.definition.identity, function.definition.wiring.source
    if _writes_back(function):
        for other in others:
            if _writes_back(other) and overlap(source, other.definition.wiring.source):
                message = f"{name} and {other.definition.identity} would both write to their source, {source}"
                raise FunctionError(Refusal.ERR_INTER_FUNCTION_RECURSION, message + _WAY_OUT)
    if cycle := _cycle_from(function, others, views):
        message = f"Deploying would close a cycle: {cycle}"
        raise FunctionError(Refusal.ERR_INTER_BUCKET_RECURSION, message + _WAY_OUT)


def cycle_of_new_views(functions: Iterable[Function], before: ViewSources, after: ViewSources) -> str | None:
    """Why the materialized views cannot have those sources, given the deployed and paused functions."""
    strict = [function for function in functions if not function.definition.settings.allow_recursion]
    for function in strict:
        others = [other for other in strict if other is not function]
        if (cycle := _cycle_from(function, others, after)) and not _cycle_from(function, others, before):
            return f"A materialized view would close a cycle: {cycle}{_WAY_OUT} of that function"
    return None


def _cycle_from(function: Function, others: list[Function], views: ViewSources) -> str | None:
    name, source = function.definition.identity, function.definition.wiring.source
    paths = [(target, [str(name)]) for target in _targets(function)]
    others, unvisited = list(others), dict(views)
    while paths:
        target, path = paths.pop()
        if covers(source, target):
            return f"{' → '.join(path)} → {target}, the source of {name}"
        for view in [view for view, sources in unvisited.items() if target in sources]:
            del unvisited[view]
            paths.append((view, [*path, str(target)]))
        for other in [other for other in others if covers(other.definition.wiring.source, target)]:
            others.remove(other)
            paths += [
                (next_target, [*path, str(other.definition.identity)]) for next_target in _targets(other)
            ]
    return None


def _writes_back(function: Function) -> bool:
    wiring = function.definition.wiring
    return any(binding.writable and overlap(binding.keyspace, wiring.source) for binding in wiring.buckets)


def _targets(function: Function) -> list[Keyspace]:
    """Where its writes can trigger a function. Writes through a binding never trigger the writer itself."""
    wiring = function.definition.wiring
    bound = [binding.keyspace for binding in wiring.buckets if binding.writable]
    elsewhere = [
        keyspace for keyspace in bound if ANY not in keyspace and not covers(wiring.source, keyspace)
    ]
    return [*elsewhere, *function.script.query_targets, *filter(None, [wiring.metadata])]

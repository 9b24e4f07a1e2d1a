"""What an update, or the script of a reindex, makes of a document."""

import time
from typing import TYPE_CHECKING

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ResourceNotFoundError
from tidemill.painless.java.values import merge_into
from tidemill.search.ingest.environment import WorkerEnvironment
from tidemill.search.ingest.protocol import Stored
from tidemill.search.refusals import invalid_request
from tidemill.search.writes.model import Write
from tidemill.search.writes.update_request import ScriptCall, UpdateRequest
from tidemill.values.digits import Spellings, dumps_as_read
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.painless import Script


def compile_call(call: ScriptCall, environment: WorkerEnvironment) -> "Script":
    from tidemill.painless import compile_script  # its parser takes a while to load

    source = call.source if call.id is None else environment.stored_script(call.id)
    if source is None:
        raise ResourceNotFoundError(f"unable to find script [{call.id}]")
    return compile_script(source)


def run_script(call: ScriptCall, context: dict[str, Json], environment: WorkerEnvironment) -> dict[str, Json]:
    """The resulting `ctx`, whose `op` is the one that it came with, `noop` or `delete`."""
    allowed = (context["op"], "noop", "delete")
    context["_now"] = time.time_ns() // 1_000_000
    result: dict[str, Json] = compile_call(call, environment).update(context, call.params)
    if result.get("op") == "none":
        result["op"] = "noop"
    if result.get("op") not in allowed:
        raise IllegalArgumentError(f"[op] must be one of {list(allowed)}, not [{result.get('op')}]")
    if not isinstance(result.get("_source"), dict):
        raise IllegalArgumentError("the script must leave [ctx._source] an object")
    return result


def run_on_text(
    call: ScriptCall, context: dict[str, Json], environment: WorkerEnvironment
) -> dict[str, Json]:
    """As `run_script`, with `_source` as JSON text before and after."""
    spellings: Spellings = {}
    result = run_script(
        call, context | {"_source": environment.loads(context["_source"], spellings)}, environment
    )
    return result | {"_source": dumps_as_read(result["_source"], spellings)}


def _run_update(
    call: ScriptCall, context: dict[str, Json], environment: WorkerEnvironment
) -> dict[str, Json]:
    try:
        return run_script(call, context, environment)
    except ElasticError as error:
        failure = IllegalArgumentError(f"failed to execute script: {error.reason}")
        failure.details["caused_by"] = error.as_cause()
        raise failure from None


def resolve_update(
    write: Write, stored: Stored | None, spellings: Spellings, environment: WorkerEnvironment
) -> tuple[str, dict[str, Json]]:
    """The operation that an update comes to, and the new source."""
    request = UpdateRequest.parse(write.body, lambda text: environment.loads(text, spellings))
    if request.upsert is not None and write.condition and write.condition.if_seq_no is not None:
        raise invalid_request("compare and write operations can not be used with upsert")
    context: dict[str, Json] = {"_index": write.index, "_id": write.id, "_routing": write.routing}
    if stored is None:
        if request.upsert is None:
            raise ElasticError(
                f"[{write.id}]: document missing", type="document_missing_exception", status=404
            )
        if not (request.script and request.scripted_upsert):
            return "create", request.upsert
        result = _run_update(
            request.script, context | {"op": "create", "_source": request.upsert}, environment
        )
        return "create" if result["op"] == "create" else "noop", result["_source"]
    source = environment.loads(stored.body, spellings)
    if not isinstance(source, dict):
        raise IllegalArgumentError(f"[{write.id}]: the stored document is not a JSON object")
    if request.script:
        context |= {"op": "index", "_source": source, "_version": stored.version}
        result = _run_update(request.script, context, environment)
        return result["op"], result["_source"]
    before = dumps_as_read(source, spellings)
    merge_into(source, request.doc or {})
    return "noop" if request.detect_noop and dumps_as_read(source, spellings) == before else "index", source

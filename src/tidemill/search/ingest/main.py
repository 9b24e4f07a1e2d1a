"""A worker process. Its standard input is a socket to the server, with which it also shares some memory."""

import gc
import logging
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.painless.watchdog import watchdog
from tidemill.pipelines import compile_pipeline, simulate
from tidemill.search.ingest.environment import WorkerEnvironment
from tidemill.search.ingest.link import Link
from tidemill.search.ingest.pickling import Pickler
from tidemill.search.ingest.pinned import ask_again, run_pinned
from tidemill.search.ingest.preparation import Preparation
from tidemill.search.ingest.protocol import (
    AskAgain,
    CheckPipeline,
    Job,
    Outdated,
    Prepare,
    RunPinned,
    RunScript,
    Simulate,
    SimulateIngest,
)
from tidemill.search.ingest.simulation import simulate_ingest
from tidemill.search.ingest.updates import compile_call, run_on_text
from tidemill.values.json import Json, dumps

GC_THRESHOLD = 50_000
OUTCOME_BYTES_TOGETHER = 4 << 20


def perform(job: Job[Any], environment: WorkerEnvironment) -> object:
    match job:
        case Prepare(batch, mode, stored):
            return Preparation(batch, mode, stored, environment).run()
        case CheckPipeline(name, definition):
            pipeline = compile_pipeline(definition, environment, name)
            return sorted(pipeline.enrich_policies), pipeline.take_stats()
        case Simulate(request, name, verbose):
            return _first_few(simulate(request, environment, name, verbose=verbose))
        case SimulateIngest():
            return _first_few(simulate_ingest(job, environment))
        case RunPinned():
            return run_pinned(job, environment)
        case AskAgain():
            return ask_again(job, environment)
        case RunScript(call, contexts):
            compile_call(call, environment)
            results = []
            for context in contexts:
                environment.link.heartbeat()
                results.append(run_on_text(call, context, environment))
            return results
    raise NotImplementedError(job)


def _first_few(outcomes: Iterator[Json]) -> list[bytes]:
    """A pipeline can make much of little, so the server asks for more as its client reads."""
    texts, size = [], 0
    for text in map(dumps, outcomes):
        texts.append(text)
        size += len(text)
        if size >= OUTCOME_BYTES_TOGETHER:
            break
    return texts


def main() -> None:
    link = Link(socket.socket(fileno=0), Pickler(int(sys.argv[2])))
    environment = WorkerEnvironment(link, Path(sys.argv[1]))
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    link.send("alive")
    with watchdog.enforcing():
        while True:
            _serve_one_job(link, environment)
            # Failures and scripts leave documents in cycles. Only what this job made is looked at.
            gc.collect(1)


def _serve_one_job(link: Link, environment: WorkerEnvironment) -> None:
    job, versions = link.receive()
    environment.catch_up(versions)
    try:
        link.send("result", perform(job, environment), environment.reference.take_figures())
    except Outdated:
        environment.take_stats()
        link.send("outdated", None, environment.reference.take_figures())
    except Exception as error:
        link.send("error", _reportable(error), environment.reference.take_figures())


def _reportable(error: Exception) -> ElasticError:
    if isinstance(error, ElasticError):
        return error
    if isinstance(error, RecursionError | UnicodeError):
        return IllegalArgumentError(f"the request nests too deeply, or is not valid Unicode: {error}")
    logging.error("An ingest job failed", exc_info=error)
    return ElasticError(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()

"""A worker process. Its standard input is a socket to the server."""

import gc
import logging
import socket
import sys
from pathlib import Path
from typing import Any

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.painless.watchdog import watchdog
from tidemill.pipelines import compile_pipeline, simulate
from tidemill.search.ingest.knowledge import Knowledge
from tidemill.search.ingest.link import Link
from tidemill.search.ingest.preparation import Preparation
from tidemill.search.ingest.protocol import CheckPipeline, Job, Outdated, Prepare, RunScript, Simulate
from tidemill.search.ingest.updates import compile_call, run_script
from tidemill.values.json import dumps

GC_THRESHOLD = 50_000


def perform(job: Job[Any], knowledge: Knowledge) -> object:
    match job:
        case Prepare():
            return Preparation(job, knowledge).run()
        case CheckPipeline(name, definition):
            pipeline = compile_pipeline(definition, knowledge, name)
            return sorted(pipeline.enrich_policies), pipeline.take_stats()
        case Simulate(request, name, verbose):
            return dumps(simulate(request, knowledge, name, verbose=verbose))
        case RunScript(call, contexts):
            compile_call(call, knowledge)
            results = []
            for context in contexts:
                knowledge.link.beat()
                results.append(run_script(call, context, knowledge))
            return results
    raise NotImplementedError(job)


def main() -> None:
    link = Link(socket.socket(fileno=0))
    knowledge = Knowledge(link, Path(sys.argv[1]))
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    link.say("alive")
    with watchdog.enforcing():
        while True:
            _serve_one_job(link, knowledge)
            # Failures and scripts leave documents in cycles. Only what this job made is looked at.
            gc.collect(1)


def _serve_one_job(link: Link, knowledge: Knowledge) -> None:
    job, versions = link.receive()
    knowledge.catch_up(versions)
    try:
        link.say("result", perform(job, knowledge), knowledge.reference.take_figures())
    except Outdated:
        knowledge.take_stats()
        link.say("outdated", None, knowledge.reference.take_figures())
    except Exception as error:
        link.say("error", _reportable(error), knowledge.reference.take_figures())


def _reportable(error: Exception) -> ElasticError:
    if isinstance(error, ElasticError):
        return error
    if isinstance(error, RecursionError | UnicodeError):
        return IllegalArgumentError(f"the request nests too deeply, or is not valid Unicode: {error}")
    logging.error("An ingest job failed", exc_info=error)
    return ElasticError(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()

"""How a document moves through processors: conditions, failure handlers, early exits, and the counting.

Only the exceptions are counted: the documents that skip a processor or leave the pipeline at it.
How many each processor saw follows from those. One document in `TIMED_EVERY` is timed.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter_ns

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.painless.java.values import settle_members
from tidemill.painless.watchdog import Abort, watchdog
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import flattened, inline
from tidemill.pipelines.stats import PipelineStats, Stats
from tidemill.values.json import Json

TIMED_EVERY = 128
# Flattening takes as long as it then saves on some thousands of documents.
FLATTENED_AFTER = 8 * TIMED_EVERY
MAX_PIPELINE_NESTING = 100
UNSTORED_PIPELINE = "_simulate_pipeline"

_FAILURE_DETAILS = {
    "on_failure_processor_type": "processor_type",
    "on_failure_processor_tag": "processor_tag",
    "on_failure_pipeline": "pipeline_origin",
}


class Exit(BaseException):
    """Leaves the remaining processors out. Not a failure, so no handler sees it."""


class Drop(Exit):
    pass


class Reroute(Exit):
    pass


class Terminate(Exit):
    """Ends the current pipeline only."""


@dataclass(eq=False)
class Processor:
    type: str
    tag: str | None
    description: str | None
    action: Step
    condition: Callable[[Document], bool] | None
    condition_source: str | None
    ignore_failure: bool
    on_failure: list["Processor"]
    skipped: int = 0
    failed: int = 0
    exits: int = 0
    nanoseconds: int = 0

    def __post_init__(self) -> None:
        condition, action = self.condition, self.action
        recovers = self.ignore_failure or bool(self.on_failure)

        @inline
        def step(document: Document) -> None:
            if condition:
                holds = condition(document)
                if not holds:
                    self.skipped += document.counted
                    return
            if recovers:
                try:
                    action(document)
                except Exception as error:
                    self._recover(document, error)
            else:
                action(document)

        self.step: Step = step if condition or recovers else action
        """Runs it without a trace."""

    def run(self, document: Document) -> None:
        if document.trace is None:
            self.step(document)
        else:
            self._run_traced(document, document.trace)

    def _recover(self, document: Document, error: Exception) -> None:
        if not (self.ignore_failure or self.on_failure):
            raise error
        if not self.ignore_failure:
            _handle(self.on_failure, document, self.blame(document, error, self.type))
        self.failed += document.counted

    def blame(self, document: Document, error: Exception, kind: str | None = None) -> ElasticError:
        """The error to report, marked with the innermost processor that it passed."""
        failure = _as_ingest_error(error)
        if "processor_type" not in failure.details:
            failure.details["processor_type"] = kind or ("conditional" if self.condition else self.type)
            if self.tag is not None:
                failure.details["processor_tag"] = self.tag
            if document.pipeline not in (None, UNSTORED_PIPELINE):
                failure.details["pipeline_origin"] = document.pipeline
        return failure

    def _run_traced(self, document: Document, trace: list[dict[str, Json]]) -> None:
        labels = {"processor_type": self.type, "tag": self.tag, "description": self.description}
        result: dict[str, Json] = {name: label for name, label in labels.items() if label is not None}
        result["status"] = "success"
        trace.append(result)
        started = False
        try:
            if self.condition:
                result["if"] = {"condition": self.condition_source, "result": self.condition(document)}
                if not result["if"]["result"]:
                    result["status"] = "skipped"
                    return
            started = True
            self.action(document)
        except Exit as leaving:
            if trace[-1] is result:
                result |= {"status": "dropped"} if isinstance(leaving, Drop) else {"doc": document.to_json()}
            raise
        except Exception as error:
            report = {"error": _as_ingest_error(error).to_json()}
            if trace[-1] is not result:
                pass  # a processor of a nested pipeline has reported it
            elif started and self.ignore_failure:
                result |= {"status": "error_ignored", "ignored_error": report, "doc": document.to_json()}
            else:
                result |= {"status": "error", **report}
            if not started:
                raise
            self._recover(document, error)
        else:
            if self.type != "pipeline":
                result["doc"] = document.to_json()

    def run_timed(self, document: Document) -> None:
        start = perf_counter_ns()
        try:
            self.run(document)
        finally:
            self.nanoseconds += (perf_counter_ns() - start) * TIMED_EVERY


def _as_ingest_error(error: Exception) -> ElasticError:
    if isinstance(error, ElasticError):
        return error
    if isinstance(error, RecursionError):
        return IllegalArgumentError("the document contains itself, or nests too deeply")
    if isinstance(error, ValueError):
        return IllegalArgumentError(str(error))
    return ElasticError(f"{type(error).__name__}: {error}")


def _handle(handlers: list[Processor], document: Document, failure: ElasticError) -> None:
    scratch = document.ingest
    facts = {name: failure.details.get(detail) for name, detail in _FAILURE_DETAILS.items()}
    facts["on_failure_message"] = failure.reason
    outer = {name: scratch[name] for name in facts if name in scratch}
    scratch.update(facts)
    try:
        for handler in handlers:
            try:
                handler.run(document)
            except Exception as error:
                raise handler.blame(document, error) from None
    finally:
        for name in facts:
            scratch.pop(name, None)
        scratch.update(outer)


class Pipeline:
    """A compiled pipeline. Use it from one thread at a time."""

    def __init__(
        self,
        name: str | None,
        processors: list[Processor],
        on_failure: list[Processor],
        *,
        typed: bool,
        enrich_policies: frozenset[str],
    ) -> None:
        self.name = name
        self.enrich_policies = enrich_policies
        """The policies that its processors use, those in handlers included."""
        self._processors = processors
        self._on_failure = on_failure
        self._typed = typed
        self._run_quickly = self._in_turn([processor.step for processor in processors])
        self._run_timed = self._in_turn([processor.run_timed for processor in processors])
        self._run_traced = self._in_turn([processor.run for processor in processors])
        self._count = self._reported_count = self._failed = 0

    def run(self, document: Document) -> bool:
        """Change `document` in place. False means that it was dropped; a failure raises ElasticError."""
        document.pipeline = self.name
        watchdog.subject = document
        try:
            if self._typed:
                document.typed = True
            try:
                self._run_processors(document)
            except Reroute:
                document.rerouted = True
            if self._typed:
                settle_members(document.source)
                document.typed = False
        except Drop:
            return False
        except Abort as abort:
            raise abort.error from None
        finally:
            watchdog.subject = None
        return True

    def run_nested(self, document: Document) -> None:
        """Run as a step of the document's current pipeline."""
        callers, caller = document.callers, document.pipeline
        if self.name == caller or self.name in callers:
            raise ElasticError(f"Cycle detected for pipeline: {self.name}", type="illegal_state_exception")
        if len(callers) >= MAX_PIPELINE_NESTING:
            raise IllegalArgumentError(f"pipelines nest deeper than [{MAX_PIPELINE_NESTING}]")
        document.callers, document.pipeline = (*callers, caller), self.name
        try:
            self._run_processors(document)
        finally:
            document.callers, document.pipeline = callers, caller

    def _run_processors(self, document: Document) -> None:
        if not document.counted:
            self._run_traced(document)
            return
        self._count = count = self._count + 1
        if count % TIMED_EVERY:
            self._run_quickly(document)
            return
        if count == FLATTENED_AFTER:
            self.flatten()
        self._run_timed(document)

    def flatten(self) -> None:
        """Spend some time now to run each further document more quickly."""
        with watchdog.watching(None):
            self._run_quickly = flattened(self._run_quickly)

    def _in_turn(self, steps: list[Step]) -> Step:
        turns = list(zip(self._processors, steps, strict=True))

        @inline
        def run_all(document: Document) -> None:
            try:
                for processor, step in turns:
                    current = processor
                    step(document)
            except Exit as leaving:
                current.exits += document.counted
                if not isinstance(leaving, Terminate):
                    raise
            except Abort:
                self._count_failure(document, current)
                self._failed += document.counted
                raise
            except Exception as error:
                self._count_failure(document, current)
                self._recover(document, current.blame(document, error))

        return run_all

    def _count_failure(self, document: Document, processor: Processor) -> None:
        processor.exits += document.counted
        processor.failed += document.counted

    def _recover(self, document: Document, failure: ElasticError) -> None:
        try:
            if not self._on_failure:
                raise failure from None
            with suppress(Terminate):
                _handle(self._on_failure, document, failure)
        except (ElasticError, Abort):
            self._failed += document.counted
            raise

    def take_stats(self) -> PipelineStats:
        """The figures since the last call."""
        reached = self._count - self._reported_count
        stats = PipelineStats(Stats(reached, self._failed))
        self._reported_count, self._failed = self._count, 0
        for processor in self._processors:
            name = f"{processor.type}:{processor.tag}" if processor.tag else processor.type
            figures = Stats(reached - processor.skipped, processor.failed, processor.nanoseconds)
            stats.processors.append((name, "conditional" if processor.condition else processor.type, figures))
            stats.total.nanoseconds += processor.nanoseconds
            reached -= processor.exits
            processor.skipped = processor.failed = processor.exits = processor.nanoseconds = 0
        return stats

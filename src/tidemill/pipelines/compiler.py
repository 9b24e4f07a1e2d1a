"""Turns a pipeline's definition into processors, refusing whatever is malformed."""

from tidemill.painless.errors import ElasticError, ParseError
from tidemill.painless.watchdog import watchdog
from tidemill.pipelines.environment import Environment
from tidemill.pipelines.flow import Pipeline, Processor
from tidemill.pipelines.options import Compilation, Options
from tidemill.pipelines.processors import factory
from tidemill.values.json import Json

MAX_PROCESSOR_NESTING = 30


def compile_pipeline(definition: Json, environment: Environment, name: str | None = None) -> Pipeline:
    """Compile the body of a `PUT /_ingest/pipeline/{name}`, which is left unchanged. Raises ElasticError."""
    if not isinstance(definition, dict):
        raise ParseError("a pipeline must be an object")
    compilation = Compilation(environment, _compile_processors)
    options = Options(definition, compilation)
    options.optional_text("description")
    options.integer("version", 0, -(2**31), 2**31 - 1)
    options.of_type("_meta", dict, {})
    options.flag("deprecated")
    access = options.choice("field_access_pattern", ("classic", "flexible"), "classic")
    compilation.flexible_paths = access == "flexible"
    try:
        with watchdog.watching(None):  # a nested pipeline may compile while a document waits for it
            processors = _compile_located("processors", options.of_type("processors", list), compilation)
            on_failure = _compile_located("on_failure", _handlers(options), compilation)
    except RecursionError:
        raise ParseError("the pipeline nests too deeply") from None
    options.refuse_unread("pipeline" if name is None else f"pipeline [{name}]")
    policies = frozenset(compilation.enrich_policies)
    return Pipeline(name, processors, on_failure, typed=compilation.typed, enrich_policies=policies)


def _compile_located(name: str, entries: list[Json], compilation: Compilation) -> list[Processor]:
    """An error says which of a pipeline's own entries holds the fault, as a JSON pointer."""
    processors = []
    for index, entry in enumerate(entries):
        try:
            processors += _compile_processors([entry], compilation)
        except ElasticError as error:
            error.details["processor_location"] = f"/{name}/{index}"
            raise
    return processors


def _handlers(options: Options) -> list[Json]:
    entries = options.value("on_failure", None)
    if entries is None:
        return []
    if not isinstance(entries, list) or not entries:
        raise options.error("on_failure", "must be a list of at least one processor")
    return entries


def _compile_processors(entries: list[Json], compilation: Compilation) -> list[Processor]:
    if not all(isinstance(entry, dict) for entry in entries):
        raise ParseError("each processor must be an object")
    if compilation.depth >= MAX_PROCESSOR_NESTING:
        raise ParseError(f"processors nest deeper than [{MAX_PROCESSOR_NESTING}]")
    compilation.depth += 1
    processors = [_compile_one(kind, body, compilation) for entry in entries for kind, body in entry.items()]
    compilation.depth -= 1
    return processors


def _compile_one(kind: str, body: Json, compilation: Compilation) -> Processor:
    if kind == "script" and isinstance(body, str):
        body = {"source": body}
    tag = None
    try:
        build = factory(kind)
        if not isinstance(body, dict):
            raise ParseError(f"the options of processor [{kind}] must be an object")
        options = Options(body, compilation)
        tag = options.optional_text("tag")
        condition = condition_source = None
        if (script := options.value("if", None)) is not None:
            from tidemill.pipelines.processors.scripts import compile_condition  # Painless loads on first use

            condition, condition_source = compile_condition(script, compilation)
        description, ignore_failure = options.optional_text("description"), options.flag("ignore_failure")
        handlers = _handlers(options)
        on_failure = _compile_processors(handlers, compilation) if handlers else []
        action = build(options)
        options.refuse_unread(f"processor [{kind}]")
    except ElasticError as error:
        if "processor_type" not in error.details:
            error.details |= {"processor_type": kind} | ({"processor_tag": tag} if tag else {})
        raise
    return Processor(kind, tag, description, action, condition, condition_source, ignore_failure, on_failure)

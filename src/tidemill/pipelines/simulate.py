"""Runs sample documents through a pipeline and reports what became of them. Nothing is counted."""

from collections.abc import Iterator

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError
from tidemill.painless.java.values import deep_copy
from tidemill.pipelines.compiler import compile_pipeline
from tidemill.pipelines.document import METADATA_FIELDS, Document
from tidemill.pipelines.environment import Environment
from tidemill.pipelines.flow import UNSTORED_PIPELINE, Pipeline
from tidemill.values.json import Json

_DEFAULT_METADATA = {"_index": "_index", "_id": "_id", "_version": -3}


def simulate(
    request: Json, environment: Environment, name: str | None = None, *, verbose: bool = False
) -> Iterator[Json]:
    """Each document's outcome in the stored pipeline `name`, or else in the one that the request has."""
    if not isinstance(request, dict):
        raise ParseError("the request body must be an object")
    if name is None:
        if "pipeline" not in request:
            raise ParseError("[pipeline] required property is missing")
        pipeline = compile_pipeline(request["pipeline"], environment, UNSTORED_PIPELINE)
    elif stored := environment.pipeline(name):
        pipeline = stored
    else:
        raise IllegalArgumentError(f"pipeline [{name}] does not exist")
    samples = request.get("docs")
    if not isinstance(samples, list):
        raise ParseError("[docs] required property is missing, or is not a list")
    if not samples:
        raise IllegalArgumentError("must specify at least one document in [docs]")
    for sample in samples:
        _document(sample)  # a faulty one refuses the whole request, before any outcome is sent
    documents = map(_document, samples)
    return ((_trace if verbose else _outcome)(pipeline, document) for document in documents)


def _document(sample: Json) -> Document:
    if not isinstance(sample, dict):
        raise IllegalArgumentError("malformed [docs] section, should include an inner object")
    if not isinstance(sample.get("_source"), dict):
        raise ParseError("[_source] required property is missing, or is not an object")
    document = Document(deep_copy(sample["_source"]), dict(_DEFAULT_METADATA))
    document.counted = False
    for name, value in sample.items():
        if name in METADATA_FIELDS:
            document.set_metadata(name, value)
    return document


def _outcome(pipeline: Pipeline, document: Document) -> Json:
    try:
        if not pipeline.run(document):
            return None
        document.pipeline = None
        return {"doc": document.to_json()}
    except ElasticError as error:
        return {"error": error.to_json()}


def _trace(pipeline: Pipeline, document: Document) -> Json:
    results = document.trace = []
    try:
        pipeline.run(document)
    except ElasticError as error:
        if results and results[-1]["status"] != "error":  # it struck between or above the processors
            results[-1] |= {"status": "error", "error": error.to_json()}
    return {"processor_results": results}

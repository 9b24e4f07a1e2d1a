"""Runs documents through pipelines for the tests of this folder."""

from tidemill.painless.errors import ElasticError
from tidemill.pipelines import Document, Environment, compile_pipeline


class Server(Environment):
    def __init__(self):
        self.pipelines, self.scripts = {}, {}

    def put(self, name, *processors, **members):
        self.pipelines[name] = compile_pipeline({"processors": list(processors), **members}, self, name)
        return self.pipelines[name]

    def pipeline(self, name):
        return self.pipelines.get(name)

    def stored_script(self, name):
        return self.scripts.get(name)


def run(processors, source=None, environment=None, **members):
    """The resulting source, or None if the document was dropped."""
    processors = processors if isinstance(processors, list) else [processors]
    pipeline = compile_pipeline({"processors": processors, **members}, environment or Environment(), "test")
    document = Document(dict(source or {}), {"_index": "logs", "_id": "1"})
    return document.source if pipeline.run(document) else None


def outcome(kind, given, **options):
    """What a processor makes of the field `v`: its new value, or the type of its error."""
    try:
        return run({kind: {"field": "v", **options}}, {"v": given})["v"]
    except ElasticError as error:
        return error.type


def same(left, right):
    """Equality that tells 1, 1.0 and true apart, and plain values from subclasses."""
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right


IAE = "illegal_argument_exception"

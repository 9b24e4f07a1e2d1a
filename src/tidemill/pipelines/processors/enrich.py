"""The enrich processor: places the reference documents that a policy's look-up finds."""

from typing import Any

from tidemill.painless.java.values import settle
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.values.missing import MISSING

MAX_MATCHES = 128


def build_enrich(options: Options) -> Step:
    policy = options.text("policy_name")
    fields = [options.field_at(text, templated=True) for text in options.texts("field", or_one=True)]
    target = options.field("target_field", templated=True)
    ignore_missing, override = options.flag("ignore_missing"), options.flag("override", True)
    max_matches = options.integer("max_matches", 1, 1, MAX_MATCHES)
    relation = options.choice(
        "shape_relation", ("intersects", "disjoint", "within", "contains"), "intersects"
    )
    look_up = options.compilation.environment.enrich_lookup(policy, max_matches, relation)
    options.compilation.enrich_policies.add(policy)

    def get_all(document: Document) -> Any:
        """A key of several fields is absent or null if any of them is."""
        values = [field.get(document) for field in fields]
        return MISSING if MISSING in values else None if None in values else tuple(settle(values))

    get, put = fields[0].get if len(fields) == 1 else get_all, target.set

    @inline
    def step(document: Document) -> None:
        key = get(document)
        if key is MISSING:
            if not ignore_missing:
                for field in fields:
                    field.require(document)
        elif key is not None and (override or target.get(document) is MISSING):
            matches = look_up(settle(key) if document.typed and type(key) is not tuple else key)
            if matches:
                put(document, matches[0] if max_matches == 1 else matches)

    return step

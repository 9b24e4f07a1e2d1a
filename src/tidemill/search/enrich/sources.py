"""Whether a policy's source indices have the fields that it names."""

from collections.abc import Generator
from contextlib import closing

from tidemill.painless.errors import ElasticError
from tidemill.search.enrich.policy import Policy
from tidemill.search.indices import mappings
from tidemill.search.indices.directory import Index
from tidemill.search.indices.field_types import CONTAINERS, RANGES, Definition, type_of
from tidemill.search.wildcards import SourceFilter
from tidemill.store import JSON, Parts, Store
from tidemill.values.json import Json, loads


def check_match_fields(store: Store, policy: Policy, sources: list[Index]) -> None:
    """Blocks. Other APIs write without mapping, so a field that some document has will do as well."""
    for index in sources:
        for path in policy.match_fields:
            kinds = [type_of(definition) for definition in mappings.along(index.shape.mapping, path)]
            parents = kinds[: path.count(".")]
            if "nested" in parents or set(parents) - CONTAINERS - {"flattened"}:
                fault = "is a sub-field, or lies beneath a nested field"
            elif len(kinds) > len(parents) or policy.live or _some_document_has(store, index, path):
                continue
            else:
                fault = "is neither in its mapping nor in any of its documents"
            raise ElasticError(f"the match field [{path}] of the source index [{index.name}] {fault}")


def _some_document_has(store: Store, index: Index, path: str) -> bool:
    with closing(_documents(store, [index])) as documents:
        return any(mappings.values_at(document, path) for document in documents)


def absent_fields(store: Store, policy: Policy, sources: list[Index]) -> list[str]:
    """Blocks. The enrich fields that no document has, which may be misspelt."""
    unseen = {field: SourceFilter([field]).apply for field in policy.enrich_fields}
    with closing(_documents(store, sources)) as documents:
        for document in documents:
            if isinstance(document, dict):
                unseen = {field: cut for field, cut in unseen.items() if not cut(document)}
            if not unseen:
                break
    return list(unseen)


def _documents(store: Store, sources: list[Index]) -> Generator[Json, None, None]:
    now, parts = store.clock.now(), Parts(seqs=False, metadata=False)
    with store.snapshot() as reader:
        for index in sources:
            for page in reader.scan(index.collection.id, now, parts):
                for kind, body in zip(page.kinds, page.bodies, strict=True):
                    if kind == JSON:
                        yield loads(body)


def range_field(policy: Policy, sources: list[Index]) -> Definition:
    """The one range type, and date format, that the match field has in every source."""
    [path] = policy.match_fields
    found: list[Definition] = []
    for index in sources:
        definition = dict(mappings.fields(index.shape.mapping)).get(path, {})
        if type_of(definition) not in RANGES:
            raise ElasticError(
                f"field [{path}] of index [{index.name}] must be mapped as one of {sorted(RANGES)}"
            )
        found.append({name: definition[name] for name in ("type", "format") if name in definition})
    if any(other != found[0] for other in found):
        raise ElasticError(f"the source indices map the field [{path}] in different ways")
    return found[0] if found else {"type": "long_range"}

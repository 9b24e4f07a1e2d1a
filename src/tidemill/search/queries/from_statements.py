"""Answers `SEARCH()` in SQL++, for the very documents that the statement sees.

The text index may be further on than the statement's snapshot, and has none of its pending writes. Those
documents are left out of the index's hits, and searched in a small index that is made for the purpose.
"""

from collections.abc import Iterator
from dataclasses import replace

from tidemill.documents.reads import Scan
from tidemill.feed.local import pages_between
from tidemill.painless.errors import ElasticError
from tidemill.query.errors import Code, QueryError
from tidemill.query.run import Run
from tidemill.query.text_search import TextHit
from tidemill.search.indices import mappings
from tidemill.search.indices.directory import Index
from tidemill.search.queries.couchbase import Request
from tidemill.search.queries.selection import Hits, compile_filter
from tidemill.search.queries.target import Reading, Search, Sources, Target
from tidemill.search.wildcards import matches
from tidemill.store import JSON, WITHOUT_BODIES, Document, Reader
from tidemill.store.bridge import Bridge
from tidemill.text import tree as t
from tidemill.values.json import Json, loads

_PATCH = "patch"


def search_for_statement(
    sources: Sources, run: Run, collection: int, field: str | None, written: Json
) -> Iterator[TextHit]:
    try:
        with Reading(sources, None, run) as reading:
            yield from _hits(
                reading, run, sources.schemas.index_of(collection), Request.parse(written, field)
            )
    except ElasticError as error:
        raise QueryError(Code.EVALUATION, f"SEARCH() failed: {error.reason}") from None


def _hits(reading: Reading, run: Run, index: Index, request: Request) -> Iterator[TextHit]:
    from tidemill.text.index import in_memory

    collection, snapshot = index.collection.id, run.snapshot
    heads = snapshot.reader.heads(collection)
    probe = Target(Search([index], request.translate), 0, reading)
    probe.matches(probe.query)
    differing = set(snapshot.pending(collection))
    if probe.followed() != heads:
        later = reading.sources.store.read(lambda reader: _keys_changed(reader, collection, heads))
        differing |= Bridge(reading.sources.loop).wait(later, run.check)
    indices, frozen = [index], {index.name: probe.snapshot()}
    if seen := [
        each for page in snapshot.fetch(collection, list(differing), named=False) for each in page.documents
    ]:
        indices.append(replace(index, name=f"{index.name}/{_PATCH}"))
        frozen[indices[-1].name] = in_memory(seen, probe.schema)
    search = Search(indices, request.translate, track_scores=True, frozen=frozen, is_one_corpus=True)
    targets = [Target(search, number, reading) for number in range(len(indices))]
    queries = [target.query for target in targets]
    if differing:
        queries[0] = t.Bool(must=(queries[0],), must_not=(t.Keys(tuple(differing)),))
    matching = compile_filter(request.translate, index)
    scan = Scan(collection, heads, lambda page: matching(page.documents))
    if snapshot.records_reads:
        snapshot.reads.note_scan(scan)
    for hit in Hits(targets, queries, request.sort).read(request.offset, request.size):
        scan.note_found([hit.document.key])
        yield TextHit(hit.document.key, hit.score or 0.0, _fields(hit.document, request.fields))


def _keys_changed(reader: Reader, collection: int, since: list[int]) -> set[str]:
    pages = pages_between(reader, collection, since, reader.heads(collection), WITHOUT_BODIES)
    return {key for _, page in pages for key in page.keys}


def _fields(document: Document, patterns: tuple[str, ...]) -> dict[str, Json] | None:
    if not patterns or document.kind != JSON:
        return None
    source = loads(document.body)
    found = {
        path: mappings.values_at(source, path) for path in _leaf_paths(source, "") if matches(path, patterns)
    }
    return {path: values[0] if len(values) == 1 else values for path, values in found.items()}


def _leaf_paths(value: Json, path: str) -> Iterator[str]:
    if type(value) is dict:
        for name, member in value.items():
            yield from _leaf_paths(member, f"{path}.{name}" if path else name)
    elif type(value) is list:
        for item in value:
            yield from _leaf_paths(item, path)
    elif value is not None:
        yield path

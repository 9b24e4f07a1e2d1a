"""Trying unsaved code on a few documents, with the index kept in memory."""

import time
from collections.abc import Sequence
from typing import Annotated

import msgspec

from tidemill.store import Page, Reader
from tidemill.store.bridge import Bridge
from tidemill.values.json import Json
from tidemill.views.answering import answer, describe_failures
from tidemill.views.definition import Code
from tidemill.views.errors import BadQuery
from tidemill.views.mapping import map_pages
from tidemill.views.reducers import Reducer
from tidemill.views.selection import Selection
from tidemill.views.tree import Tree, TreeWriter

PREVIEW_SECONDS = 2.0
DEFAULT_DOCUMENTS = 100
MAX_DOCUMENTS = 1000
# A preview ends early at a document that is stopped, or past one of these.
MAX_SECONDS = 10
MAX_BYTES = 16 << 20


class Sample(msgspec.Struct):
    """The documents with these ids, or else the first ones by id."""

    ids: Annotated[list[str], msgspec.Meta(max_length=MAX_DOCUMENTS)] | None = None
    sample: Annotated[int, msgspec.Meta(ge=1, le=MAX_DOCUMENTS)] = DEFAULT_DOCUMENTS

    def read(self, reader: Reader, collection: int, now: float) -> Page:
        if self.ids is None:
            return reader.key_range(collection, now, "", None, self.sample)
        documents, size = [], 0
        for page in reader.fetch(collection, list(dict.fromkeys(self.ids))):
            documents += [document for document in page.documents if document.is_live(now)]
            if (size := size + len(page.body_column)) > MAX_BYTES:
                break
        return Page.of(documents)


class _Nodes(list[bytes]):
    def take(self, nodes: Sequence[int]) -> list[bytes]:
        return [self[node] for node in nodes]

    def add(self, node: bytes) -> int:
        self.append(node)
        return len(self) - 1


def _tree(rows: list[bytes], reducer: Reducer | None = None) -> Tree:
    nodes = _Nodes()
    writer = TreeWriter(None, nodes, reducer)
    writer.merge(sorted(rows))
    return Tree(writer.root, nodes.__getitem__)


def preview(bridge: Bridge, code: Code, page: Page, selection: Selection) -> dict[str, Json]:
    documents, emitted, failures, log = 0, [], [], []
    deadline = time.monotonic() + MAX_SECONDS
    for mapped in map_pages(bridge, code.map, [(0, page)] if page else [], 0):
        documents += mapped.documents
        emitted += mapped.emitted
        failures += mapped.failures
        log += mapped.log
        if mapped.stopped or time.monotonic() > deadline or sum(map(len, emitted)) > MAX_BYTES:
            break
    reducer = code.reducer(bridge, None)
    result = bytearray()
    for piece in answer(_tree(emitted, reducer), selection, reducer):
        result += piece
        if len(result) > 4 * MAX_BYTES:
            raise BadQuery("The answer is too large for a preview: set a limit")
    return {
        "documents": documents,
        "result": msgspec.Raw(result),
        "failures": describe_failures(_tree(failures)),
        "one_pass": reducer and reducer.one_pass,
        "log": log,
    }

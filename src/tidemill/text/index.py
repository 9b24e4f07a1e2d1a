"""One collection's text index: Tantivy's files, and beside them `state` with the layout and the checkpoint.

Tantivy's commit cannot carry the state. So new slots are saved before the commit that uses them, and the
checkpoint after it. A crash in between repeats some changes, and each replaces its key's rows anyway.
"""

import ctypes
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from pathlib import Path

import msgspec
import tantivy

from tidemill import tuning
from tidemill.feed.local import Redefined
from tidemill.store import DELETED, Document, Page
from tidemill.text import layout as names
from tidemill.text.analysis import GAP
from tidemill.text.integrity import Damaged, Verifier
from tidemill.text.layout import Layout, position_of
from tidemill.text.rows import Mapping, RowMaker
from tidemill.text.snapshot import MAX_INHERITED_CHANGES, TextSnapshot
from tidemill.text.table import Row
from tidemill.text.tree import EVERYTHING

SMALLEST_WRITER_BYTES = 15_000_000
IDLE_WRITER_SECONDS = 10
ROWS_BETWEEN_TRIMS = 100_000


class _State(msgspec.Struct):
    layout: Layout
    checkpoint: bytes | None


def _open(layout: Layout, folder: Path | None) -> tantivy.Index:
    index = tantivy.Index(layout.schema(), str(folder) if folder else None)
    index.config_reader("manual")
    splitter = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
    index.register_tokenizer(names.TOKENIZER, splitter.filter(tantivy.Filter.custom_stopword([GAP])).build())
    return index


def _write(writer: tantivy.IndexWriter, schema: tantivy.Schema, rows: Iterable[Row]) -> None:
    for document in map(tantivy.Document.from_dict, rows, repeat(schema)):
        writer.add_document(document)


def _trim_memory() -> None:
    """Each commit starts a new thread, and glibc would keep what each has freed in an arena of its own."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def in_memory(documents: Sequence[Document], mapping: Mapping) -> TextSnapshot:
    """An index of just these documents, which must be live."""
    layout = Layout(keeps_long_keywords=True)
    rows = RowMaker(layout, mapping).rows(documents, range(len(documents)))
    layout.fix_capacity(Layout())
    index = _open(layout, None)
    writer = index.writer(SMALLEST_WRITER_BYTES, 1)
    _write(writer, index.schema, rows)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return TextSnapshot(index, layout, None)


class TextIndex:
    """A local follower's copy. `snapshot` is what it last committed, and any thread may search that."""

    def __init__(
        self, folder: Path, partitions: int, mapping: Callable[[], Mapping], earlier: Layout
    ) -> None:
        self.snapshot: TextSnapshot | None = None
        self._folder, self._partitions, self._mapping, self._earlier = folder, partitions, mapping, earlier
        self._state = _State(Layout(keeps_long_keywords=earlier.keeps_long_keywords), None)
        self._saved_columns: tuple[object, ...] = ()
        self._maker: RowMaker | None = None
        self._index: tantivy.Index | None = None
        self._writer: tantivy.IndexWriter | None = None
        self._committed_at: float | None = None  # None while there is more to commit
        self._lock = threading.Lock()
        self._verifier = Verifier(folder)
        self._untrimmed_rows = 0
        self._changed_keys: list[str] = []  # since the last commit, unless they are too many to be of use

    def load(self) -> bytes | None:
        if not any(self._folder.iterdir()):
            return None
        content = (self._folder / "state").read_bytes()
        if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
            raise Damaged("the state fails its checksum")
        self._state = msgspec.json.decode(content[4:], type=_State)
        layout, checkpoint = self._state.layout, self._state.checkpoint
        if layout.format != names.FORMAT:
            raise Redefined("it was made by another release")
        if not checkpoint or not tantivy.Index.exists(str(self._folder)):
            raise ValueError("the text index is unfinished")
        self._verifier.verify()
        self._index = _open(layout, self._folder)
        self._publish(self._index)
        return checkpoint

    def add(self, partition: int, page: Page) -> None:
        mapping = self._mapping()
        if self._maker is None or self._maker.mapping is not mapping:
            self._maker = RowMaker(self._state.layout, mapping)
        live = [document for document in page.documents if document.kind < DELETED]
        rows = self._maker.rows(live, [position_of(each.seq, partition, self._partitions) for each in live])
        with self._lock:
            self._committed_at = None
            index, writer = self._opened()
            if self.snapshot:  # before the first commit there is nothing to replace
                self.snapshot.check_files()
                keys = self.snapshot.part.keyed(page.keys)
                if self.snapshot.part.count(keys):  # a deletion costs the commit a search of every segment
                    writer.delete_documents_by_query(keys)
                if len(self._changed_keys) <= MAX_INHERITED_CHANGES:
                    self._changed_keys += page.keys
            _write(writer, index.schema, rows)
            self._untrimmed_rows += len(live)

    def commit(self, checkpoint: bytes) -> None:
        layout = self._state.layout
        with self._lock:
            # A merge would copy damage into a file with a checksum of its own.
            self.verify(thoroughly=False)
            index, writer = self._opened()
            columns = (dict(layout.slots), dict(layout.paths))
            if columns != self._saved_columns:
                self._save(durably=True)
                self._saved_columns = columns
            writer.commit()
            self._state.checkpoint = checkpoint
            self._save(durably=False)
            self._publish(index)
            self._committed_at = time.monotonic()
            if self._untrimmed_rows >= ROWS_BETWEEN_TRIMS:
                self._untrimmed_rows = 0
                _trim_memory()

    def count(self) -> int:
        if self.snapshot is None:
            return 0
        self.snapshot.check_files()
        return self.snapshot.search(EVERYTHING, 0, lambda: None).count()

    def verify(self, *, thoroughly: bool) -> None:
        """Raises Damaged."""
        if self.snapshot:
            self._verifier.verify(thoroughly=thoroughly)

    def rest(self) -> None:
        """Give up the writer's threads and memory if nothing has been written for a while."""
        with self._lock:
            if not self._committed_at or time.monotonic() < self._committed_at + IDLE_WRITER_SECONDS:
                return
            if self._writer and self._index:
                writer, self._writer = self._writer, None
                writer.wait_merging_threads()
                self._publish(self._index)  # merged segments are quicker, and free the files of their parts
                _trim_memory()

    def close(self) -> None:
        with self._lock:
            writer, self._writer, self._index = self._writer, None, None
            if writer:  # a merge would go on writing, into the folder of the next build
                writer.wait_merging_threads()

    def _opened(self) -> tuple[tantivy.Index, tantivy.IndexWriter]:
        if self._index is None:
            self._state.layout.fix_capacity(self._earlier)
            self._index = _open(self._state.layout, self._folder)
        if self._writer is None:
            self._writer = self._index.writer(max(tuning.TEXT_WRITER_BYTES, SMALLEST_WRITER_BYTES), 1)
        return self._index, self._writer

    def _save(self, *, durably: bool) -> None:
        draft, content = self._folder / "state.new", msgspec.json.encode(self._state)
        with draft.open("wb") as file:
            file.write(zlib.crc32(content).to_bytes(4) + content)
            if durably:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self._folder / "state")

    def _publish(self, index: tantivy.Index) -> None:
        index.reload()
        frozen = msgspec.convert(msgspec.to_builtins(self._state.layout), Layout)
        snapshot = TextSnapshot(index, frozen, self._state.checkpoint, self._verifier.guard())
        if self.snapshot:
            snapshot.inherit_points(self.snapshot, self._changed_keys)
        self.snapshot, self._changed_keys = snapshot, []

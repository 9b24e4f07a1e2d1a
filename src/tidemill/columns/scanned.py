"""Tables for one piece of work on collections that have no columns, and need none afterwards.

One scan shreds just the fields that the work names, into a file with a line of JSON arrays for each page.
That takes a third of the time of making all columns, and leaves nothing to keep current.
"""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple, TypeVar

import msgspec

from tidemill.columns.duck import Parameters
from tidemill.columns.files import Manifest, Version
from tidemill.columns.lens import Lens
from tidemill.columns.schema import EXPIRY, KEY, POSITION, Column, FieldPath, Summary, Unsupported
from tidemill.columns.shredding import Documents
from tidemill.columns.tables import Columns, Table
from tidemill.feed.local import Check, pages_between
from tidemill.store import Page, Parts, Reader
from tidemill.store.interface import PAGE_ROWS
from tidemill.values.json import JsonError, dumps

T = TypeVar("T")


class Wanted(NamedTuple):
    fields: Collection[str]
    keys: bool


class ScannedTable(Table):
    """It counts expired documents too."""

    def __init__(
        self, pages: Iterator[tuple[int, Page]], wanted: Wanted, file: IO[bytes], check: Check
    ) -> None:
        self.files = Version(Path(), Manifest(), {})
        self._path, self._summary = file.name, Summary.of_only(wanted.fields)
        self._absent = {EXPIRY} if wanted.keys else {EXPIRY, KEY}
        self._longest_line = 0
        for partition, page in pages:
            check()
            (documents := Documents()).add(partition, page)
            if documents.count:
                columns = documents.columns(self._summary).items()
                line = dumps({it.name: msgspec.Raw(array) for it, array in columns if it not in self._absent})
                file.writelines([line, b"\n"])
                self._longest_line = max(self._longest_line, len(line) + 1)
        file.flush()

    def summaries(self, path: FieldPath) -> tuple[Summary, Summary]:
        return self._summary.find(path), Summary()

    def select(self, columns: list[Column], now: float, parameters: Parameters) -> str:
        if not self._absent.isdisjoint(columns):
            raise Unsupported("the scan left that out")
        columns = list(dict.fromkeys([POSITION, *columns]))
        types = ", ".join(f"{each.name}: '{each.type}[]'" for each in columns)
        listed = ", ".join(f"unnest({each.name}) AS {each.name}" for each in columns)
        return (
            f"SELECT {listed} FROM read_json({parameters.bind(self._path)}, columns = {{{types}}}, "
            f"format = 'newline_delimited', maximum_object_size = {self._longest_line + 1:d}, "
            "hive_partitioning = false)"
        )


class ScannedColumns(ExitStack):
    """Stands in for `Columns` while one snapshot is read. It uses those that exist, and makes none."""

    def __init__(self, columns: Columns, wanted: Mapping[int, Wanted]) -> None:
        super().__init__()
        self.followers, self.instances, self.statements = (
            columns.followers,
            columns.instances,
            columns.statements,
        )
        self._columns, self._wanted = columns, wanted

    def follow(self, collection: int, lens: Lens) -> None:
        pass

    def table(self, reader: Reader, collection: int, lens: Lens, beside: int, check: Check) -> Table:
        if self.followers.has(collection):
            with suppress(Unsupported):
                return self._columns.table(reader, collection, lens, 0, check)
        wanted, heads = self._wanted[collection], reader.heads(collection)
        parts = Parts(keys=wanted.keys, metadata=False)
        pages = pages_between(reader, collection, [0] * len(heads), heads, parts, PAGE_ROWS)
        try:
            file = self.enter_context(NamedTemporaryFile(dir=self.instances.spill_folder()))  # noqa: SIM115
            with ThreadPoolExecutor(1, "tidemill-scan") as thread:  # It ends before the reader does.
                return ScannedTable(_read_ahead(pages, thread), wanted, file, check)
        except (OSError, JsonError) as error:
            raise Unsupported(str(error)) from error


def _read_ahead(items: Iterator[T], thread: ThreadPoolExecutor) -> Iterator[T]:
    """The store reads without the GIL, so it can get the next page while one is parsed."""
    coming = thread.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = thread.submit(next, items, None)
        yield item

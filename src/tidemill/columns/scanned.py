"""Tables for one piece of work on collections that have no columns, and need none afterwards.

One scan shreds just the fields that the work names, into staging files.
That is quicker than making all columns, and leaves nothing to keep current.
"""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tidemill.columns.duck import Parameters
from tidemill.columns.files import Manifest, Version
from tidemill.columns.lens import Lens
from tidemill.columns.schema import EXPIRY, KEY, POSITION, Column, FieldPath, Summary, Unsupported
from tidemill.columns.shredding import Documents
from tidemill.columns.staging import FILE_BYTES, Staging
from tidemill.columns.tables import Columns, Table
from tidemill.feed.local import PAGE_ROWS, Check, pages_between
from tidemill.store import Page, Parts, Reader
from tidemill.values.json import JsonError

# Each read waits several times for the GIL, so only long ones get on while a page is shredded.
MOST_PAGE_ROWS = 16_384


class Wanted(NamedTuple):
    fields: Collection[str]
    keys: bool


class ScannedTable(Table):
    """It counts expired documents too."""

    def __init__(self, wanted: Wanted, folder: Path) -> None:
        self.files = Version(Path(), Manifest(), {})
        self._staging, self._summary = Staging(folder), Summary.of_only(wanted.fields)
        self._absent = {EXPIRY} if wanted.keys else {EXPIRY, KEY}

    def page_rows(self) -> int:
        """Sparse fields take far more room as columns, so pages are long only where those stay small."""
        fitting = FILE_BYTES * self._staging.rows // (self._staging.size + 1)
        return min(max(fitting, PAGE_ROWS), MOST_PAGE_ROWS)

    def fill(self, pages: Iterable[tuple[int, Page]], check: Check) -> None:
        """One page is shredded on another thread while the store reads the next."""
        with ThreadPoolExecutor(1, "tidemill-shredding") as thread:
            shredding = thread.submit(lambda: None)
            for partition, page in pages:
                check()
                shredding.result()
                shredding = thread.submit(self._add, partition, page)
            shredding.result()

    def _add(self, partition: int, page: Page) -> None:
        documents = Documents()
        documents.add(partition, page)
        if documents.count:
            columns = documents.columns(self._summary).items()
            self._staging.add({it: array for it, array in columns if it not in self._absent}, documents.count)

    def summaries(self, path: FieldPath) -> tuple[Summary, Summary]:
        return self._summary.find(path), Summary()

    def select(self, columns: list[Column], now: float, parameters: Parameters) -> str:
        if not self._absent.isdisjoint(columns):
            raise Unsupported("the scan left that out")
        return self._staging.select(dict.fromkeys([POSITION, *columns]), parameters)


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
        try:
            folder = self.enter_context(TemporaryDirectory(dir=self.instances.spill_folder()))
            table = ScannedTable(wanted, Path(folder))
            pages = pages_between(reader, collection, [0] * len(heads), heads, parts, table.page_rows)
            table.fill(pages, check)
            return table
        except (OSError, JsonError) as error:
            raise Unsupported(str(error)) from error

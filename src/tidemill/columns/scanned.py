"""Tables for one piece of work on collections that have no columns, and need none afterwards.

One scan shreds just the fields that the work names, into files with a line of JSON arrays for each page.
That is quicker than making all columns, and leaves nothing to keep current.
"""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from tidemill.columns.duck import Parameters
from tidemill.columns.files import Manifest, Version
from tidemill.columns.lens import Lens
from tidemill.columns.schema import EXPIRY, KEY, POSITION, Column, FieldPath, Summary, Unsupported
from tidemill.columns.shredding import Documents
from tidemill.columns.tables import Columns, Table
from tidemill.feed.local import Check, pages_between
from tidemill.store import Page, Parts, Reader
from tidemill.values.json import JsonError, dumps

# Each of DuckDB's threads reads a file at a time, and takes ten times its size in memory.
FILE_BYTES = 1 << 20


class Wanted(NamedTuple):
    fields: Collection[str]
    keys: bool


class ScannedTable(Table):
    """It counts expired documents too."""

    def __init__(self, wanted: Wanted, folder: Path) -> None:
        self.files = Version(Path(), Manifest(), {})
        self._folder, self._summary = folder, Summary.of_only(wanted.fields)
        self._absent = {EXPIRY} if wanted.keys else {EXPIRY, KEY}
        self._paths: list[Path] = []
        self._room = self._longest_line = 0
        self._start_file()

    def add(self, partition: int, page: Page) -> None:
        documents = Documents()
        documents.add(partition, page)
        if documents.count:
            columns = documents.columns(self._summary).items()
            line = dumps({it.name: msgspec.Raw(array) for it, array in columns if it not in self._absent})
            if self._room <= 0:
                self._start_file()
            with self._paths[-1].open("ab") as file:
                file.writelines([line, b"\n"])
            self._room -= len(line)
            self._longest_line = max(self._longest_line, len(line) + 1)

    def _start_file(self) -> None:
        self._paths.append(self._folder / f"{len(self._paths)}.json")
        self._paths[-1].touch()
        self._room = FILE_BYTES

    def summaries(self, path: FieldPath) -> tuple[Summary, Summary]:
        return self._summary.find(path), Summary()

    def select(self, columns: list[Column], now: float, parameters: Parameters) -> str:
        if not self._absent.isdisjoint(columns):
            raise Unsupported("the scan left that out")
        columns = list(dict.fromkeys([POSITION, *columns]))
        types = ", ".join(f"{each.name}: '{each.type}[]'" for each in columns)
        listed = ", ".join(f"unnest({each.name}) AS {each.name}" for each in columns)
        files = ", ".join(parameters.bind(str(path)) for path in self._paths)
        return (
            f"SELECT {listed} FROM read_json([{files}], columns = {{{types}}}, "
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
        try:
            folder = self.enter_context(TemporaryDirectory(dir=self.instances.spill_folder()))
            table = ScannedTable(wanted, Path(folder))
            for partition, page in pages_between(reader, collection, [0] * len(heads), heads, parts):
                check()
                table.add(partition, page)
            return table
        except (OSError, JsonError) as error:
            raise Unsupported(str(error)) from error

"""Columns on their way to DuckDB: files with a line for each batch, of one JSON array for each column."""

import secrets
from collections.abc import Collection
from pathlib import Path

import msgspec

from tidemill.columns.duck import Parameters
from tidemill.columns.schema import Column
from tidemill.columns.shredding import Columns
from tidemill.values.json import dumps

# Each of DuckDB's threads reads a file at a time, and takes ten times its size in memory.
FILE_BYTES = 1 << 20


class Staging:
    def __init__(self, folder: Path) -> None:
        self.rows = self.size = 0
        self._folder = folder
        self._paths: list[Path] = []
        self._room = self._longest_line = 0

    def add(self, columns: Columns, rows: int) -> None:
        line = dumps({column.name: msgspec.Raw(array) for column, array in columns.items()})
        if self._room <= 0:
            self._paths.append(self._folder / f"{secrets.token_hex(8)}.json")
            self._room = FILE_BYTES
        with self._paths[-1].open("ab") as file:
            file.writelines([line, b"\n"])
        self.rows, self.size, self._room = self.rows + rows, self.size + len(line), self._room - len(line)
        self._longest_line = max(self._longest_line, len(line) + 1)

    def select(self, columns: Collection[Column], parameters: Parameters) -> str:
        """A column that a batch lacks is NULL in its rows."""
        if not self._paths:
            return f"SELECT {', '.join(f'NULL::{sql_type} AS {name}' for name, sql_type in columns)} LIMIT 0"
        types = ", ".join(f"{name}: '{sql_type}[]'" for name, sql_type in columns)
        listed = ", ".join(f"unnest({name}) AS {name}" for name, _ in columns)
        files = ", ".join(parameters.bind(str(path)) for path in self._paths)
        return (
            f"SELECT {listed} FROM read_json([{files}], columns = {{{types}}}, format = 'newline_delimited', "
            f"maximum_object_size = {self._longest_line + 1:d}, hive_partitioning = false)"
        )

    def clear(self) -> None:
        while self._paths:
            self._paths.pop().unlink(missing_ok=True)
        self.rows = self.size = self._room = self._longest_line = 0

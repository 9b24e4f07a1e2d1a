"""DuckDB instances. Each runs one statement at a time, so that each statement has its own memory limit."""

import os
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache, cached

from tidemill.columns.schema import Unsupported
from tidemill.store.bridge import CHECK_SECONDS, result_of
from tidemill.values.json import Json, dumps

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, Statement

IDLE_INSTANCES = 4
STATEMENT_THREADS = 64
PARSED_STATEMENTS = 64
LONGEST_PARSED = 4000  # Parsing by itself holds the GIL, for about 2 ms at this length.
_PARAMETER = re.compile(r"\$(p\d+)")


class Failed(Unsupported):
    """DuckDB gave up, for lack of memory or disk, or on a file or a value."""


class Parameters:
    """The values of one or more statements. Each method gives the SQL that stands for one."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}

    def bind(self, value: object) -> str:
        self._values[name := f"p{len(self._values)}"] = value
        return f"${name}"

    def rows(self, values: list[Json] | bytes, sql_type: str) -> str:
        """One row for each element of a list, or of its JSON, which DuckDB reads far faster."""
        text = values if isinstance(values, bytes) else dumps(values)
        return f"unnest(from_json({self.bind(text.decode())}, '[\"{sql_type}\"]'))"

    def files(self, paths: list[Path]) -> str:
        listed = ", ".join(self.bind(str(path)) for path in paths)
        return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"

    def used_in(self, sql: str) -> dict[str, object]:
        return {name: self._values[name] for name in _PARAMETER.findall(sql)}


class Instance:
    def __init__(
        self, connection: "DuckDBPyConnection", threads: ThreadPoolExecutor, check: Callable[[], None]
    ):
        self._connection, self._threads, self._check = connection, threads, check

    def run(self, sql: str, parameters: Parameters) -> "DuckDBPyConnection":
        """Returns once the first rows can be fetched. Another thread runs it, so that this can stop it."""
        statement = _parsed(self._connection, sql) if len(sql) <= LONGEST_PARSED else sql
        running = self._threads.submit(self._connection.execute, statement, parameters.used_in(sql))
        try:
            return result_of(running, self._check)
        finally:
            while not running.done():
                self._connection.interrupt()
                wait([running], CHECK_SECONDS)


@cached(LRUCache(PARSED_STATEMENTS), key=lambda _, sql: sql, lock=threading.Lock())
def _parsed(connection: "DuckDBPyConnection", sql: str) -> "Statement":
    """Any connection can run it. DuckDB plans anew each time, prepared or not, so no more can be kept."""
    [statement] = connection.extract_statements(sql)
    return statement


class Instances:
    """They reach no file outside the folder, and load no extension."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._idle: list[tuple[DuckDBPyConnection, str]] = []
        self.threads = ThreadPoolExecutor(STATEMENT_THREADS, "tidemill-duckdb")
        self._spills: Path | None = None

    @contextmanager
    def one(
        self, memory_bytes: int, disk_bytes: int, check: Callable[[], None], threads: int | None = None
    ) -> Iterator[Instance]:
        import duckdb

        limits = (
            f"SET memory_limit = '{memory_bytes:d}B'; SET threads = {threads or _cores():d};"
            f"SET max_temp_directory_size = '{disk_bytes:d}B'"
        )
        try:
            try:
                connection, last_limits = self._idle.pop()
            except IndexError:
                connection, last_limits = self._connect(), ""
            is_reusable = True
            try:
                if limits != last_limits:
                    connection.execute(limits)
                yield Instance(connection, self.threads, check)
            except (duckdb.Error, GeneratorExit):
                is_reusable = False  # It may be broken, or hold an unread result.
                raise
            finally:
                if is_reusable and len(self._idle) < IDLE_INSTANCES:
                    self._idle.append((connection, limits))
                else:
                    connection.close()
        except (duckdb.Error, OSError) as error:
            raise Failed(str(error)) from error

    def spill_folder(self) -> Path:
        """For files that last no longer than a statement."""
        if self._spills is None:
            self._spills = self._folder() / "spill"
            shutil.rmtree(self._spills, ignore_errors=True)  # left by a server that was killed
        self._spills.mkdir(parents=True, exist_ok=True)
        return self._spills

    def _connect(self) -> "DuckDBPyConnection":
        import duckdb

        folder = self._folder()
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(self.spill_folder() / secrets.token_hex(8)),
        }
        connection = duckdb.connect(config=settings)
        connection.execute("SET allowed_directories = [?]", [str(folder)])
        connection.execute(
            "SET enable_external_access = false; SET enable_external_file_cache = false;"
            "SET parquet_metadata_cache = true; SET enable_progress_bar = false"
        )
        return connection

    def close(self) -> None:
        self.threads.shutdown()
        while self._idle:
            self._idle.pop()[0].close()


def _cores() -> int:
    with suppress(AttributeError):  # macOS has no such call
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

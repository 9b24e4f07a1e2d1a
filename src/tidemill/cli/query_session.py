"""Sending SQL++ statements to the query service, and printing their rows as they arrive."""

import csv
import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from tidemill.cli.display import counted, printable, show, show_table, tell
from tidemill.client import QUERY_SERVICE, Client, ClientError
from tidemill.values.json import Json, dumps, loads

ROWS_PER_TABLE = 1000
BARE_VALUE_COLUMN = "value"

_ROWS_START = '"results":['
_read_value = json.JSONDecoder().raw_decode


class Format(StrEnum):
    table = "table"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"


def split_statements(text: str) -> list[str]:
    """The statements between semicolons. Raises ParseError for an unclosed string, name or comment."""
    from tidemill.query.syntax.tokens import Tokens

    tokens, statements = Tokens(text), []
    while tokens.token.kind != "end":
        start = tokens.token.start
        while tokens.token.kind != "end" and not tokens.at(";"):
            tokens.advance()
        statements.append(text[start : tokens.token.start])
        tokens.accept(";")
    return list(filter(None, statements))


class Reply:
    """The JSON text of each row, taken from a response in pieces. After the last, `ending` is the rest."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = iter(pieces)
        self.ending: dict[str, Json] = {}

    def __iter__(self) -> Iterator[str]:
        text = ""
        while _ROWS_START not in text:
            text = self._doubled(text)
        position = text.index(_ROWS_START) + len(_ROWS_START)
        while not text.startswith("]", position):
            start = position + 1 if text.startswith(",", position) else position
            try:
                _, end = _read_value(text, start)
            except ValueError:
                end = len(text)
            if text.startswith((",", "]"), end):
                yield text[start:end]
                position = end
            else:
                text, position = self._doubled(text[position:]), 0
        self.ending = loads("{" + (text[position + 1 :] + "".join(self._pieces)).removeprefix(","))

    def _doubled(self, text: str) -> str:
        """At least twice the text, if there is so much: a huge row is then parsed only a few times."""
        more, size = [], 0
        while size <= len(text) and (piece := next(self._pieces, "")):
            more.append(piece)
            size += len(piece)
        if not more:
            raise ClientError("The server's reply was cut short.")
        return "".join([text, *more])


@dataclass
class ShellSession:
    client: Client
    format: Format
    fields: dict[str, Json]
    """What every request carries besides its statement."""

    @property
    def in_transaction(self) -> bool:
        return "txid" in self.fields

    def roll_back(self) -> None:
        """Give up the open transaction, if there is one. Should the server not hear of it, it times out."""
        if self.in_transaction:
            request = {"statement": "ROLLBACK", "txid": self.fields.pop("txid")}
            with suppress(ClientError):
                self.client.call("POST", QUERY_SERVICE, json=request)
            tell("The transaction was rolled back.")

    def run(self, text: str) -> None:
        from tidemill.query.errors import ParseError

        try:
            statements = split_statements(text)
        except ParseError as error:
            raise ClientError(str(error)) from None
        for statement in statements:
            self._run_one(statement)

    def _run_one(self, statement: str) -> None:
        from tidemill.query.syntax import statements as s
        from tidemill.query.syntax.parser import parse_control

        request = {**self.fields, "statement": statement}
        if (control := parse_control(statement)) is None:
            self._print_reply(request)
            return
        # No other failure ends the transaction here, or the next statement would commit by itself.
        if control in (s.Commit(), s.Rollback()):
            self.fields.pop("txid", None)
        for row in self.client.call("POST", QUERY_SERVICE, json=request)["results"]:
            self.fields["txid"] = row["txid"]

    def _print_reply(self, request: dict[str, Json]) -> None:
        with self.client.stream("POST", QUERY_SERVICE, json=request) as response:
            reply = Reply(response.iter_text())
            _PRINTERS[self.format](iter(reply))
        for warning in reply.ending.get("warnings", []):
            tell(f"Warning: {warning['msg']}")
        metrics = reply.ending["metrics"]
        changes = (
            [counted(metrics["mutationCount"], "document") + " changed"] if "mutationCount" in metrics else []
        )
        if self.format is Format.table or changes:
            rows = [counted(metrics["resultCount"], "row")] if metrics["resultCount"] or not changes else []
            tell(f"{', '.join(rows + changes)} in {metrics['elapsedTime']}.")
        if "errors" in reply.ending:
            raise ClientError("; ".join(error["msg"] for error in reply.ending["errors"]))


def _print_array(rows: Iterator[str]) -> None:
    before = "[\n"
    for row in rows:
        sys.stdout.write(before + row)
        before = ",\n"
    show("[]" if before == "[\n" else "\n]")


def _print_lines(rows: Iterator[str]) -> None:
    sys.stdout.writelines(row + "\n" for row in rows)
    sys.stdout.flush()


def _cells(row: str) -> dict[str, Json]:
    value = loads(row)
    return value if isinstance(value, dict) else {BARE_VALUE_COLUMN: value}


def _as_text(value: Json, spell_text: Callable[[str], str] = str) -> str:
    return spell_text(value) if isinstance(value, str) else dumps(value).decode()


def _print_tables(rows: Iterator[str]) -> None:
    while page := list(map(_cells, islice(rows, ROWS_PER_TABLE))):
        # `SELECT *` puts each document under one name, and its fields make better columns.
        if len({name for cells in page for name in cells}) == 1:
            documents = [
                value for cells in page for value in cells.values() if isinstance(value, dict) and value
            ]
            page = documents if len(documents) == len(page) else page
        names = list(dict.fromkeys(name for cells in page for name in cells))
        table = [[_as_text(cells[name]) if name in cells else "" for name in names] for cells in page]
        show_table([printable(name) for name in names], table)


def _print_csv(rows: Iterator[str]) -> None:
    from tidemill.importing.exported import guard

    # Any row may bring a new column, so the header has to wait for the last.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        names: dict[str, None] = {}
        for row in rows:
            names.update(dict.fromkeys(_cells(row)))
            spool.write(row + "\n")
        if names:
            spool.seek(0)
            csv.writer(sys.stdout).writerow(map(guard, names))
            table = csv.DictWriter(sys.stdout, names)
            table.writerows(
                {name: _as_text(value, guard) for name, value in _cells(row).items()} for row in spool
            )
    sys.stdout.flush()


_PRINTERS = {
    Format.table: _print_tables,
    Format.json: _print_array,
    Format.jsonl: _print_lines,
    Format.csv: _print_csv,
}

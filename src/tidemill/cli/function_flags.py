"""The arguments and flags that several `tidemill function` commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tidemill.cli.display import printable
from tidemill.cli.options import named_texts, named_values, option_in
from tidemill.client import Client, ClientError
from tidemill.client.files import BUNDLE_HEADER, excerpt
from tidemill.client.function_files import BucketBinding, Manifest, read_definitions
from tidemill.client.functions import Definition, refusal

FunctionName = Annotated[
    str, typer.Argument(help="NAME, or BUCKET/SCOPE/NAME for a function that has a scope.")
]


_flag = partial(option_in, "The definition (these add to, or override, FILE's .toml)")


def _pairs(help: str, name: str, metavar: str) -> Any:
    return _flag(f"{help} Repeatable.", name, metavar=metavar)


HandlerFile = Annotated[
    Path,
    typer.Argument(exists=True, dir_okay=False, help="A .js or .ts handler, or a Couchbase .json export."),
]
Name = Annotated[str | None, _flag("Default: the file's name.")]
Source = Annotated[str | None, _flag("The collection whose changes it handles.", metavar="KEYSPACE")]
Bind = Annotated[list[str] | None, _pairs("A collection to read and write.", "--bind", "ALIAS=KEYSPACE")]
BindRead = Annotated[list[str] | None, _pairs("A collection only to read.", "--bind-read", "ALIAS=KEYSPACE")]
BindUrl = Annotated[list[str] | None, _pairs("An address for curl().", "--bind-url", "ALIAS=URL")]
Secret = Annotated[
    list[str] | None, _pairs("The variable with a URL's password or token.", "--secret", "ALIAS=VARIABLE")
]
Constant = Annotated[list[str] | None, _pairs("JSON, or else text.", "--constant", "NAME=VALUE")]
Setting = Annotated[list[str] | None, _pairs("Such as retry_attempts=3.", "--set", "SETTING=VALUE")]


@dataclass(frozen=True)
class Flags:
    name: str | None
    source: str | None
    bind: list[str] | None
    bind_read: list[str] | None
    bind_url: list[str] | None
    secret: list[str] | None
    constant: list[str] | None
    setting: list[str] | None

    def definitions(self, client: Client, file: Path) -> list[Definition]:
        read_only = named_texts(self.bind_read, "--bind-read")
        overrides = Manifest(
            self.name,
            self.source,
            {
                **named_texts(self.bind, "--bind"),
                **{a: BucketBinding(name, True) for a, name in read_only.items()},
            },
            {**named_texts(self.bind_url, "--bind-url")},
            named_values(self.constant, "--constant"),
            named_values(self.setting, "--set"),
        )
        return read_definitions(client, file, overrides, named_texts(self.secret, "--secret"))


@contextmanager
def pointing_at_errors(file: Path, definition: Definition) -> Iterator[None]:
    """Restates the server's refusal to compile as FILE:LINE:COLUMN, with the line itself."""
    try:
        yield
    except ClientError as error:
        if refusal(error) != "ERR_HANDLER_COMPILATION" or error.body["description"]["area"] != "handlerCode":
            raise
        details = error.body["description"]
        number, column = details["line_number"], details["column_number"]
        location = f"line {number}" if file.suffix.lower() == ".json" else f"{file}:{number}:{column}"
        if definition["appcode"].startswith(BUNDLE_HEADER):
            raise ClientError(f"{file}: {details['description']}") from None
        pointer = excerpt(definition["appcode"], number, column)
        raise ClientError(printable(f"{location}: {details['description']}\n{pointer}")) from None

"""Options that commands of several kinds share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tidemill.values.json import JsonError, loads

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KeyspaceName = Annotated[str, typer.Argument(help="BUCKET or BUCKET.SCOPE.COLLECTION.")]
Partitions = Annotated[
    int | None, typer.Option(help="How many partitions a new PostgreSQL store gets; 16 unless given.")
]

DATA_FOLDER = Path("tidemill-data")


class FileFormat(StrEnum):
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


def option_in(panel: str, help: str, *names: str, **more: Any) -> Any:
    """An option that --help lists under a heading."""
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


def in_a_folder(file: Path | None) -> Path | None:
    """Checks a file that is to be written, before the work that fills it begins."""
    if file and not file.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {file.parent}")
    return file


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def text_or_file(text: str) -> str:
    """The value of a flag that takes @FILE too."""
    if not text.startswith("@"):
        return text
    try:
        return Path(text[1:]).read_text("utf-8-sig")
    except UnicodeError as error:
        raise typer.BadParameter(f"{text[1:]} is not UTF-8 text: {error}") from None
    except OSError as error:
        raise typer.BadParameter(f"Cannot read {text[1:]}: {error.strerror}") from None


def named_texts(pairs: list[str] | None, flag: str) -> dict[str, str]:
    """The uses of a flag that takes NAME=VALUE."""
    found = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"{pair!r} is not NAME=VALUE", param_hint=flag)
        found[name] = text
    return found


def named_values(pairs: list[str] | None, flag: str) -> dict[str, Any]:
    """The same, where a value is JSON, or else text."""
    return {name: _json_or_text(text) for name, text in named_texts(pairs, flag).items()}


def _json_or_text(text: str) -> Any:
    try:
        return loads(text)
    except JsonError:
        return text

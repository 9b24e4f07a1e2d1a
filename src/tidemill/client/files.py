"""Reading the files that users write."""

from pathlib import Path

from tidemill.client.errors import ClientError

PROJECT_FILE = "tidemill.toml"
LOCK_FILE = "tidemill.lock"
BUNDLE_HEADER = "// Bundled by Tidemill. Edit the original files, and deploy them again.\n"
SHOWN_CHARACTERS = 80


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ClientError(f"{path} is not UTF-8 text: {error}") from None


def project_folder(start: Path) -> Path | None:
    """The nearest folder, at or above `start`, that holds a project."""
    start = start.absolute()
    return next((folder for folder in (start, *start.parents) if (folder / PROJECT_FILE).is_file()), None)


def excerpt(text: str, line: int, column: int) -> str:
    """One line of the text, with a pointer under a column. Both count from 1."""
    whole = "".join(text.split("\n")[line - 1 : line])
    start = max(0, column - SHOWN_CHARACTERS)
    shown = whole[start : column + SHOWN_CHARACTERS].replace("\t", " ").rstrip()
    return f"    {shown}\n    {' ' * (column - 1 - start)}^"

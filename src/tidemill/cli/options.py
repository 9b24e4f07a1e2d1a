"""Options that commands of several kinds share."""

from typing import Annotated, Any

import typer

from tidemill.values.json import JsonError, loads

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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

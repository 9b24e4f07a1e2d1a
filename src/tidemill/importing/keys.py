"""Document keys from a field of each row, or from a template such as `user::{country}::{id}`."""

import re
from collections.abc import Callable

from tidemill.importing.model import FileError, quoted

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class KeyTemplate:
    def __init__(self, template: str) -> None:
        pieces = _PLACEHOLDER.split(template) if "{" in template else ["", template, ""]
        self._literals, self.fields = pieces[::2], pieces[1::2]
        if not template or any("{" in literal or "}" in literal for literal in self._literals):
            raise FileError(
                f"The key {quoted(template)} is neither a field name nor a template like a::{{id}}"
            )

    def render(self, text_of: Callable[[str], str | None]) -> str:
        """The key of one row. Raises ValueError if the row lacks a field that the key needs."""
        key = self._literals[0]
        for field, literal in zip(self.fields, self._literals[1:], strict=True):
            if not (text := text_of(field)):
                raise ValueError(f"the key needs {quoted(field)}, which is empty or not a plain value")
            key += text + literal
        return key

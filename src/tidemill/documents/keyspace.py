"""A collection's full name. It is apart from the catalog so that clients need not load the store."""

import re
from typing import NamedTuple, Self

from tidemill.documents.errors import Invalid

DEFAULT = "_default"


class Keyspace(NamedTuple):
    bucket: str
    scope: str = DEFAULT
    collection: str = DEFAULT

    @classmethod
    def parse(cls, text: str) -> Self:
        """`bucket` or `bucket.scope.collection`; a name with dots in it goes in backticks."""
        name = r"(`[^`]+`|[^.`]+)"
        match = re.fullmatch(rf"{name}(?:\.{name}\.{name})?", text)
        if match is None:
            raise Invalid(f"{text!r} is not a keyspace: write BUCKET or BUCKET.SCOPE.COLLECTION")
        return cls(*(part.strip("`") for part in match.groups() if part))

    def __str__(self) -> str:
        return ".".join(f"`{name}`" if "." in name else name for name in self)

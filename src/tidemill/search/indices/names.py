"""What an index may be called, and which collection a name stands for."""

import re

from tidemill.documents.catalog import DEFAULT, Catalog, Collection, Keyspace
from tidemill.painless.errors import ElasticError

MAX_NAME_BYTES = 255

_BUCKET_NAME = re.compile(r"[\w.%@+=-]+")


def index_name(keyspace: Keyspace) -> str:
    return keyspace.bucket if keyspace[1:] == (DEFAULT, DEFAULT) else ".".join(keyspace)


def find_collection(catalog: Catalog, name: str) -> Collection | None:
    """`bucket.scope.collection` where that exists, and else the default collection of a bucket."""
    parts = name.rsplit(".", 2)
    named = catalog.collections.get(Keyspace(*parts)) if len(parts) == 3 else None
    return named or catalog.collections.get(Keyspace(name))


def broken_rule(name: str) -> str | None:
    """Why a new index or policy cannot have the name."""
    if name != name.lower():
        return "must be lowercase"
    if name.startswith(("_", "-", "+")):
        return "must not start with '_', '-', or '+'"
    if name in ("", ".", ".."):
        return "must not be empty, '.' or '..'"
    if not _BUCKET_NAME.fullmatch(name):
        return "must consist of letters, digits and the characters _ . % @ + = -"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"must not be longer than {MAX_NAME_BYTES} bytes"
    return None


def check_new_name(name: str) -> None:
    if rule := broken_rule(name):
        reason = f"Invalid index name [{name[:300]}], {rule}"
        raise ElasticError(reason, type="invalid_index_name_exception", status=400)

"""A document's metadata as Couchbase spells it in the virtual xattr `$document` and in macros."""

from collections.abc import Callable
from typing import Any

from tidemill.store import JSON, Document

# Names the history that seqs belong to. A store never rolls back, so there is only one.
HISTORY_UUID = int.from_bytes(b"Tide")

_NANOSECONDS = 10**9


def _checksum(document: Document) -> str:
    import google_crc32c

    return f"0x{google_crc32c.value(document.body):08x}"


def _datatype(document: Document) -> list[str]:
    parts = ["json"] if document.kind == JSON else []
    if document.xattrs:
        parts.append("xattr")
    return parts or ["raw"]


_FIELDS: dict[str, Callable[[Document], Any]] = {
    "CAS": lambda document: f"0x{document.cas:016x}",
    "vbucket_uuid": lambda _: f"0x{HISTORY_UUID:016x}",
    "seqno": lambda document: f"0x{document.seq:016x}",
    "revid": lambda document: str(document.revision),
    "exptime": lambda document: document.expiry,
    "flags": lambda document: document.flags,
    "value_bytes": lambda document: len(document.body),
    "value_crc32c": _checksum,
    "datatype": _datatype,
    "deleted": lambda _: False,
    "last_modified": lambda document: str(document.cas // _NANOSECONDS),
}

MACROS: dict[bytes, Callable[[Document], Any]] = {
    b'"${Mutation.CAS}"': lambda document: "0x" + document.cas.to_bytes(8, "little").hex(),
    b'"${Mutation.seqno}"': _FIELDS["seqno"],
    b'"${Mutation.value_crc32c}"': _checksum,
}


def describe(document: Document, only: object = None) -> dict[str, Any]:
    """All the fields, or only the one named, which spares the checksum."""
    return {name: field(document) for name, field in _FIELDS.items() if only in (None, name)}

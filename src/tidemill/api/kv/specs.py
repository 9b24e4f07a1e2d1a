"""The wire form of sub-document requests: a list of specs in, a result for each out."""

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypeVar

from tidemill.api.kv.codes import Refusal, Status, status_of
from tidemill.api.kv.packets import Request, preserves_expiry, response
from tidemill.api.kv.session import KvSession
from tidemill.documents import subdoc
from tidemill.documents.errors import Invalid
from tidemill.documents.mutations import Edit, Mutation
from tidemill.documents.rules import absolute_expiry
from tidemill.store import DELETED, Document

T = TypeVar("T")

_LOOKUPS: dict[int, subdoc.LookupOperation] = {
    0x00: "get_document",
    0xC5: "get",
    0xC6: "exists",
    0xD2: "count",
}
_CHANGES: dict[int, subdoc.ChangeOperation] = {
    0x01: "set_document",
    0x04: "remove_document",
    0xC7: "insert",
    0xC8: "upsert",
    0xC9: "remove",
    0xCA: "replace",
    0xCB: "array_append",
    0xCC: "array_prepend",
    0xCD: "array_insert",
    0xCE: "array_add_unique",
    0xCF: "counter",
}
_CREATE_PARENTS, _XATTR, _EXPAND_MACROS = 0x01, 0x04, 0x10
# A tombstone keeps nothing here, so asking for access to one changes no answer.
_ACCESS_DELETED = 0x04
_MODES: dict[int, Literal["replace", "upsert", "insert"]] = {0x00: "replace", 0x01: "upsert", 0x02: "insert"}

# Operation, flags and the path's length; a change also has its value's length.
_LOOKUP = struct.Struct(">BBH")
_CHANGE = struct.Struct(">BBHI")
_LOOKUP_RESULT = struct.Struct(">HI")
_CHANGE_RESULT = struct.Struct(">BHI")


def lookups_of(request: Request) -> list[subdoc.Lookup]:
    specs = _specs(request.value, _LOOKUP, _LOOKUPS)
    return [subdoc.Lookup(operation, path, bool(flags & _XATTR)) for operation, flags, path, _ in specs]


def changes_of(request: Request) -> list[subdoc.Change]:
    return [
        subdoc.Change(
            operation,
            path,
            value,
            xattr=bool(flags & _XATTR),
            create_parents=bool(flags & _CREATE_PARENTS),
            expand_macros=bool(flags & _EXPAND_MACROS),
        )
        for operation, flags, path, value in _specs(request.value, _CHANGE, _CHANGES)
    ]


def first_path_starts_with(request: Request, prefix: bytes) -> bool:
    """A quick test of a mutation, which may pass for one that is malformed."""
    return request.value.startswith(prefix, _CHANGE.size)


def reaches_deleted(request: Request) -> bool:
    return len(request.extras) % 4 == 1 and bool(request.extras[-1] & _ACCESS_DELETED)


def lookup_in(session: KvSession, request: Request, document: Document) -> bytes:
    status, parts = Status.SUCCESS, []
    for result in subdoc.look_up(document, lookups_of(request), session.database.clock.now()):
        if isinstance(result, bytes):
            parts += [_LOOKUP_RESULT.pack(Status.SUCCESS, len(result)), result]
        else:
            status = Status.SPEC_FAILED
            parts.append(_LOOKUP_RESULT.pack(status_of(result), 0))
    return response(request, b"".join(parts), cas=document.cas, status=status)


def mutate_in(
    request: Request, key: str, now: float
) -> tuple[Mutation, Callable[[KvSession, Request, Document | None], bytes]]:
    changes = changes_of(request)
    expiry, user_flags, mode = _mutation_extras(request.extras)
    expiry, preserve = absolute_expiry(expiry, now), preserves_expiry(request.frames)
    mutated: subdoc.Mutated

    def change(current: Document | None) -> Document:
        nonlocal mutated
        mutated = subdoc.mutate(key, current, changes, mode=mode, expiry=expiry, preserve_expiry=preserve)
        if user_flags is not None and mutated.document.kind < DELETED:
            mutated.document.flags = user_flags
        return mutated.document

    def stamp(document: Document) -> None:
        if mutated.stamp is not None:
            mutated.stamp(document)

    def answer(session: KvSession, request: Request, document: Document | None) -> bytes:
        results = [
            _CHANGE_RESULT.pack(index, Status.SUCCESS, len(result)) + result
            for index, result in enumerate(mutated.results)
            if result is not None
        ]
        return session.mutation_response(request, document, b"".join(results))

    has_macros = any(spec.expand_macros for spec in changes)
    return Edit(key, change, stamp if has_macros else None, cas=request.cas), answer


def _mutation_extras(extras: bytes) -> tuple[int, int | None, Literal["replace", "upsert", "insert"]]:
    """An expiry, flags for the document and a byte of options; the length tells which are there."""
    words, has_options = divmod(len(extras), 4)
    if words > 2 or has_options > 1:
        raise Invalid("A sub-document mutation takes 0, 1, 4, 5, 8 or 9 bytes of extras")
    mode = _MODES.get(extras[-1] & ~_ACCESS_DELETED if has_options else 0)
    if mode is None:
        raise Refusal(Status.NOT_SUPPORTED, "Only a transaction may create or revive a deleted document")
    return (
        int.from_bytes(extras[:4]) if words else 0,
        int.from_bytes(extras[4:8]) if words == 2 else None,
        mode,
    )


def _specs(
    data: bytes, head: struct.Struct, operations: Mapping[int, T]
) -> Iterator[tuple[T, int, str, bytes]]:
    start = 0
    for _ in range(subdoc.MAX_SPECS):
        if (path := start + head.size) > len(data):
            raise Invalid("A sub-document spec is missing or cut short")
        code, flags, path_size, *value_size = head.unpack_from(data, start)
        value = path + path_size
        if (start := value + sum(value_size)) > len(data):
            raise Invalid("A sub-document spec is cut short")
        if code not in operations:
            raise Refusal(Status.INVALID_COMBINATION, f"This request cannot hold operation 0x{code:02x}")
        yield operations[code], flags, data[path:value].decode(), data[value:start]
        if start == len(data):
            return
    raise Refusal(Status.INVALID_COMBINATION, f"A sub-document request may have {subdoc.MAX_SPECS} specs")

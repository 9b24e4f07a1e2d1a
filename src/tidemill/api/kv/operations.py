"""Requests about one document, as steps that can share a read or a commit with their neighbours."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Literal

from tidemill.api.kv.codes import Op, Refusal, Status
from tidemill.api.kv.packets import JSON_DATATYPE, Request, preserves_expiry, response
from tidemill.api.kv.session import KvSession
from tidemill.api.kv.specs import lookup_in, mutate_in
from tidemill.documents import counters
from tidemill.documents.errors import Invalid
from tidemill.documents.mutations import Edit, Mutation, Put, Remove, touch
from tidemill.documents.rules import MAX_EXPIRY, absolute_expiry, kind_of
from tidemill.store import JSON, Document

# A read answers from the live document. A write gives its mutation, and how to answer once that is stored.
Read = Callable[[KvSession, Request, Document], bytes]
Answer = Callable[[KvSession, Request, Document | None], bytes]
Write = Callable[[Request, str, float], tuple[Mutation, Answer]]

_FLAGS_AND_EXPIRY = struct.Struct(">II")
_EXPIRY = struct.Struct(">I")
_COUNTER = struct.Struct(">QQI")
_METADATA = struct.Struct(">IIIQB")
_NEVER_CREATE = MAX_EXPIRY  # in a counter's expiry field
_PUT_MODES: dict[int, Literal["upsert", "insert", "replace"]] = {
    Op.UPSERT: "upsert",
    Op.INSERT: "insert",
    Op.REPLACE: "replace",
}


def _get_metadata(session: KvSession, request: Request, document: Document) -> bytes:
    datatype = JSON_DATATYPE if document.kind == JSON else 0
    extras = _METADATA.pack(0, document.flags, document.expiry, document.revision, datatype)
    return response(request, extras=extras if request.extras == b"\x02" else extras[:-1], cas=document.cas)


def _body(request: Request) -> bytes:
    if request.datatype > JSON_DATATYPE:
        raise Invalid("A value must be sent plain: not compressed, and without xattrs")
    return request.value


def _put(request: Request, key: str, now: float) -> tuple[Mutation, Answer]:
    flags, expiry = request.fields(_FLAGS_AND_EXPIRY)
    body = _body(request)
    put = Put(
        key,
        body,
        kind_of(body),
        flags,
        expiry and absolute_expiry(expiry, now),
        _PUT_MODES[request.opcode],
        request.frames != b"" and preserves_expiry(request.frames),
        cas=request.cas,
    )
    return put, KvSession.mutation_response


def _remove(request: Request, key: str, now: float) -> tuple[Mutation, Answer]:
    return Remove(key, cas=request.cas), KvSession.mutation_response


def _count(request: Request, key: str, now: float) -> tuple[Mutation, Answer]:
    delta, initial, expiry = request.fields(_COUNTER)
    change = partial(
        counters.count,
        key,
        delta if request.opcode == Op.INCREMENT else -delta,
        None if expiry == _NEVER_CREATE else initial,
        absolute_expiry(expiry, now),
    )
    return Edit(key, change, cas=request.cas), _counted


def _counted(session: KvSession, request: Request, document: Document | None) -> bytes:
    if document is None or not document.body.isdigit():
        raise Refusal(Status.NOT_A_COUNTER, "The collection's pipeline did not keep the counter")
    return session.mutation_response(request, document, int(document.body).to_bytes(8))


def _extend(request: Request, key: str, now: float) -> tuple[Mutation, Answer]:
    before, after = (b"", _body(request)) if request.opcode == Op.APPEND else (_body(request), b"")

    def change(current: Document | None) -> Document:
        if current is None:
            raise Refusal(Status.NOT_STORED, f"Document {key!r} is not found")
        return counters.surround(key, before, after, current)

    return Edit(key, change, cas=request.cas), KvSession.mutation_response


def _touch(request: Request, key: str, now: float) -> tuple[Mutation, Answer]:
    [expiry] = request.fields(_EXPIRY)
    return touch(key, absolute_expiry(expiry, now)), _touched


def _touched(session: KvSession, request: Request, document: Document | None) -> bytes:
    assert document is not None
    if request.opcode == Op.GET_AND_TOUCH:
        return session.document_response(request, document)
    return response(request, cas=document.cas)


READS: dict[int, Read] = {
    Op.GET: KvSession.document_response,
    Op.GET_REPLICA: KvSession.document_response,
    Op.GET_META: _get_metadata,
    Op.LOOKUP_IN: lookup_in,
}
WRITES: dict[int, Write] = {
    **dict.fromkeys(_PUT_MODES, _put),
    Op.REMOVE: _remove,
    Op.INCREMENT: _count,
    Op.DECREMENT: _count,
    Op.APPEND: _extend,
    Op.PREPEND: _extend,
    Op.TOUCH: _touch,
    Op.GET_AND_TOUCH: _touch,
    Op.MUTATE_IN: mutate_in,
}

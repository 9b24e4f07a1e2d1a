"""The requests by which an SDK runs a transaction, translated to one of Tidemill's own.

An SDK notes an attempt in a *transaction record*, stages each write in an xattr of its document, marks the
attempt as committed, and then moves the staged bodies into place one by one. Here the staged writes stay in
an open transaction, and marking the attempt commits them all at once. What follows is only acknowledged.
Neither records nor xattrs are stored, so nobody else sees an attempt or waits for it.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Raw

from tidemill.api.kv import specs
from tidemill.api.kv.attempts import STAND_IN_BODY, Attempts, Write, fingerprint
from tidemill.api.kv.codes import Op, Refusal, Status
from tidemill.api.kv.packets import Request, is_durable
from tidemill.api.kv.session import KvSession
from tidemill.documents import staging
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.errors import Invalid, NotFound
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.paths import PathExists, Tree, parse
from tidemill.documents.rules import JSON_FLAGS, absolute_expiry, kind_of
from tidemill.documents.subdoc import Change
from tidemill.store import BINARY, Document, StoreUnavailable
from tidemill.values.json import Json, dumps

T = TypeVar("T")
Step = Callable[[], Coroutine[Any, Any, bytes]]

_RECORD_PREFIX = "_txn:atr-"
_CLIENT_RECORD = "_txn:client-record"
_LONGEST_ID = 100
_IN_DOUBT = "Nothing was written, as this may be the end of an interrupted transaction. Send it again"
TRANSACTION_OPS = frozenset({Op.LOOKUP_IN, Op.MUTATE_IN, Op.INSERT, Op.REMOVE})
_SUBDOCUMENT_OPS = (Op.LOOKUP_IN, Op.MUTATE_IN)


class _Ids(msgspec.Struct):
    attempt: str = msgspec.field(name="atmpt")


class _Operation(msgspec.Struct):
    type: Literal["insert", "replace", "remove"]
    body: Raw = msgspec.field(default=Raw(), name="stgd")


class _Options(msgspec.Struct):
    flags: int = msgspec.field(default=JSON_FLAGS, name="uf")
    expiry: int | None = msgspec.field(default=None, name="docexpiry")


class _Staged(msgspec.Struct):
    """The xattr `txn`."""

    id: _Ids
    op: _Operation
    aux: _Options = msgspec.field(default_factory=_Options)


class _Listed(msgspec.Struct):
    id: str
    bkt: str
    scp: str = "_default"
    col: str = "_default"


class _Entry(msgspec.Struct):
    """What one request sets of an attempt's entry in a record."""

    state: str = msgspec.field(default="", name="st")
    milliseconds: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = msgspec.field(
        default=None, name="exp"
    )
    inserted: list[_Listed] | None = msgspec.field(default=None, name="ins")
    replaced: list[_Listed] | None = msgspec.field(default=None, name="rep")
    removed: list[_Listed] | None = msgspec.field(default=None, name="rem")


def step_for(session: KvSession, request: Request, number: int, key: str) -> Step | None:
    """How to answer the request, if it belongs to a transaction."""
    attempts = session.attempts
    if attempts is None:
        return None
    if request.opcode in _SUBDOCUMENT_OPS and (key.startswith(_RECORD_PREFIX) or key == _CLIENT_RECORD):
        session.principal()
        use = _read_record if request.opcode == Op.LOOKUP_IN else _change_record
        return partial(use, session, attempts, request, key)
    if request.opcode == Op.MUTATE_IN and specs.first_path_starts_with(request, b"txn"):
        changes = specs.changes_of(request)
        if any(change.xattr and change.path == "txn.op.crc32" for change in changes):
            return partial(
                _stage, session, attempts, request, session.collection(number, "write"), key, changes
            )
        is_unstaging = any(it.xattr and (it.operation, it.path) == ("remove", "txn") for it in changes)
        if is_unstaging and (request.cas & staging.STAGED_CAS_BIT or specs.reaches_deleted(request)):
            return partial(_acknowledge, session, request)
    if attempts.unfinished and request.opcode != Op.MUTATE_IN:
        return _step_for_repeat(session, attempts, request, number, key)
    return None


def _step_for_repeat(
    session: KvSession, attempts: Attempts, request: Request, number: int, key: str
) -> Step | None:
    """A committed insert or removal is repeated as a plain one, which must not undo a later write."""
    if request.opcode == Op.LOOKUP_IN:
        # Go's SDK first fetches the staged body, to send it back.
        if [(lookup.xattr, lookup.path) for lookup in specs.lookups_of(request)] != [(True, "txn")]:
            return None
        attempt = attempts.having_written(session.collection(number, "read").id, key)
        staged = {"txn": {"id": {"atmpt": attempt}, "op": {"stgd": Raw(STAND_IN_BODY)}}}
        return partial(_look_up, session, request, key, staged) if attempt else None
    repeat = request.opcode, session.collection(number, "write").id, key
    receipt = None if request.cas else attempts.awaiting(repeat, request.value, is_durable(request.frames))
    if receipt is None:
        return None

    async def answer() -> bytes:
        receipt.repeated.add(repeat)
        if receipt.is_in_doubt(session.database.clock.now()):
            # SDKs do not retry after this status. If it was a repeat, they report the commit all the same.
            raise Refusal(Status.INTERNAL, _IN_DOUBT)
        return await _acknowledge(session, request)

    return answer


async def _acknowledge(session: KvSession, request: Request, cas: int = 0) -> bytes:
    return session.cas_response(request, cas or session.database.clock.reserve_cas())


async def _look_up(session: KvSession, request: Request, key: str, xattrs: Json) -> bytes:
    cas = staging.STAGED_CAS_BIT | session.database.clock.reserve_cas()
    return specs.lookup_in(session, request, Document(key, 0, cas, 1, 0, 0, BINARY, 0, dumps(xattrs), b"\0"))


async def _stage(
    session: KvSession,
    attempts: Attempts,
    request: Request,
    collection: Collection,
    key: str,
    changes: list[Change],
) -> bytes:
    binary = next((change.value for change in changes if change.path == "txn.op.bin"), None)
    staged = _decode([change for change in changes if change.path != "txn.op.bin"], "txn", _Staged)
    mutation: Put | Remove = Remove(key, cas=request.cas)
    if staged.op.type != "remove":
        body, options = bytes(staged.op.body) if binary is None else binary, staged.aux
        if binary is None and not body:
            raise Invalid("A staged insert or replacement needs a body")
        mutation = Put(
            key,
            body,
            kind_of(body),
            options.flags & 0xFFFFFFFF,
            absolute_expiry(options.expiry or 0, session.database.clock.now()),
            staged.op.type,
            preserve_expiry=options.expiry is None,
            preserve_xattrs=True,
            cas=request.cas,
        )
    # An attempt that is not open, as after a restart, learns so at its commit.
    cas = staging.STAGED_CAS_BIT
    async with attempts.using(staged.id.attempt) as transaction:
        if transaction is not None:
            cas = await staging.stage(transaction, collection, mutation)
            if isinstance(mutation, Put) and mutation.mode == "insert":
                transaction.staged_inserts.add(fingerprint(mutation.body))
    return await _acknowledge(session, request, cas)


async def _read_record(session: KvSession, attempts: Attempts, request: Request, key: str) -> bytes:
    """Records look empty to the SDK's clean-up, as a lost attempt leaves nothing behind."""
    if key == _CLIENT_RECORD:
        return await _look_up(session, request, key, {"records": {"clients": {}}})
    match parse(specs.lookups_of(request)[0].path):
        case ("attempts", str(attempt), "st"):
            state = await _certainly(attempts.state(_checked(attempt)))
            return await _look_up(session, request, key, {"attempts": {attempt: {"st": state}}})
    raise NotFound(key)


async def _change_record(session: KvSession, attempts: Attempts, request: Request, key: str) -> bytes:
    if key == _CLIENT_RECORD:
        return await _acknowledge(session, request)
    changes = specs.changes_of(request)
    match parse(changes[0].path):
        case ("attempts", str(attempt), *_):
            _checked(attempt)
        case _:
            raise Invalid("A transaction record holds nothing but attempts")
    is_removed = any(change.operation == "remove" for change in changes)
    entry = _Entry() if is_removed else _decode(changes, f"attempts.`{attempt}`", _Entry)
    if entry.state == "PENDING":
        attempts.begin(attempt, None if entry.milliseconds is None else entry.milliseconds / 1000)
    elif entry.state == "COMMITTED":
        if not await _certainly(_commit(session, attempts, request, attempt, entry)):
            # This says that another client has aborted the attempt. The SDK reads its state, and tries again.
            aborted = PathExists(f"attempts.{attempt}.p")
            aborted.index = next((n for n, it in enumerate(changes) if it.path.endswith(".p")), 0)
            raise aborted
    else:
        await attempts.finish(attempt)
    return await _acknowledge(session, request)


async def _commit(
    session: KvSession, attempts: Attempts, request: Request, attempt: str, entry: _Entry
) -> bool:
    async with attempts.using(attempt) as transaction:
        if transaction is not None:
            for collection in transaction.written:
                session.principal().require("write", *collection.keyspace)
            lists = {Op.INSERT: entry.inserted, Op.REPLACE: entry.replaced, Op.REMOVE: entry.removed}
            listed = [
                (opcode, Keyspace(it.bkt, it.scp or "_default", it.col or "_default"), it.id)
                for opcode, documents in lists.items()
                for it in documents or ()
            ]
            staging.keep_only(transaction, {(keyspace, key) for _, keyspace, key in listed})
            ids = {collection.keyspace: collection.id for collection in transaction.written}
            writes: set[Write] = {(opcode, ids.get(keyspace, 0), key) for opcode, keyspace, key in listed}
            await attempts.commit(transaction, writes, is_durable(request.frames))
    return await attempts.state(attempt) == "COMMITTED"


async def _certainly(work: Coroutine[Any, Any, T]) -> T:
    """Any other status would let the SDK take the attempt for failed, and run a committed one again."""
    try:
        return await work
    except StoreUnavailable as error:
        raise Refusal(Status.AMBIGUOUS, str(error)) from None


def _decode(changes: list[Change], path: str, kind: type[T]) -> T:
    """What the changes would leave at a path of the xattrs. SDKs differ in how they split it into specs."""
    tree = Tree(b"{}")
    try:
        for change in changes:
            if change.xattr:
                tree.find(change.path, create=True).add(Raw(change.value.strip() or b"null"))
        return msgspec.json.decode(dumps(tree.find(path).get()), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"The xattr {path} is not that of a transaction: {error}") from None


def _checked(attempt: str) -> str:
    if len(attempt) > _LONGEST_ID:
        raise Invalid(f"An attempt's id may have {_LONGEST_ID} characters")
    return attempt

"""INSERT, UPSERT, UPDATE, DELETE and MERGE: rows become mutations, which are sent a batch at a time.

A change carries the CAS of the version that it was made from, so it never overwrites a concurrent write.
If one came between, the statement is evaluated again for that document.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import msgspec

from tidemill.documents import errors
from tidemill.documents.mutations import Mutation, Put, Remove
from tidemill.documents.rules import BINARY_FLAGS, JSON_FLAGS, MAX_EXPIRY, absolute_expiry, check_body
from tidemill.documents.subdoc import MAX_XATTR_BYTES
from tidemill.query.compiler.kernels import Kernel, Scalar
from tidemill.query.compiler.layout import Batch, Layout, blank_row
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.functions.encoding import encode
from tidemill.query.functions.table import NUMBERS
from tidemill.query.operators.base import Results, Rows, Step, batched
from tidemill.query.operators.decoding import Decoder
from tidemill.query.operators.edit import Assign, Draft, edit
from tidemill.query.operators.overtaken import rows_again, see_newer_versions
from tidemill.query.operators.results import Projector
from tidemill.query.run import Frame
from tidemill.query.syntax.tree import Stored
from tidemill.store import BINARY, JSON, Document, Page
from tidemill.values.collation import MISSING, Binary, type_name
from tidemill.values.digits import Spellings, as_read, spellings_in
from tidemill.values.json import Json, dumps, loads

MAX_ERRORS = 15
"""A statement goes on past documents that are refused, until this many have been."""


@dataclass(eq=False)
class Values(Rows):
    """The key, value and options of each document of a VALUES clause."""

    layout: Layout
    documents: list[tuple[Scalar, ...]]

    def rows(self, frame: Frame) -> Iterator[Batch]:
        return batched((tuple(part.evaluate(frame) for part in parts) for parts in self.documents), frame)


class Action(Step, ABC):
    @abstractmethod
    def mutations(self, rows: Batch, frame: Frame) -> list[Mutation]: ...


@dataclass(eq=False)
class Insert(Action):
    """`document` gives [key, value, options]."""

    document: Kernel
    upsert: bool = False

    def mutations(self, rows: Batch, frame: Frame) -> list[Mutation]:
        puts: list[Mutation] = []
        for key, value, options in self.document.bind(frame)(rows):
            if type(key) is not str:
                raise QueryError(
                    Code.BAD_KEY, f"Cannot INSERT a key of type {type_name(key)}: it must be a string."
                )
            put = _put(key, value, *_options_in(options), frame)
            put.mode = "upsert" if self.upsert else "insert"
            puts.append(put)
        return puts


@dataclass(eq=False)
class Update(Action):
    version: Kernel
    value: Kernel
    assignments: list[Assign]
    keeps_body: bool  # it changes only the expiry or xattrs

    def mutations(self, rows: Batch, frame: Frame) -> list[Mutation]:
        versions, values = self.version.bind(frame)(rows), self.value.bind(frame)(rows)
        xattrs = list(map(_user_xattrs, versions))
        spellings = list(map(self._spellings, versions, values, xattrs))
        drafts = list(map(Draft, values, xattrs))
        edit(drafts, rows, self.assignments, frame)
        puts: list[Mutation] = []
        for version, its_spellings, draft in zip(versions, spellings, drafts, strict=True):
            if its_spellings:
                draft.value = as_read(draft.value, its_spellings)
                draft.xattrs = as_read(draft.xattrs, its_spellings)
            put = _put(version.key, draft.value, draft.expiration, draft.xattrs, frame)
            if self.keeps_body:
                put.body, put.keeps_body = version.body, True
            put.mode, put.cas = "replace", version.cas
            put.flags = version.flags if put.kind == version.kind else put.flags
            puts.append(put)
        return puts

    def _spellings(self, version: Document, value: Json, xattrs: dict[str, Json]) -> Spellings:
        spellings = spellings_in(xattrs, version.xattrs) if xattrs else {}
        if not self.keeps_body and version.kind == JSON and encode(value) != version.body:
            spellings |= spellings_in(value, version.body)
        return spellings


@dataclass(eq=False)
class Delete(Action):
    version: Kernel

    def mutations(self, rows: Batch, frame: Frame) -> list[Mutation]:
        return [Remove(version.key, cas=version.cas) for version in self.version.bind(frame)(rows)]


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _PutWithXattrs(Put):
    xattrs: bytes = b"{}"

    def apply(self, current: Document | None, stored: Document | None) -> Document:
        version = super().apply(current, stored)
        version.xattrs = dumps(_members(version.xattrs or b"{}") | _members(self.xattrs))
        return version


def _user_xattrs(version: Document) -> dict[str, Json]:
    if not version.xattrs:
        return {}
    return {name: value for name, value in loads(version.xattrs).items() if not name.startswith("_")}


def _xattrs_text(xattrs: Json) -> bytes:
    if type(xattrs) is not dict or any(not name or name.startswith(("_", "$")) for name in xattrs):
        raise QueryError(
            Code.INVALID_VALUE, "xattrs must be an object whose names start with neither _ nor $."
        )
    if len(text := encode(xattrs)) > MAX_XATTR_BYTES:
        raise QueryError(Code.INVALID_VALUE, f"A document's xattrs may have {MAX_XATTR_BYTES:,} bytes.")
    try:
        check_body(text, JSON)
    except errors.Invalid as error:
        raise QueryError(Code.INVALID_VALUE, f"The xattrs are not valid. {error}.") from None
    return text


def _options_in(options: Json) -> tuple[Json, Json]:
    """The expiration and the xattrs."""
    options = {} if options is None or options is MISSING else options
    if type(options) is not dict:
        raise QueryError(Code.INVALID_VALUE, 'OPTIONS must be an object, such as {"expiration": 60}.')
    for name in options.keys() - {"expiration", "xattrs"}:
        raise unsupported(f"The option {name!r}")
    return options.get("expiration"), options.get("xattrs", {})


def _put(key: str, value: Json, expiration: Json, xattrs: Json, frame: Frame) -> Put:
    if value is MISSING:
        raise QueryError(Code.INVALID_VALUE, f"The value for key {key!r} is MISSING.")
    if frame.run.digits and (spellings := frame.run.digits.spellings):
        value, xattrs = as_read(value, spellings), as_read(xattrs, spellings)
    stored = (
        (bytes(value), BINARY, BINARY_FLAGS) if type(value) is Binary else (encode(value), JSON, JSON_FLAGS)
    )
    put = Put(key, *stored) if xattrs == {} else _PutWithXattrs(key, *stored, xattrs=_xattrs_text(xattrs))
    if expiration is None or expiration is MISSING:
        put.preserve_expiry = frame.run.preserve_expiry
    elif type(expiration) in NUMBERS and 0 <= expiration <= MAX_EXPIRY:
        put.expiry = absolute_expiry(int(expiration), frame.run.snapshot.now)
    else:
        raise QueryError(Code.INVALID_VALUE, f"An expiration must be a number from 0 to {MAX_EXPIRY}.")
    return put


@dataclass(eq=False)
class Send(Results):
    """Applies an action to each row. With several, the row's last column is the number of its action.

    For RETURNING, the `written` columns are added to the row. An inserted document comes alone.
    """

    target: Stored
    actions: list[Action]
    is_merge: bool
    written: Layout
    returning: Projector | None
    child: Rows

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        failures: list[QueryError] = []
        overtaken = yield from self._send(self.child.rows(frame), frame, failures)
        if frame.run.snapshot.records_reads:
            overtaken = set()  # A transaction writes to its snapshot, so these have only just expired.
        while overtaken and len(failures) < MAX_ERRORS:
            see_newer_versions(frame.run, self.target, overtaken)
            overtaken = yield from self._send(rows_again(self.child).rows(frame), frame, failures, overtaken)
        if failures:
            failures[0].others = failures[1:MAX_ERRORS]
            raise failures[0]

    def _send(
        self, batches: Iterator[Batch], frame: Frame, failures: list[QueryError], only: set[str] | None = None
    ) -> Generator[list[Json], None, set[str]]:
        """Returns the keys that someone else changed first. A later pass writes `only` those."""
        run = frame.run
        touched: set[str] = set()
        overtaken: set[str] = set()
        for batch in batches:
            for number, action in enumerate(self.actions):
                rows = [row for row in batch if row[-1] == number] if self.is_merge else batch
                mutations = action.mutations(rows, frame) if rows else []
                if only is not None:
                    rows = [row for row, each in zip(rows, mutations, strict=True) if each.key in only]
                    mutations = [each for each in mutations if each.key in only]
                if not rows:
                    continue
                if self.is_merge:
                    _refuse_repeats(mutations, touched, action)
                run.check()
                done = []
                outcomes = run.host.write(self.target, mutations, run)
                for row, mutation, outcome in zip(rows, mutations, outcomes, strict=True):
                    if isinstance(outcome, Document):
                        done.append((row, outcome))
                    elif isinstance(outcome, errors.CasMismatch | errors.NotFound):
                        overtaken.add(mutation.key)
                    elif isinstance(outcome, errors.Exists) and self.is_merge and only is None:
                        overtaken.add(mutation.key)  # The row may have a match by now.
                    elif outcome is not None:
                        failures.append(_failure(mutation.key, outcome))
                run.mutation_count += len(done)
                if self.returning and done:
                    yield from self.returning.apply([self._returned(done, action, frame)], frame)
            if len(failures) >= MAX_ERRORS:
                break
        return overtaken

    def _returned(self, done: list[tuple[tuple[Json, ...], Document]], action: Action, frame: Frame) -> Batch:
        rows, versions = [row for row, _ in done], [version for _, version in done]
        if isinstance(action, Delete):
            versions = action.version.bind(frame)(rows)
        elif isinstance(action, Insert):
            rows = [blank_row(self.child.layout)] * len(rows)
        return list(map(tuple.__add__, rows, Decoder(self.written).rows(Page.of(versions))))


def _refuse_repeats(mutations: list[Mutation], touched: set[str], action: Action) -> None:
    for mutation in mutations:
        if mutation.key in touched:
            code, verb = (
                (Code.MERGE_INSERTED_TWICE, "INSERT")
                if isinstance(action, Insert)
                else (Code.MERGE_UPDATED_TWICE, "UPDATE/DELETE")
            )
            raise QueryError(
                code, f"Multiple {verb} of the same document (key {mutation.key!r}) in a MERGE statement."
            )
        touched.add(mutation.key)


def _failure(key: str, error: Exception) -> QueryError:
    if not isinstance(error, errors.Exists):
        return QueryError(Code.DML_FAILED, f"DML Error on key {key[:300]!r}: {error}")
    reason = {"code": int(Code.DUPLICATE_KEY), "message": f"Duplicate Key: {key}"}
    return QueryError(Code.DML_FAILED, f"DML Error, Duplicate Key: {error}", reason)

"""Reading and changing parts of a document: paths in its body and in its extended attributes (xattrs).

`look_up` and `mutate` are pure functions of a document. Values go in and come out as JSON text.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Raw

from tidemill.documents import metadata
from tidemill.documents.errors import Exists, Invalid, NotFound, TooLarge
from tidemill.documents.mutations import tombstone
from tidemill.documents.paths import (
    LAST,
    PathError,
    PathExists,
    PathInvalid,
    PathMismatch,
    PathNotFound,
    Slot,
    Tree,
    parse,
)
from tidemill.documents.rules import JSON_FLAGS, check_body, kind_of
from tidemill.store import JSON, Document
from tidemill.values.json import dumps, loads

MAX_SPECS = 16
MAX_XATTR_BYTES = 1 << 20
MAX_LOOKUP_BYTES = 30 << 20
COUNTER_RANGE = range(-(2**63), 2**63)

LookupOperation = Literal["get", "exists", "count", "get_document"]
ChangeOperation = Literal[
    "insert",
    "upsert",
    "replace",
    "remove",
    "array_append",
    "array_prepend",
    "array_insert",
    "array_add_unique",
    "counter",
    "set_document",
    "remove_document",
]

_INTEGER = re.compile(rb"-?(?:0|[1-9][0-9]*)")
_LONGEST_COUNTER = len(str(COUNTER_RANGE.start))
_split = msgspec.json.Decoder(list[Raw]).decode


class NotJson(PathError):
    reason = "the document is not JSON"


class ValueInvalid(PathError):
    reason = "the value is not JSON that can be stored there"


class DeltaInvalid(PathError):
    reason = "a counter's delta must be a 64-bit integer other than 0"


class NumberTooBig(PathError):
    reason = "the number there is not a 64-bit integer"


class UnknownMacro(PathError):
    reason = "the macro is unknown, or is used outside an xattr"


class UnknownVirtualXattr(PathError):
    reason = "the virtual xattrs are $document, $vbucket and $XTOC"


class VirtualXattrReadOnly(PathError):
    reason = "a virtual xattr cannot be changed"


class Lookup(msgspec.Struct):
    operation: LookupOperation
    path: str = ""
    xattr: bool = False


class Change(msgspec.Struct):
    """`array_append`, `array_prepend` and `array_insert` take one or more values, such as `1, 2`."""

    operation: ChangeOperation
    path: str = ""
    value: bytes = b""
    xattr: bool = False
    create_parents: bool = False
    expand_macros: bool = False


@dataclass
class Mutated:
    document: Document  # the next version, which may be a tombstone
    results: list[bytes | None]  # for each change: a counter's new value, or None
    # Set if macros were used. Call it on the version once it has its CAS and seq, to write them in.
    stamp: Callable[[Document], None] | None = None


def look_up(
    document: Document, lookups: Sequence[Lookup], now: float | None = None
) -> list[bytes | PathError]:
    """For each lookup, its JSON text or why it failed. `exists` gives no text, or PathNotFound.

    With `now`, the virtual xattr `$vbucket` tells that time.
    """
    _check_count(lookups)
    parts = _Parts(document)
    results: list[bytes | PathError] = []
    for index, lookup in enumerate(lookups):
        try:
            results.append(parts.look_up(lookup, now))
        except PathError as error:
            error.index = index
            results.append(error.with_traceback(None))
        if sum(len(it) for it in results if isinstance(it, bytes)) > MAX_LOOKUP_BYTES:
            raise TooLarge(f"The results of one lookup may have {MAX_LOOKUP_BYTES:,} bytes")
    return results


def mutate(
    key: str,
    current: Document | None,
    changes: Sequence[Change],
    *,
    mode: Literal["replace", "upsert", "insert"] = "replace",
    expiry: int = 0,
    preserve_expiry: bool = False,
) -> Mutated:
    """Apply all the changes to the live document, or raise for the first that fails."""
    _check_count(changes)
    if current is None:
        if mode == "replace":
            raise NotFound(key)
        document = Document(key, 0, 0, 0, expiry, JSON_FLAGS, JSON, 0, b"", _empty_body(changes))
    elif mode == "insert":
        raise Exists(key)
    else:
        expiry = current.expiry if preserve_expiry else expiry
        document = msgspec.structs.replace(current, expiry=expiry, revision=0, origin=0)
    parts = _Parts(document)
    results = []
    for index, change in enumerate(changes):
        try:
            results.append(parts.change(change, change.create_parents or mode != "replace"))
        except PathError as error:
            error.index = index
            raise
    if any(change.operation == "remove_document" for change in changes):
        return Mutated(tombstone(key), results)
    if parts.body_changed:
        document.body = parts.body.text()
    if any(change.xattr for change in changes):
        parts.write_xattrs(document)
    return Mutated(document, results, parts.write_xattrs if any(c.expand_macros for c in changes) else None)


class _Parts:
    """A document's body and xattrs, each opened when first needed."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.body_changed = False

    @cached_property
    def body(self) -> Tree:
        return Tree(self._document.body)

    @cached_property
    def xattrs(self) -> Tree:
        return Tree(self._document.xattrs or b"{}")

    def look_up(self, lookup: Lookup, now: float | None) -> bytes:
        if lookup.operation == "get_document":
            return self._document.body
        if lookup.xattr and lookup.path.startswith("$"):
            slot = self._virtual(lookup.path, now).find(lookup.path)
        else:
            slot = self._tree(lookup).find(lookup.path)
        if lookup.operation == "count":
            if isinstance(node := slot.open(), Raw):
                raise PathMismatch(lookup.path)
            return b"%d" % len(node)
        node = slot.get()
        return dumps(node) if lookup.operation == "get" else b""

    def change(self, change: Change, create: bool) -> bytes | None:
        if change.xattr and change.path.startswith("$"):
            raise VirtualXattrReadOnly(change.path)
        if change.operation in ("set_document", "remove_document"):
            if change.path or change.xattr:
                raise PathInvalid(change.path)
            self._document.body, self._document.kind = change.value, kind_of(change.value)
            self.body, self.body_changed = Tree(change.value), False
            return None
        _check_last_step(change)
        slot = self._tree(change).find(change.path, create=create)
        self.body_changed |= not change.xattr
        return _apply(change, slot, create)

    def write_xattrs(self, document: Document) -> None:
        text = msgspec.json.encode(self.xattrs.root, enc_hook=lambda macro: macro(document))
        if len(text) > MAX_XATTR_BYTES:
            raise TooLarge(
                f"A document's xattrs may have {MAX_XATTR_BYTES:,} bytes, and these have {len(text):,}"
            )
        check_body(text, JSON)
        document.xattrs = b"" if text == b"{}" else text

    def _tree(self, spec: Lookup | Change) -> Tree:
        if spec.xattr:
            if not spec.path or spec.path.startswith("["):
                raise PathInvalid(spec.path)
            return self.xattrs
        if self._document.kind != JSON:
            raise NotJson(spec.path)
        return self.body

    def _virtual(self, path: str, now: float | None) -> Tree:
        name, *rest = parse(path)
        value: object
        if name == "$document":
            value = metadata.describe(self._document, rest[0] if rest else None)
        elif name == "$XTOC":
            value = list(loads(self._document.xattrs or b"{}"))
        elif name == "$vbucket" and now is not None:
            value = {"HLC": {"now": str(int(now)), "mode": "real"}}
        else:
            raise UnknownVirtualXattr(path)
        return Tree(dumps({name: value}))


def _check_count(specs: Sequence[object]) -> None:
    if not 0 < len(specs) <= MAX_SPECS:
        raise Invalid(f"A sub-document operation takes 1 to {MAX_SPECS} specs, and this one has {len(specs)}")


def _empty_body(changes: Sequence[Change]) -> bytes:
    """A new document is an array if the first change to its body treats it as one."""
    first = next((change for change in changes if not change.xattr), None)
    is_array = first and (
        first.path.startswith("[") or (not first.path and first.operation.startswith("array"))
    )
    return b"[]" if is_array else b"{}"


def _check_last_step(change: Change) -> None:
    steps = parse(change.path)
    last = steps[-1] if steps else None
    match change.operation:
        case "insert" | "upsert":
            suits = isinstance(last, str)
        case "array_insert":
            suits = isinstance(last, int) and last != LAST
        case "replace" | "remove" | "counter":
            suits = last is not None
        case _:
            suits = True
    if not suits:
        raise PathInvalid(change.path)


def _apply(change: Change, slot: Slot, create: bool) -> bytes | None:
    match change.operation:
        case "insert" | "upsert":
            value = _value(change)
            if change.operation == "insert" and slot.filled:
                raise PathExists(change.path)
            slot.add(value)
        case "replace":
            slot.replace(_value(change))
        case "remove":
            slot.remove()
        case "array_append":
            _array(slot, create).extend(_values(change))
        case "array_prepend":
            _array(slot, create)[:0] = _values(change)
        case "array_insert":
            if int(slot.step) > len(slot.container):
                raise PathNotFound(change.path)
            slot.container[slot.step : slot.step] = _values(change)
        case "array_add_unique":
            _add_unique(change, _array(slot, create))
        case "counter":
            return _count(change, slot)
    return None


def _values(change: Change) -> list[Any]:
    if change.expand_macros:
        macro = metadata.MACROS.get(change.value)
        if macro is None or not change.xattr:
            raise UnknownMacro(change.path)
        return [macro]
    text = b"[%b]" % change.value
    if kind_of(text) != JSON or not (values := _split(text)):
        raise ValueInvalid(change.path)
    return values


def _value(change: Change) -> Any:
    value, *more = _values(change)
    if more:
        raise ValueInvalid(change.path)
    return value


def _array(slot: Slot, create: bool) -> list[Any]:
    if create and not slot.filled:
        slot.add([])
    if not isinstance(array := slot.open(), list):
        raise PathMismatch(slot.path)
    return array


def _is_scalar(node: Any) -> bool:
    return isinstance(node, Raw) and memoryview(node)[0] not in b"[{"


def _add_unique(change: Change, array: list[Any]) -> None:
    if change.expand_macros:
        raise Invalid("A macro has no value yet, so it cannot be added as a unique one")
    if not _is_scalar(value := _value(change)):
        raise ValueInvalid(change.path)
    if not all(map(_is_scalar, array)):
        raise PathMismatch(change.path)
    # Written anew, so that two spellings of one string are the same value.
    if dumps(loads(value)) in map(dumps, loads(dumps(array))):
        raise PathExists(change.path)
    array.append(value)


def _count(change: Change, slot: Slot) -> bytes:
    delta = _integer(change.value)
    if not delta:
        raise DeltaInvalid(change.path)
    if not slot.filled:
        slot.add(Raw(b"0"))
    if not _is_scalar(node := slot.get()) or not _INTEGER.fullmatch(node):
        raise PathMismatch(change.path)
    if (number := _integer(bytes(node))) is None:
        raise NumberTooBig(change.path)
    if number + delta not in COUNTER_RANGE:
        raise ValueInvalid(change.path)
    text = b"%d" % (number + delta)
    slot.replace(Raw(text))
    return text


def _integer(text: bytes) -> int | None:
    fits = len(text) <= _LONGEST_COUNTER and _INTEGER.fullmatch(text) and int(text) in COUNTER_RANGE
    return int(text) if fits else None

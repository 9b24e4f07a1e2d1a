"""The ways to change a document. Each is a pure function from the stored version to the next."""

from collections.abc import Callable
from typing import ClassVar, Literal

import msgspec

from tidemill.documents.errors import CasMismatch, DocumentError, Exists, Locked, NotFound
from tidemill.documents.rules import JSON_FLAGS, PLAIN_BODY_BYTES, check_body
from tidemill.store import DELETED, JSON, Document
from tidemill.store.records import system_xattrs

# The version written; the live document, or None, if the mutation changed nothing; or why it was refused.
Outcome = Document | DocumentError | None


class _Conditional(msgspec.Struct, gc=False, kw_only=True):
    cas: int = 0


class Mutation(_Conditional):
    """A `cas` other than 0 must be the document's, or its lock's."""

    key: str
    reads_body: ClassVar[bool] = False

    def next_version(
        self, current: Document | None, stored: Document | None, lock: int = 0
    ) -> Document | None:
        """`apply`, under the rules that hold for all. `lock` is the CAS of the document's lock, if any."""
        if lock and current is not None:
            if self.cas != lock:
                raise Locked(self.key)
        elif self.cas:
            if current is None:
                raise NotFound(self.key)
            if self.cas != current.cas:
                raise CasMismatch(self.key)
        version = self.apply(current, stored)
        if version is not None and len(version.body) > PLAIN_BODY_BYTES:
            check_body(version.body, version.kind)
        return version

    def apply(self, current: Document | None, stored: Document | None) -> Document | None:
        """The next version, or None to leave things as they are; raise a DocumentError to refuse.

        `current` is None unless the document is live; `stored` may also be a tombstone or have expired.
        The write path fills in seq and cas, and the revision if it is left at 0.
        """
        raise NotImplementedError


class Put(Mutation):
    """Store a whole body. The caller vouches for `kind`; `rules.kind_of` tells it."""

    body: bytes
    kind: int = JSON
    flags: int = JSON_FLAGS
    expiry: int = 0  # Unix seconds
    mode: Literal["upsert", "insert", "replace"] = "upsert"
    preserve_expiry: bool = False
    preserve_xattrs: bool = False  # otherwise only the system's stay
    keeps_body: bool = False  # it is that of the version with this `cas`, so no pipeline runs on it again

    @property
    def meets_pipelines(self) -> bool:
        return self.kind == JSON and not self.keeps_body

    def apply(self, current: Document | None, stored: Document | None) -> Document:
        expiry, xattrs = self.expiry, b""
        if current is None:
            if self.mode == "replace":
                raise NotFound(self.key)
        elif self.mode == "insert":
            raise Exists(self.key)
        else:
            expiry = current.expiry if self.preserve_expiry else expiry
            xattrs = current.xattrs if self.preserve_xattrs else system_xattrs(current.xattrs)
        return Document(self.key, 0, 0, 0, expiry, self.flags, self.kind, 0, xattrs, self.body)


class Remove(Mutation):
    def apply(self, current: Document | None, stored: Document | None) -> Document:
        if current is None:
            raise NotFound(self.key)
        return tombstone(self.key)


class Edit(Mutation):
    """Any atomic read-modify-write. `change` is as `Mutation.apply`, given a copy of the live document.

    It runs inside the commit, and again if a pipeline's run is overtaken, so it must be quick and repeatable.
    """

    change: Callable[[Document | None], Document | None]
    stamp: Callable[[Document], None] | None = None  # may amend the new version once it has its CAS and seq
    reads_body: ClassVar[bool] = True

    def apply(self, current: Document | None, stored: Document | None) -> Document | None:
        return self.change(current and msgspec.structs.replace(current, revision=0, origin=0))


def touch(key: str, expiry: int) -> Edit:
    def change(document: Document | None) -> Document | None:
        if document is None:
            raise NotFound(key)
        return None if document.expiry == expiry != 0 else msgspec.structs.replace(document, expiry=expiry)

    return Edit(key, change)


def tombstone(key: str, kind: int = DELETED) -> Document:
    return Document(key, 0, 0, 0, 0, 0, kind, 0, b"", b"")

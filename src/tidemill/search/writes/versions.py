"""Elasticsearch's versions and sequence numbers, on top of a document's revision and place in its feed.

External versions may be 0 and revisions may not. Such a document has revision 1 and the extended
attribute `external_version`.
"""

import msgspec

from tidemill.documents.errors import DocumentError
from tidemill.documents.mutations import Mutation, tombstone
from tidemill.documents.rules import JSON_FLAGS
from tidemill.search.writes.model import PRIMARY_TERM, Condition, Write
from tidemill.store import JSON, Document
from tidemill.store.records import system_xattrs
from tidemill.values.json import dumps, loads

DELETED_VERSION_SECONDS = 60

_VERSION_ZERO = "external_version"


class VersionConflict(DocumentError):
    pass


def version_of(document: Document) -> int:
    if document.xattrs and document.revision == 1 and _VERSION_ZERO in loads(document.xattrs):
        return 0
    return document.revision


def seq_no_of(document: Document) -> int:
    return document.seq - 1


def unchanged_since(document: Document) -> Condition:
    return Condition(seq_no_of(document), PRIMARY_TERM)


def check_seq_no(condition: Condition, current: Document | None) -> None:
    if condition.if_seq_no is None or (current and unchanged_since(current) == _seq_no_only(condition)):
        return
    found = f"the document has seqNo [{seq_no_of(current)}]" if current else "no document was found"
    raise VersionConflict(
        f"required seqNo [{condition.if_seq_no}], primary term [{condition.if_primary_term}], but {found}"
    )


def _seq_no_only(condition: Condition) -> Condition:
    return Condition(condition.if_seq_no, condition.if_primary_term)


class VersionedWrite(Mutation):
    """Index, create or delete. A deletion leaves a tombstone even of nothing, to carry its version."""

    write: Write
    now: float
    existed: bool = False

    def apply(self, current: Document | None, stored: Document | None) -> Document:
        write = self.write
        self.existed = current is not None
        if write.action == "delete":
            document = tombstone(self.key)
        else:
            document = Document(self.key, 0, 0, 0, 0, JSON_FLAGS, JSON, 0, b"", write.body)
            if current is not None:
                if write.action == "create":
                    raise VersionConflict(
                        f"document already exists (current version [{version_of(current)}])"
                    )
                if write.amends:
                    document.expiry, document.flags = current.expiry, current.flags
                document.xattrs = current.xattrs if write.amends else system_xattrs(current.xattrs)
                if document.xattrs and version_of(current) == 0:
                    kept = {name: v for name, v in loads(document.xattrs).items() if name != _VERSION_ZERO}
                    document.revision, document.xattrs = 1, dumps(kept) if kept else b""
        if write.condition is not None:
            check_seq_no(write.condition, current)
            if write.condition.version is not None:
                return self._with_version(document, write.condition.version, current or self._recent(stored))
        return document

    def _recent(self, stored: Document | None) -> Document | None:
        return stored if stored and stored.cas / 1e9 > self.now - DELETED_VERSION_SECONDS else None

    def _with_version(self, document: Document, version: int, previous: Document | None) -> Document:
        may_equal = self.write.condition and self.write.condition.version_type == "external_gte"
        if previous and version < (version_of(previous) if may_equal else version_of(previous) + 1):
            raise VersionConflict(
                f"current version [{version_of(previous)}] is not below the one provided [{version}]"
            )
        if version:
            return msgspec.structs.replace(document, revision=version)
        xattrs = dumps({**loads(document.xattrs or b"{}"), _VERSION_ZERO: 0})
        return msgspec.structs.replace(document, revision=1, xattrs=xattrs)

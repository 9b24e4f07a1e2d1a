"""Evaluating a write again for the documents that someone else changed after it had read them.

Those documents are seen in their newer versions, and all others as the statement first saw them.
"""

import dataclasses
from collections.abc import Iterator

from tidemill.documents.mutations import tombstone
from tidemill.query.columnar.rule import Handover
from tidemill.query.operators.access import Access
from tidemill.query.operators.base import Rows
from tidemill.query.operators.read import Read
from tidemill.query.operators.rows import Filter, Let, Limit
from tidemill.query.run import Frame, Run
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax.tree import Stored
from tidemill.store import Page, Parts


class NewerVersions(Access):
    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]:
        return self.fetch(frame.run.snapshot.pending(self.keyspace.collection_id), frame, named=False)


def see_newer_versions(run: Run, target: Stored, keys: set[str]) -> None:
    run.check()
    latest = run.host.latest(target, list(keys))
    newer = {key: latest.get(key) or tombstone(key) for key in keys}
    run.snapshot = Snapshot(run.snapshot.reader, run.snapshot.now, {target.collection_id: newer})


def rows_again(rows: Rows) -> Rows:
    """The plan with no LIMIT, which has been applied. Unless it joins, it reads only newer versions."""
    match rows:
        case Handover():
            return rows_again(rows.whole)
        case Limit():
            return rows_again(rows.child)
        case Filter() | Let():
            return dataclasses.replace(rows, child=rows_again(rows.child))
        case Read():
            return dataclasses.replace(rows, access=NewerVersions(rows.access.keyspace))
    return rows

"""The terms in which a collection's history is read.

A replaced version is kept under the seq of the one that replaced it. So the version before a change is one
look-up, the state at any seq is what had not been replaced by then, and trimming takes from one end.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

from tidemill.store.records import DELETED, Page


class FeedState(NamedTuple):
    head: int  # the newest seq
    history_from: int | None  # every change after this seq is kept; None if history is not
    old_versions: int
    old_bytes: int  # of their keys, bodies and xattrs, as stored


class Start(NamedTuple):
    """Where a reader of every change began. Up to there it gets only the versions that stood then."""

    seq: int = 0
    tombstones: bool = False  # those too, for one that had seen earlier versions


FROM_NOTHING: Final = Start()


class Span(NamedTuple):
    """The versions with after < seq <= until that are current, or were replaced after the seq `as_of`."""

    after: int
    until: int
    as_of: int | None
    tombstones: bool = True


class ChangePage(NamedTuple):
    page: Page
    end: int  # the seq to go on after, which moves even if the page is empty
    superseded: list[int]  # the page's seqs whose versions have been replaced since, if that was asked
    is_backfill: bool  # its versions count as creations


def without_idle_tombstones(page: Page, previous: Iterable[Page]) -> Page:
    """Deleting what was not there is no change. `previous` has the version before each tombstone."""
    kinds = [kind for found in previous for kind in found.kinds]
    idle = {seq for seq, kind in zip(page.tombstone_seqs(), kinds, strict=True) if kind >= DELETED}
    return Page.of([version for version in page.documents if version.seq not in idle]) if idle else page

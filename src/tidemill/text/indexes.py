"""A node's text indexes. Each starts when it is first needed, and from then on follows its collection."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count
from operator import le
from pathlib import Path
from typing import TYPE_CHECKING

from tidemill import tuning
from tidemill.feed.local import Check, LocalFollower
from tidemill.feed.local_followers import LocalFollowers
from tidemill.store import Reader, Store
from tidemill.text.integrity import Damaged
from tidemill.text.layout import MAX_UNMAPPED_PATHS, Layout, Needs
from tidemill.text.rows import Mapping

if TYPE_CHECKING:
    from tidemill.text.index import TextIndex
    from tidemill.text.snapshot import TextSnapshot

log = logging.getLogger(__name__)

TEND_SECONDS = 2
SCRUB_SECONDS = 24 * 3600


class TextIndexes:
    """Whoever makes it keeps `run` going. Any thread may use the rest, and `current` blocks."""

    def __init__(self, store: Store, folder: Path, mapping_of: Callable[[int], Mapping]) -> None:
        self.followers: LocalFollowers[TextIndex] = LocalFollowers(store, folder, tuning.TEXT_DISK_BYTES)
        self.waited_seconds = 0.0  # by searches, for an index to catch up
        self._store, self._mapping_of = store, mapping_of
        self._earlier: dict[int, Layout] = {}  # what a new build has to hold at least

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.followers.run())
            for turn in count(1):
                await asyncio.sleep(TEND_SECONDS)
                if followers := self.followers.all():
                    await asyncio.to_thread(_tend, followers, turn % (SCRUB_SECONDS // TEND_SECONDS) == 0)

    def discard_damaged(self, collections: Collection[int], *, thoroughly: bool) -> bool:
        """Says whether any was damaged. It is built again."""
        followers = [each for each in self.followers.all() if each.collection in collections]
        found = [_discard_if_damaged(follower, thoroughly) for follower in followers]
        return any(found)

    def has(self, collection: int) -> bool:
        return self.followers.has(collection)

    def start(self, collection: int) -> LocalFollower["TextIndex"]:
        def make(folder: Path) -> "TextIndex":
            from tidemill.text.index import TextIndex

            earlier = self._earlier.get(collection) or Layout()
            return TextIndex(folder, self._store.partitions, lambda: self._mapping_of(collection), earlier)

        return self.followers.of(collection, make)

    def current(
        self, collection: int, needs: Needs, check: Check, reader: Reader | None = None
    ) -> "TextSnapshot":
        """With all that is needed, and every write acknowledged so far. Raises ValueError.

        A caller that holds a snapshot gives its reader. Otherwise callers could take all that the store has,
        and each wait for a second.
        """
        with nullcontext(reader) if reader else self._store.snapshot() as present:
            heads = present.heads(collection)
        if needs.unabridged:
            self._earlier.setdefault(collection, Layout()).keeps_long_keywords = True
        follower = self.start(collection)
        reach = partial(self._intact, follower, heads, check, reader)
        if not (snapshot := reach()).layout.meets(needs):
            with follower.paused(check):
                snapshot = reach()  # another search may have rebuilt it
                if not snapshot.layout.meets(needs):
                    self._remember(collection, snapshot.layout)
                    follower.discard()
            snapshot = reach()
        require(snapshot.layout, needs)
        return snapshot

    def _remember(self, collection: int, outgrown: Layout) -> None:
        earlier = self._earlier.setdefault(collection, Layout())
        earlier.used = outgrown.used
        earlier.keeps_long_keywords |= outgrown.keeps_long_keywords

    def _intact(
        self, follower: LocalFollower["TextIndex"], heads: list[int], check: Check, reader: Reader | None
    ) -> "TextSnapshot":
        try:
            snapshot = self._reaching(follower, heads, check, reader)
            snapshot.check_files()
        except Damaged:
            _discard_if_damaged(follower, thoroughly=False)
            return self._reaching(follower, heads, check, reader)
        return snapshot

    def _reaching(
        self, follower: LocalFollower["TextIndex"], heads: list[int], check: Check, reader: Reader | None
    ) -> "TextSnapshot":
        from tidemill.text.index import in_memory

        started, index = time.monotonic(), follower.copy
        # The last test is for a copy that was discarded while the others were made.
        while not (
            index
            and follower.is_trusted
            and all(map(le, heads, follower.followed))
            and follower.copy is index
        ):
            if reader:
                index = follower.catch_up(reader, check)
                break
            follower.step(check)
            index = follower.copy
        self.waited_seconds += time.monotonic() - started
        return index.snapshot or in_memory([], self._mapping_of(follower.collection))


def _tend(followers: list[LocalFollower["TextIndex"]], thoroughly: bool) -> None:
    for follower in followers:
        with suppress(OSError):  # such as a lack of file descriptors, which the next turn may not meet
            _discard_if_damaged(follower, thoroughly)
        if index := follower.copy:
            try:
                index.rest()
            except (ValueError, Damaged) as error:  # the first is Tantivy's, from a merge that failed
                _discard(follower, index, error)


def _discard_if_damaged(follower: LocalFollower["TextIndex"], thoroughly: bool) -> bool:
    if index := follower.copy:
        try:
            index.verify(thoroughly=thoroughly)
        except Damaged as error:
            _discard(follower, index, error)
            return True
    return False


def _discard(follower: LocalFollower["TextIndex"], index: "TextIndex", error: Exception) -> None:
    with follower.paused():
        if follower.copy is index:
            log.warning("Rebuilding %s: %s", follower.folder, error)
            follower.discard()


def require(layout: Layout, needs: Needs) -> None:
    for column in needs.columns:
        if not layout.has_all_of(column) or (column.id in layout.abridged and column in needs.unabridged):
            raise ValueError(f"the mapping of [{column.name}] has changed since the search began")
        if layout.has_skipped(column):
            raise ValueError(
                f"the documents have more than {MAX_UNMAPPED_PATHS} fields that are not mapped, and "
                f"[{column.name}] is not among those indexed: add it to the mapping"
            )

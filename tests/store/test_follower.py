"""How the follower loop sizes its batches."""

import asyncio
import math

import pytest

from tidemill.feed import Batch, Follower, Output, follower


class Nothing(Batch):
    def finish(self, transaction, handled):
        pass


class ShortPages:
    """Gives 3,000 items at most, as a feed of kilobyte documents does."""

    def __init__(self):
        self.asked = []
        self.done = asyncio.Event()

    async def batches(self, size):
        for _ in range(12):
            self.asked.append(size())
            yield Nothing(min(self.asked[-1], 3000), "claim")
        self.done.set()
        await asyncio.Event().wait()


@pytest.mark.parametrize(("patience", "largest"), [(math.inf, 12_000), (0, follower.LARGEST_SLOW_BATCH)])
async def test_slow_commits_keep_batches_from_growing_large(store, monkeypatch, patience, largest):
    async def compute(batch):
        return Output(lambda _: None, seconds=1e-6)

    monkeypatch.setattr(follower, "LONGEST_COMMIT_SECONDS", patience)
    source = ShortPages()
    following = Follower(store, "f", source, compute, ahead=0)
    following.start()
    await source.done.wait()
    await following.stop()
    assert max(source.asked) == largest

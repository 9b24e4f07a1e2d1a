"""Following a feed: read a batch, compute, and commit the output with the new checkpoint."""

from tidemill.feed.changes import ChangeFeed, Changes
from tidemill.feed.checkpoints import Checkpoints, FeedId, Hold
from tidemill.feed.follower import Batch, Conflict, Follower, OneByOne, Output, Source

__all__ = [
    "Batch",
    "ChangeFeed",
    "Changes",
    "Checkpoints",
    "Conflict",
    "FeedId",
    "Follower",
    "Hold",
    "OneByOne",
    "Output",
    "Source",
]

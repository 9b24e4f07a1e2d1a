"""Views as they are stored: in the registry `materialized_views`, and in the spaces of each build.

The space `materialized/ID` holds a build's entries. The first byte of a key says what it is:

    S    the State
    F    a Failure
    a-z  whatever the view's form keeps

While a build replaces another, the space `materialized/ID/rows` holds its rows by key.
"""

from typing import NamedTuple

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.feed import Checkpoints, FeedId, checkpoints
from tidemill.indexes.index import IndexRecord
from tidemill.query.environment import UserFunction
from tidemill.query.request import QueryContext
from tidemill.search.ingest.protocol import Pinned
from tidemill.store import Reader, Transaction, after_prefix

REGISTRY = "materialized_views"
STATE, FAILURE = b"S", b"F"


class Definition(msgspec.Struct, frozen=True):
    text: str  # from AS or FROM on
    context: QueryContext | None
    sources: list[Keyspace]
    select: str = ""
    base: str = ""  # the alias of the FROM term that rows start from
    pipeline: str = ""
    functions: list[UserFunction] = []  # all that the query leads to


class Basis(msgspec.Struct, frozen=True):
    """What a definition's names stood for when its build began. If that changes, another build begins."""

    target: int
    sources: list[int]
    revision: int  # of the SQL++ functions
    pinned: Pinned | None


class State(msgspec.Struct):
    is_beside: bool  # its rows are kept apart, since the collection still holds an earlier build's
    merged_to: str = ""  # the key up to which they have replaced those
    is_built: bool = False
    steps: int = 0
    progress: tuple[int, int] | None = None  # done and total, of work that takes many steps
    tables: dict[str, str] = {}  # by enrich policy, the table that the rows reflect


class Failure(NamedTuple):
    keyspace: str
    key: str
    reason: str


class Build(msgspec.Struct):
    id: str
    definition: Definition
    basis: Basis
    indexes: list[IndexRecord] = []
    is_void: bool = False  # its entries name seqs of another store

    @property
    def space(self) -> str:
        """Also the name of its follower."""
        return f"materialized/{self.id}"

    @property
    def rows_space(self) -> str:
        return f"{self.space}/rows"

    @property
    def awaited(self) -> str:
        """A topic on which this node's readers say that they wait for it."""
        return f"{self.space}/awaited"

    def checkpoints(self, name: str) -> Checkpoints:
        """It has a set for each use of a source, since a query can name one collection twice."""
        return Checkpoints(f"{self.space}/{name}")

    def followed(self, reader: Reader) -> list[tuple[str, FeedId, int]]:
        prefix = f"{self.space}/".encode()
        stored = reader.entries(checkpoints.SPACE, prefix, after_prefix(prefix))
        return [checkpoints.parse(key, value) for key, value in stored]

    def lag(self, reader: Reader) -> int:
        """How many changes are not yet wholly reflected."""
        followed = self.followed(reader)
        heads = checkpoints.heads(reader, {feed.collection for _, feed, _ in followed})
        return sum(heads[feed] - seq for _, feed, seq in followed)

    def state(self, reader: Reader) -> State | None:
        """None once it has been erased."""
        stored = reader.get_entry(self.space, STATE)
        return None if stored is None else msgspec.json.decode(stored, type=State)

    def save(self, transaction: Transaction, state: State) -> None:
        transaction.put_entries(self.space, [(STATE, msgspec.json.encode(state))])

    def erase(self, transaction: Transaction) -> None:
        for follower in {follower for follower, _, _ in self.followed(transaction)}:
            Checkpoints(follower).forget(transaction)
        for index in self.indexes:
            index.erase(transaction)
        transaction.drop_space(self.space)
        transaction.drop_space(self.rows_space)


class View(msgspec.Struct):
    """Stored under its collection's uid."""

    keyspace: Keyspace
    uid: int
    current: Build
    next: Build | None = None  # it takes over once it is built

    @property
    def builds(self) -> list[Build]:
        return [self.current, self.next] if self.next else [self.current]

    @property
    def latest(self) -> Build:
        return self.next or self.current

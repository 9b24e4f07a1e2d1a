"""The messages between the server and a worker. Each is a frame that holds one pickle."""

from dataclasses import dataclass, field
from pickle import PickleBuffer
from typing import Any, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

import msgspec

from tidemill.painless.errors import ElasticError
from tidemill.pipelines.stats import PipelineStats, Stats
from tidemill.search.indices.mappings import Mapping
from tidemill.search.writes.batch import Batch
from tidemill.search.writes.update_request import ScriptCall
from tidemill.values.json import Json

R = TypeVar("R")

# Where writes come from: a bulk request, a request for one document, or another API than Elasticsearch's.
Mode: TypeAlias = Literal["bulk", "single", "foreign"]
# What a worker sends. A "question" is for `Answers.answer`; "alive" means that a long job still moves.
MessageKind: TypeAlias = Literal["result", "error", "question", "alive", "outdated"]


class Outdated(BaseException):
    """Reference data was replaced while a job used it. The job starts again, so no handler may see this."""


class Versions(NamedTuple):
    """Sent with each job. A number changes whenever the answers of its kind may have."""

    definitions: int
    indices: int
    reference_data: int


class Job(Generic[R]):
    """`R` is its result."""


class Stored(NamedTuple):
    body: bytes
    version: int


def _decoded(encoded: memoryview) -> list[bytes]:
    return msgspec.msgpack.decode(encoded, type=list[bytes])


class Bodies(list[bytes]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _decoded, (PickleBuffer(msgspec.msgpack.encode(self)),)


@dataclass
class Prepared:
    bodies: list[bytes] | None = None  # None if all are as they were
    changed: bytes = b"\x80"  # MessagePack: by position, without bodies, the writes of which more changed
    stopped: dict[int, ElasticError | None] = field(default_factory=dict)
    mappings: dict[str, Mapping] = field(default_factory=dict)  # of the indices that gained fields
    version: int = 0  # of the indices, as the job knew them
    total: Stats = field(default_factory=Stats)
    stats: dict[str, PipelineStats] = field(default_factory=dict)
    lost: bool = False

    @classmethod
    def failure(cls, count: int, error: ElasticError) -> Self:
        return cls(stopped=dict.fromkeys(range(count), error), lost=True)


@dataclass
class Prepare(Job[Prepared]):
    batch: Batch
    mode: Mode
    stored: list[Stored | None] | None


@dataclass
class CheckPipeline(Job[tuple[list[str], PipelineStats]]):
    """Gives the enrich policies that the definition uses, and its figures at zero."""

    name: str
    definition: Json


@dataclass
class Simulate(Job[list[bytes]]):
    """Gives the outcomes of the first few documents, each as JSON. So does `SimulateIngest`."""

    request: Json
    name: str | None
    verbose: bool


@dataclass
class SimulateIngest(Job[list[bytes]]):
    request: Json
    index: str | None
    pipeline: str | None


@dataclass
class RunScript(Job[list[dict[str, Json]]]):
    """Run an update script on each `ctx`, whose `_source` is JSON text. With none, only compile it."""

    script: ScriptCall
    contexts: list[dict[str, Json]]


class Pinned(msgspec.Struct, frozen=True):
    """A pipeline and all that it may call, as they were at one time."""

    name: str
    pipelines: dict[str, Json]
    scripts: dict[str, str]
    policies: list[str]


class LookUp(NamedTuple):
    """It goes by a digest of its question and the answer."""

    policy: str
    question: bytes
    places: list[bytes]


@dataclass
class Outcomes:
    """By key. A document that was dropped has neither a body nor a failure."""

    bodies: dict[str, bytes] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    asked: dict[str, set[bytes]] = field(default_factory=dict)
    look_ups: dict[bytes, LookUp] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        self.bodies |= other.bodies
        self.failures |= other.failures
        self.asked |= other.asked
        self.look_ups |= other.look_ups


@dataclass
class RunPinned(Job[Outcomes]):
    pinned: bytes  # JSON
    index: str
    documents: list[tuple[str, bytes]]


@dataclass
class AskAgain(Job[set[bytes]]):
    """Gives the look-ups that the questions are now."""

    pinned: bytes
    questions: list[bytes]


@dataclass
class CacheFigures:
    """A worker's use of reference data since its last job; `count` and `size` are what it holds now."""

    hits: int = 0
    misses: int = 0
    evictions: int = 0
    count: int = 0
    size: int = 0

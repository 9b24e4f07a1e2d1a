"""Counts and times of a pipeline, as plain values that can be sent between processes and added up."""

from dataclasses import dataclass, field

from tidemill.values.json import Json


@dataclass
class Stats:
    count: int = 0
    failed: int = 0
    nanoseconds: int = 0

    def add(self, other: "Stats") -> None:
        self.count += other.count
        self.failed += other.failed
        self.nanoseconds += other.nanoseconds

    def to_json(self) -> dict[str, Json]:
        milliseconds = self.nanoseconds // 1_000_000
        return {"count": self.count, "time_in_millis": milliseconds, "current": 0, "failed": self.failed}


@dataclass
class PipelineStats:
    total: Stats = field(default_factory=Stats)
    processors: list[tuple[str, str, Stats]] = field(default_factory=list)
    """The name, type and figures of each top-level processor."""

    def add(self, other: "PipelineStats") -> None:
        """Processors that differ from ours mean a new definition, whose figures start afresh."""
        self.total.add(other.total)
        if [entry[:2] for entry in self.processors] != [entry[:2] for entry in other.processors]:
            self.processors = [(name, kind, Stats()) for name, kind, _ in other.processors]
        for ours, theirs in zip(self.processors, other.processors, strict=True):
            ours[2].add(theirs[2])

    def to_json(self) -> dict[str, Json]:
        processors = [
            {name: {"type": kind, "stats": stats.to_json()}} for name, kind, stats in self.processors
        ]
        return {**self.total.to_json(), "processors": processors}

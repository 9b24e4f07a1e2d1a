"""What this node's pipelines have done since it started."""

from collections import defaultdict

from tidemill.pipelines.stats import PipelineStats, Stats


class Tally:
    def __init__(self) -> None:
        self.total = Stats()
        self.pipelines: defaultdict[str, PipelineStats] = defaultdict(PipelineStats)

    def add(self, total: Stats, pipelines: dict[str, PipelineStats]) -> None:
        self.total.add(total)
        for name, stats in pipelines.items():
            self.pipelines[name].add(stats)

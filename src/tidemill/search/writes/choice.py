"""Who may name a pipeline in a request.

An enrich processor copies from its policy's sources into the caller's documents, so naming its pipeline
takes the right to read those. An index's own pipelines are an administrator's choice, and take no right.
"""

from collections.abc import Iterator, Mapping

from tidemill.auth.access import Forbidden, Principal
from tidemill.search.enrich.policy import Record
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory
from tidemill.search.ingest.definitions import StoredPipeline
from tidemill.values.json import Json


class PipelineChoice:
    def __init__(
        self, pipelines: Mapping[str, StoredPipeline], policies: Mapping[str, Record], directory: Directory
    ) -> None:
        self.pipelines, self._policies, self._directory = pipelines, policies, directory

    def require(self, principal: Principal, pipeline: str, index: str) -> None:
        if principal.may("read") or pipeline in settings.pipelines(self._directory.shape_for(index).settings):
            return
        for source in self._sources(pipeline):
            try:
                self._directory.require(principal, "read", source)
            except Forbidden as error:
                raise Forbidden(f"{error}, from which the pipeline [{pipeline}] enriches") from None

    def _sources(self, pipeline: str) -> Iterator[str]:
        for name in pipelines_reached(self.pipelines, pipeline):
            for policy in self.pipelines[name].enrich_policies:
                if record := self._policies.get(policy):
                    yield from record.policy.indices
                    yield from record.table.policy.indices if record.table else ()


def pipelines_reached(
    pipelines: Mapping[str, StoredPipeline], first: str, *, by_template: bool = True
) -> set[str]:
    """A pipeline and those that it may call, as far as they exist. A template can name any."""
    seen, waiting = set(), [first]
    while waiting:
        if (name := waiting.pop()) not in seen and name in pipelines:
            seen.add(name)
            for called in _called(pipelines[name].definition):
                waiting += pipelines if by_template and "{{" in called else [called]
    return seen


def _called(part: Json) -> Iterator[str]:
    """The names in `pipeline` processors, at any depth."""
    match part:
        case {"pipeline": {"name": name}}:
            yield str(name)
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _called(inner)

"""What a pipeline needs from the server around it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tidemill.painless.errors import ElasticError
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.pipelines.flow import Pipeline

EnrichLookup: TypeAlias = Callable[[Json], list[dict[str, Json]]]
"""From a field's value (never null) to fresh copies of the reference documents that match it."""


class Environment:
    """On its own this is an empty server. A real one overrides what it has."""

    geoip_folder: Path | None = None

    def pipeline(self, name: str) -> "Pipeline | None":
        """The stored pipeline of that name. Asked for each document, so it must be quick."""
        return None

    def stored_script(self, name: str) -> str | None:
        """The source of a stored script. Asked for each document, so it must be quick."""
        return None

    def enrich_lookup(self, policy: str, max_matches: int, shape_relation: str) -> EnrichLookup:
        """Asked once, when a processor compiles. The look-up must follow later executions of the policy."""
        raise ElasticError(f"no enrich index present for policy with name [{policy}]")

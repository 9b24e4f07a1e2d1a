"""A document on its way through a pipeline: its source, its metadata and the `_ingest` scratch space."""

from collections.abc import Callable
from functools import lru_cache
from time import time_ns
from typing import Any, TypeAlias

import msgspec

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.date_printer import iso_text
from tidemill.painless.java.values import parse_integer, settle, to_text, type_name
from tidemill.values.json import Json
from tidemill.values.time import NANOS, UTC

_TEXT_METADATA = ("_index", "_id", "_routing", "_version_type")
_NUMBER_METADATA = ("_version", "_if_seq_no", "_if_primary_term")
METADATA_FIELDS = frozenset({*_TEXT_METADATA, *_NUMBER_METADATA, "_dynamic_templates"})


class Document(msgspec.Struct, eq=False):
    """`source` and `meta` belong to the pipeline while it runs. Read them back afterwards."""

    source: dict[str, Json]
    meta: dict[str, Json]
    rerouted: bool = False
    """Set by `reroute`: the default pipeline of the new index runs next."""
    pipeline: str | None = None
    callers: tuple[str | None, ...] = ()
    """The pipelines that are waiting for the current one."""
    typed: bool = False
    """Whether anything ahead can tell a `long` from an `int`, so that values must keep their Java types."""
    counted: bool = True
    trace: list[dict[str, Json]] | None = None
    """Collects a result for each processor in a verbose simulation."""
    _scratch: dict[str, Any] | None = None

    @property
    def ingest(self) -> dict[str, Any]:
        if self._scratch is None:
            self._scratch = {"timestamp": _timestamp()}
        if self.pipeline is None:
            self._scratch.pop("pipeline", None)
        else:
            self._scratch["pipeline"] = self.pipeline
        return self._scratch

    def set_metadata(self, name: str, value: Any) -> None:
        if value is None and name == "_index":
            raise IllegalArgumentError("[_index] cannot be null")
        if value is None or name == "_dynamic_templates":
            self.meta[name] = settle(value)
        elif isinstance(value, dict | list):
            raise IllegalArgumentError(f"[{name}] cannot be a [{type_name(value)}]")
        elif name in _TEXT_METADATA:
            self.meta[name] = to_text(value)
        else:
            try:
                self.meta[name] = parse_integer(to_text(value), 64)
            except ValueError:
                raise IllegalArgumentError(f"[{name}] must be an integer, not [{to_text(value)}]") from None

    def to_json(self) -> dict[str, Json]:
        """A copy of the document as a simulation shows it."""
        meta = {name: to_text(value) for name, value in self.meta.items() if isinstance(value, str | int)}
        return {**meta, "_source": settle(self.source), "_ingest": settle(self.ingest)}


def _timestamp() -> str:
    seconds, nanos = divmod(time_ns(), NANOS)
    return f"{_second(seconds)}.{nanos:09}Z" if nanos % 1000 else iso_text(seconds, nanos, UTC)


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return iso_text(seconds, 0, UTC).removesuffix("Z")


Step: TypeAlias = Callable[[Document], object]
"""What a processor compiles to. It changes the document or raises; its result means nothing."""

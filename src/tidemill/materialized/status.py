"""What is told of a view: in `system:materialized_views`, over REST and in metrics."""

from contextlib import suppress
from itertools import islice

from tidemill.documents.catalog import Keyspace
from tidemill.materialized.entries import under
from tidemill.materialized.records import FAILURE, View
from tidemill.materialized.step import decode_failure
from tidemill.store import CollectionGone, Reader
from tidemill.values.json import Json


def describe(
    view: View, reader: Reader, sources: list[Keyspace], tables: dict[str, str], error: str | None
) -> dict[str, Json]:
    definition, state = view.latest.definition, view.latest.state(reader)
    lag = 0
    with suppress(CollectionGone):  # It is about to be built again.
        lag = view.current.lag(reader)
    if view.next or state is None or state.is_beside:
        activity = "replacing"
    elif not state.is_built:
        activity = "building"
    else:
        activity = "updating" if lag or state.tables != tables else "current"
    progress = state and state.progress
    name = ".".join(f"`{part}`" for part in view.keyspace)
    return {
        "name": str(view.keyspace),
        **view.keyspace._asdict(),
        "statement": f"CREATE MATERIALIZED VIEW {name} {definition.text}",
        "definition": definition.text,
        "query_context": definition.context and list(definition.context),
        "pipeline": definition.pipeline or None,
        "sources": list(map(str, sources)),
        "state": activity,
        "lag": lag,
        "progress": progress and {"done": progress[0], "total": progress[1]},
        "failures": reader.count_entries(view.current.space, *under(FAILURE)),
        "error": error,
    }


def failures(view: View, reader: Reader, limit: int) -> list[Json]:
    """One that comes after grouping has the view's own keyspace, and the group's key."""
    stored = islice(reader.entries(view.current.space, *under(FAILURE)), limit)
    found = (decode_failure(value)[0] for _, value in stored)
    return [each._replace(keyspace=each.keyspace or str(view.keyspace))._asdict() for each in found]

"""Index settings, kept flat under their full dotted names, with strings for values."""

from collections.abc import Iterator
from typing import TypeAlias

from tidemill.painless.java.values import to_text
from tidemill.search.refusals import flag, members, unsupported, whole_number
from tidemill.search.wildcards import matches
from tidemill.values.json import Json

Settings: TypeAlias = dict[str, Json]

DEFAULT_PIPELINE = "index.default_pipeline"
FINAL_PIPELINE = "index.final_pipeline"
FIELD_LIMIT = "index.mapping.total_fields.limit"
IGNORE_MALFORMED = "index.mapping.ignore_malformed"
RESULT_WINDOW = "index.max_result_window"
NO_PIPELINE = "_none"

_NUMBERS = {FIELD_LIMIT: 1000, RESULT_WINDOW: 10_000}
# These tune Lucene or a cluster. They are kept and shown, so that existing set-up scripts run.
_WITHOUT_EFFECT = [
    f"index.{name}"
    for name in (
        *("number_of_*", "auto_expand_replicas", "refresh_interval", "codec", "priority", "analysis.*"),
        *("translog.*", "merge.*", "routing.*", "store.*", "unassigned.*", "queries.*", "requests.*"),
        *("query.default_field", "max_*", "search.*", "indexing.slowlog.*", "write.wait_for_active_shards"),
        *("mapping.*.limit", "soft_deletes.*"),
    )
]


def flattened(written: Json) -> Settings:
    """Settings as a user wrote them: nested, dotted, or without `index.`. A null stands for a reset."""
    settings = {}
    for name, value in _leaves(members(written, "settings"), ""):
        name = "index." + name.removeprefix("index.")
        if not matches(name, [DEFAULT_PIPELINE, FINAL_PIPELINE, IGNORE_MALFORMED, *_WITHOUT_EFFECT]):
            raise unsupported(f"the setting [{name}]")
        if value is not None and name in _NUMBERS:
            whole_number(value, name, 1)
        if value is not None and name == IGNORE_MALFORMED:
            flag(value, name)
        is_list = isinstance(value, list) and name not in (DEFAULT_PIPELINE, FINAL_PIPELINE)
        settings[name] = value if value is None or is_list else to_text(value)
    return settings


def _leaves(branch: dict[str, Json], prefix: str) -> Iterator[tuple[str, Json]]:
    for name, value in branch.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def updated(settings: Settings, changes: Settings) -> Settings:
    return {name: value for name, value in (settings | changes).items() if value is not None}


def nested(settings: Settings) -> dict[str, Json]:
    root: dict[str, Json] = {}
    for name, value in sorted(settings.items()):
        branch, parts = root, name.split(".")
        while len(parts) > 1 and isinstance(branch.setdefault(parts[0], {}), dict):
            branch = branch[parts.pop(0)]
        branch[".".join(parts)] = value
    return root


def number(settings: Settings, name: str) -> int:
    return int(settings.get(name, _NUMBERS[name]))


def pipeline(settings: Settings, name: str) -> str | None:
    chosen: str = settings.get(name, NO_PIPELINE)
    return None if chosen == NO_PIPELINE else chosen


def pipelines(settings: Settings) -> list[str]:
    return [chosen for name in (DEFAULT_PIPELINE, FINAL_PIPELINE) if (chosen := pipeline(settings, name))]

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
HIDDEN = "index.hidden"
CREATION_DATE = "index.creation_date"
PROVIDED_NAME = "index.provided_name"
POLICY = "index.lifecycle.name"
ROLLOVER_ALIAS = "index.lifecycle.rollover_alias"
ORIGINATION_DATE = "index.lifecycle.origination_date"
COMPLETE = "index.lifecycle.indexing_complete"
PREFER_POLICY = "index.lifecycle.prefer_ilm"
NO_PIPELINE = "_none"

_NUMBERS = {FIELD_LIMIT: 1000, RESULT_WINDOW: 10_000}
_FLAGS = (IGNORE_MALFORMED, HIDDEN, COMPLETE, PREFER_POLICY)
_TIMES = (CREATION_DATE, ORIGINATION_DATE)
_NAMES = (DEFAULT_PIPELINE, FINAL_PIPELINE, POLICY, ROLLOVER_ALIAS, PROVIDED_NAME)
# These tune Lucene or a cluster. They are kept and shown, so that existing set-up scripts run.
_WITHOUT_EFFECT = [
    f"index.{name}"
    for name in (
        *("number_of_*", "auto_expand_replicas", "refresh_interval", "codec", "priority", "analysis.*"),
        *("translog.*", "merge.*", "routing.*", "store.*", "unassigned.*", "queries.*", "requests.*"),
        *("query.default_field", "max_*", "search.*", "indexing.slowlog.*", "write.wait_for_active_shards"),
        *("mapping.*.limit", "soft_deletes.*", "sort.*", "mode"),
    )
]


def flattened(written: Json) -> Settings:
    """Settings as a user wrote them: nested, dotted, or without `index.`. A null stands for a reset."""
    settings = {}
    for name, value in _leaves(members(written, "settings"), ""):
        name = "index." + name.removeprefix("index.")
        if not matches(name, [*_NAMES, *_FLAGS, *_TIMES, *_WITHOUT_EFFECT]):
            raise unsupported(f"the setting [{name}]")
        if value is not None and name in _NUMBERS:
            whole_number(value, name, 1)
        if name == "index.mode" and value not in (None, "standard", "logsdb", "lookup"):
            raise unsupported(f"the index mode [{value}]")
        if value is not None and name in _TIMES:
            whole_number(value, name, -1 if name == ORIGINATION_DATE else 0)
        if value is not None and name in _FLAGS:
            flag(value, name)
        is_list = isinstance(value, list) and name not in _NAMES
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


def created(settings: Settings, now: float) -> float:
    """A collection that another API made has no date until it is given settings, and so is never old."""
    return int(settings[CREATION_DATE]) / 1000 if CREATION_DATE in settings else now


def pipeline(settings: Settings, name: str) -> str | None:
    chosen: str = settings.get(name, NO_PIPELINE)
    return None if chosen == NO_PIPELINE else chosen


def pipelines(settings: Settings) -> list[str]:
    return [chosen for name in (DEFAULT_PIPELINE, FINAL_PIPELINE) if (chosen := pipeline(settings, name))]

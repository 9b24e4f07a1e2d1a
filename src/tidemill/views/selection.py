"""A query's parameters, checked and turned into ranges of rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tidemill.values.json import Json, fault_in
from tidemill.values.sortable import after_prefix
from tidemill.views import keys
from tidemill.views.errors import BadKey, BadQuery
from tidemill.views.rows import escape_id

MAX_KEYS = 100_000
MAX_BODY_BYTES = 16 << 20

_OTHER_SPELLINGS = {
    "start_key": "startkey",
    "end_key": "endkey",
    "start_key_doc_id": "startkey_docid",
    "end_key_doc_id": "endkey_docid",
}
_RANGE_NAMES = ("key", "startkey", "endkey")
_NO_LIMIT = 2**63 - 1


class Range(NamedTuple):
    """The rows with low <= row < high."""

    low: bytes = b""
    high: bytes = b"\xff"


@dataclass(frozen=True)
class Selection:
    ranges: list[Range] = field(default_factory=lambda: [Range()])
    descending: bool = False
    skip: int = 0
    limit: int = _NO_LIMIT
    reduce: bool = False
    group_level: int | None = 0  # None groups by the whole key
    stale: bool = False

    @classmethod
    def parse(cls, parameters: Iterable[tuple[str, str]], body: bytes, *, has_reduce: bool) -> Self:
        """From a query string's parameters and a request's body, which may be empty."""
        given: dict[str, str] = {}
        for name, value in parameters:
            given[_OTHER_SPELLINGS.get(name, name)] = value
            if name == "key":
                given |= {"startkey": value, "endkey": value}
        descending = _boolean(given, "descending", False)
        reduce = _boolean(given, "reduce", has_reduce)
        if reduce and not has_reduce:
            raise BadQuery("reduce=true needs a view with a reduce function")
        if "group" in given and "group_level" in given:
            raise BadQuery("group and group_level cannot be used together")
        group_level = None if _boolean(given, "group", False) else _count(given, "group_level", 0)
        if group_level != 0 and not reduce:
            raise BadQuery("group and group_level apply only to a reduce")
        stale = given.get("stale", "false").lower()
        if stale not in ("false", "ok", "true", "update_after"):
            raise BadQuery(f"stale must be false, ok or update_after, not {stale!r}")

        listed = _listed_keys(given, body)
        if listed is None:
            ranges = [_range(given, descending)]
        elif any(name in given for name in _RANGE_NAMES):
            raise BadQuery("keys cannot be used with key, startkey or endkey")
        elif reduce and group_level is not None:
            raise BadQuery("keys needs group=true or reduce=false on a view with a reduce function")
        else:
            ranges = [_starting_with(_sort_key(key, "keys")) for key in listed]
        skip, limit = _count(given, "skip", 0), _count(given, "limit", _NO_LIMIT)
        return cls(ranges, descending, skip, limit, reduce, group_level, stale != "false")


def _boolean(given: dict[str, str], name: str, default: bool) -> bool:
    text = given.get(name, str(default)).lower()
    if text not in ("true", "false"):
        raise BadQuery(f"{name} must be true or false, not {given[name]!r}")
    return text == "true"


def _count(given: dict[str, str], name: str, default: int) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", given.get(name, "0")):
        raise BadQuery(f"{name} must be a whole number from 0, not {given[name]!r}")
    return min(int(given.get(name, default)), _NO_LIMIT // 2)


def _json(text: bytes, name: str) -> Json:
    """The end of a range may be rounded, as a huge number that stands for no bound is."""
    try:
        return keys.parse(text) if name in ("startkey", "endkey") else keys.parse_exactly(text)
    except keys.Rounded as error:
        advice = 'Emit it as text, with tidemill.exact(doc, "field"), and ask for that'
        raise BadKey(f"{name} has {error}, which a view's keys cannot hold exactly. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise BadKey(f"{name} is not valid JSON (a string needs its quotes): {fault_in(error)}") from None


def _sort_key(key: Json, name: str) -> bytes:
    try:
        return keys.sort_key(key)
    except RecursionError:
        raise BadKey(f"{name} is nested too deeply") from None


def _listed_keys(given: dict[str, str], body: bytes) -> list[Json] | None:
    if len(body) > MAX_BODY_BYTES:
        raise BadKey(f"The body of a query may take at most {MAX_BODY_BYTES >> 20} MiB")
    posted = _json(body, "The request's body") if body.strip() else {}
    if not isinstance(posted, dict):
        raise BadKey("The request's body must be a JSON object")
    if "keys" not in posted and "keys" not in given:
        return None
    listed = posted["keys"] if "keys" in posted else _json(given["keys"].encode(), "keys")
    if not isinstance(listed, list) or len(listed) > MAX_KEYS:
        raise BadKey(f"keys must be an array of at most {MAX_KEYS:,} keys")
    return listed


def _starting_with(prefix: bytes) -> Range:
    return Range(prefix, after_prefix(prefix))


def _range(given: dict[str, str], descending: bool) -> Range:
    sort_keys = {
        name: _sort_key(_json(given[name].encode(), name), name) for name in _RANGE_NAMES if name in given
    }
    first, last = sort_keys.get("startkey"), sort_keys.get("endkey")
    if first and last and (first < last if descending else first > last):
        raise BadQuery(
            f"No rows can match this range: swap startkey and endkey, "
            f"or set descending={str(not descending).lower()}"
        )

    def rows_at(name: str) -> Range:
        if name not in sort_keys:
            return Range()
        identifier = given.get(f"{name}_docid")
        return _starting_with(
            sort_keys[name] + (b"" if identifier is None else b"\0%b\0" % escape_id(identifier))
        )

    start, end = rows_at("startkey"), rows_at("endkey")
    inclusive = _boolean(given, "inclusive_end", True) or last is None
    if descending:
        return Range(end.low if inclusive else end.high, start.high)
    return Range(start.low, end.high if inclusive else end.low)

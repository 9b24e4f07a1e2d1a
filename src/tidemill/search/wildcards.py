"""Name patterns in which `*` stands for any text, and the filtering of a document's fields by them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from tidemill.search.refusals import members, texts
from tidemill.values.digits import DigitReader, Spellings, as_read
from tidemill.values.json import Json, dumps
from tidemill.values.missing import MISSING

REMEMBERED_PATHS = 4096

_NOTHING: tuple[Json, ...] = (MISSING, {}, [])


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
        if "*" in pattern
        else name == pattern
        for pattern in patterns
    )


def matching(names: Iterable[str], expression: str) -> list[str]:
    """The names that fit any of the comma-separated patterns."""
    return [name for name in names if matches(name, expression.split(","))]


class SourceFilter:
    """Keeps the fields at or below the included dotted paths, less the excluded. No includes means all."""

    def __init__(self, includes: Sequence[str], excludes: Sequence[str] = ()) -> None:
        included = [path + tail for path in includes or ["*"] for tail in ("", ".*")]
        excluded = [path + tail for path in excludes for tail in ("", ".*")]
        self.keeps_all = not includes and not excludes
        self._prunes = bool(excludes)
        self._verdict = lru_cache(REMEMBERED_PATHS)(
            lambda path: (matches(path, included), matches(path, excluded))
        )

    def apply(self, source: dict[str, Json], prefix: str = "") -> dict[str, Json]:
        kept = {}
        for name, value in source.items():
            path = prefix + name
            included, excluded = self._verdict(path)
            if (included and not self._prunes) or (
                not excluded and (value := self._cut(value, path, included)) is not MISSING
            ):
                kept[name] = value
        return kept

    def apply_to_text(self, body: bytes) -> bytes:
        """The numbers that stay keep their digits."""
        if self.keeps_all:
            return body
        spellings: Spellings = {}
        source = DigitReader().loads(body, spellings)
        return dumps(self.apply(as_read(source, spellings) if spellings else source))

    def _cut(self, value: Json, path: str, included: bool) -> Json:
        if isinstance(value, dict):
            value = self.apply(value, path + ".")
        elif isinstance(value, list):
            value = [cut for item in value if (cut := self._cut(item, path, included)) not in _NOTHING]
        elif not included:
            return MISSING
        return value if included or value else MISSING


def source_filter(option: Json) -> SourceFilter | None:
    """The filter that a request's `_source` member asks for; None for no source at all."""
    if isinstance(option, bool):
        return SourceFilter([]) if option else None
    if not isinstance(option, dict):
        return SourceFilter(texts(option, "_source"))
    members(option, "_source", ("includes", "excludes", "include", "exclude"))
    includes, excludes = (option.get(name + "s", option.get(name, [])) for name in ("include", "exclude"))
    return SourceFilter(texts(includes, "includes"), texts(excludes, "excludes"))

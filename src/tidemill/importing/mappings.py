"""A sampled field in Elasticsearch's terms: its mapping, its date formats and the processors that type it."""

import re
from dataclasses import dataclass, field

from tidemill.importing import readings as read
from tidemill.importing.model import FileError, quoted
from tidemill.importing.statistics import field_stats, type_of
from tidemill.values.json import Json, JsonError, dumps, loads

KEYWORD_MAX_CHARS = 256
KEYWORD_MAX_SPACES = 5

_MAPPING_TYPES = {"integer": "long", "number": "double", "boolean": "boolean", "ip": "ip"}
_EPOCHS = {"UNIX": re.compile("[12][0-9]{9}"), "UNIX_MS": re.compile("[12][0-9]{12}")}
_MAPPING_FORMATS = {"ISO8601": "iso8601", "UNIX": "epoch_second", "UNIX_MS": "epoch_millis"}
_wkt = re.compile(
    r"(POINT|LINESTRING|POLYGON|MULTI(?:POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION|BBOX) ?\(.*\d\)+"
).fullmatch


@dataclass
class Field:
    mapping: dict[str, str]
    stats: dict[str, Json]
    date_formats: list[str] = field(default_factory=list)
    needs_zone: bool = False
    rewrites: dict[str, str] = field(default_factory=dict)
    """Patterns and their replacements, which spell 1.234,5 or 15-MAR-2024 in the way that Java parses."""

    def conversions(self, name: str) -> list[Json]:
        steps = [("gsub", {"pattern": old, "replacement": new}) for old, new in self.rewrites.items()]
        if self.mapping["type"] in ("long", "double", "boolean"):
            steps.append(("convert", {"type": self.mapping["type"]}))
        return [{kind: {"field": name, **options, "ignore_missing": True}} for kind, options in steps]


def field_of_cells(reading: read.Reading, cells: list[str]) -> Field:
    """The field for the filled cells of a column, all of which `reading` fits."""
    if isinstance(reading, read.DateReading):
        return _date_field(reading, cells)
    for name, epoch in _EPOCHS.items():
        if all(map(epoch.fullmatch, cells)):
            return Field(
                {"type": "date", "format": _MAPPING_FORMATS[name]}, _date_stats(cells, cells), [name]
            )
    if reading is read.TEXT or (reading is read.BOOLEAN and not set(cells) <= {"true", "false"}):
        return Field({"type": _text_type(cells)}, field_stats(cells))
    try:
        values = loads(dumps(list(map(reading.convert, cells)))) if reading is not read.BOOLEAN else cells
    except JsonError:  # A number is beyond a double's range.
        return field_of_cells(read.TEXT, cells)
    found = Field({"type": _MAPPING_TYPES[reading.type]}, field_stats(values))
    groups = f"[{'.' if reading is read.COMMA_NUMBER else ','}{read.GROUP_MARKS}]"
    if reading.type == "number" and re.search(groups, "".join(cells)):
        found.rewrites[groups] = ""
    if reading is read.COMMA_NUMBER:
        found.rewrites[","] = "."
    if any(cell.startswith("−") for cell in cells):
        found.rewrites["−"] = "-"
    return found


def field_of_json(name: str, values: list[Json], reading_of_strings: read.Reading) -> Field:
    objects = sum(isinstance(value, dict) for value in values)
    if objects == len(values):
        return Field({"type": "object"}, {})
    if objects:
        raise FileError(f"Field {quoted(name)} has both object and non-object values")
    kind = type_of(values)
    if kind in _MAPPING_TYPES:
        return Field({"type": _MAPPING_TYPES[kind]}, field_stats(values))
    texts = [value if isinstance(value, str) else dumps(value).decode() for value in values]
    return field_of_cells(reading_of_strings, list(filter(None, texts)) or texts)


def _text_type(cells: list[str]) -> str:
    shapes = {match and match[1] for match in map(_wkt, cells)}
    if None not in shapes:
        return "geo_point" if shapes == {"POINT"} else "geo_shape"
    prose = any(len(c) > KEYWORD_MAX_CHARS or sum(map(str.isspace, c)) > KEYWORD_MAX_SPACES for c in cells)
    return "text" if prose else "keyword"


def _date_field(reading: read.DateReading, cells: list[str]) -> Field:
    matches = [match for match in map(reading.parts, cells) if match]
    formats = [_java_format(match, reading is read.ISO_DATE) for match in matches]
    if any(
        len(match[part] or "") == 1 for match in matches for part in match.re.groupindex.keys() & set("MdH")
    ):
        # One letter takes one digit or two, in mixtures that the sample may lack.
        formats = [re.sub(r"\b([MdHh])\1\b", r"\1", pattern) for pattern in formats]
    formats = list(dict.fromkeys(formats))
    mapping = {"type": "date", "format": "||".join(_MAPPING_FORMATS.get(name, name) for name in formats)}
    needs_zone = not all(match.groupdict().get("zone") for match in matches)
    stats = _date_stats(cells, list(map(reading.convert, cells)))
    return Field(mapping, stats, formats, needs_zone, _recasing(matches))


def _recasing(matches: list[re.Match[str]]) -> dict[str, str]:
    """Java takes `Mar` and `PM` in no other letter case."""
    words: list[str] = []
    for parts in map(re.Match.groupdict, matches):
        if (month := parts.get("name")) and not month.istitle():
            words += (name[: 3 if len(month) == 3 else None] for name in read.MONTH_NAMES.title().split())
        if (half := parts.get("a")) and not half.isupper():
            words += ["AM", "PM"]
    return {f"(?i){word}": word for word in words}


def _date_stats(cells: list[str], sortable: list[str]) -> dict[str, Json]:
    ordered = sorted(zip(sortable, cells, strict=True))
    return field_stats(cells) | {"earliest": ordered[0][1], "latest": ordered[-1][1]}


def _java_format(match: re.Match[str], iso: bool) -> str:
    """The date's text with each of its parts replaced by Java's pattern letters."""
    if iso and " " not in match.string:
        return "ISO8601"
    parts = {name: text for name, text in match.groupdict().items() if text}
    pattern = match.string
    for name in sorted(parts, key=match.start, reverse=True):
        text = parts[name]
        if name == "name":
            letters = "MMM" if len(text) == 3 else "MMMM"
        elif name == "zone":
            letters = {3: "X", 5: "XX"}.get(len(text), "XXX")
        else:
            letters = "a" if name == "a" else ("h" if name == "H" and "a" in parts else name) * len(text)
        pattern = pattern[: match.start(name)] + letters + pattern[match.end(name) :]
    return pattern

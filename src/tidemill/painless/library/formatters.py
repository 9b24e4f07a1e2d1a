"""`DateTimeFormatter` and its builder."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_printer import date_printer, iso_text
from tidemill.painless.java.values import JavaObject, to_text
from tidemill.painless.library.registry import define_methods, define_type
from tidemill.painless.library.time_values import (
    Instant,
    LocalDateTime,
    ZonedDateTime,
    whole,
    zone_of,
)
from tidemill.values.time import (
    UTC,
    Moment,
    Zone,
)

_REGION_SUFFIX = re.compile(r"(.*)\[([^\[\]]+)\]")
_RFC_1123 = "EEE, d MMM yyyy HH:mm:ss z"
_OPTIONAL_ZONE = re.compile(r"\[[^\[\]A-Za-z]*[XxZzVO]+\]")
_LETTER_OF_FIELD = {
    "YEAR": "y",
    "YEAR_OF_ERA": "y",
    "MONTH_OF_YEAR": "M",
    "DAY_OF_MONTH": "d",
    "HOUR_OF_DAY": "H",
}
_NO_ZONE = Zone("no zone")


@dataclass(frozen=True)
class Formatter(JavaObject):
    pattern: str
    locale: str = ""
    zone: Zone | None = None
    iso_parts: str = ""
    """For the ISO formats: which of `zone` and `region` they print, or `instant`."""
    fraction: tuple[int, int] | None = None
    """The fewest and most digits of `S`, if a builder has set them."""
    ignores_case: bool = False
    defaults: tuple[tuple[str, int], ...] = ()
    """For the fields that a text lacks."""

    def __str__(self) -> str:
        return self.pattern

    def print(self, time: Instant) -> str:
        seconds, nanos, zone = time.moment
        if self.iso_parts == "instant":
            return iso_text(seconds, nanos, UTC)
        if type(time) is Instant and self.zone is None:
            raise Thrown("DateTimeException", "an Instant needs a formatter with a zone")
        if self.zone and type(time) in (Instant, ZonedDateTime):
            zone = self.zone
        if self.pattern == _RFC_1123:
            return date_printer(_RFC_1123[:-1] + "Z")(seconds, nanos, zone).replace("+0000", "GMT")
        if self.pattern != "ISO8601":
            return date_printer(self._printed_pattern(time), self.locale)(seconds, nanos, zone)
        fraction = f".{nanos:09}".rstrip("0").rstrip(".")
        offset = "XXX" if self.iso_parts and type(time) is not LocalDateTime else ""
        text = date_printer(f"uuuu-MM-dd'T'HH:mm:ss'{fraction or '.'}'{offset}")(seconds, nanos, zone)
        region = f"[{zone.id}]" if self.iso_parts == "region" and zone.id[0] not in "Z+-" else ""
        return (text if fraction else text.replace(".", "")) + region

    def _printed_pattern(self, time: Instant) -> str:
        pattern = self.pattern
        if not isinstance(time, ZonedDateTime) and type(time) is not Instant:
            pattern = _OPTIONAL_ZONE.sub("", pattern)
        if self.fraction:
            digits = max(len(f"{time.moment[1]:09}"[: self.fraction[1]].rstrip("0")), self.fraction[0])
            pattern = pattern.replace("S", "S" * digits).replace("[.]", "")
        return pattern

    def parse(self, text: str, *, needs_zone: bool) -> Moment:
        suffix = _REGION_SUFFIX.fullmatch(text) if self.iso_parts == "region" else None
        parse = date_parser(
            self.pattern,
            self.zone or _NO_ZONE,
            self.locale,
            this_year=False,
            ignores_case=self.ignores_case,
            any_fraction=self.fraction is not None,
            defaults=tuple((_LETTER_OF_FIELD[field], value) for field, value in self.defaults if value),
        )
        moment = parse(suffix[1] if suffix else text)
        if moment is None or (needs_zone and moment[2] == _NO_ZONE):
            raise Thrown("DateTimeParseException", f"Text '{text}' could not be parsed")
        return (
            moment[0],
            moment[1],
            zone_of(suffix[2]) if suffix else UTC if moment[2] == _NO_ZONE else moment[2],
        )


ISO = Formatter("ISO8601", iso_parts="region")
ISO_TIME = Formatter("HH:mm[:ss][.S]", fraction=(0, 9))


def _formatter(pattern: str, locale: str = "") -> Formatter:
    formatter = Formatter(to_text(pattern), locale)
    date_printer(formatter.pattern, locale)
    return formatter


@dataclass
class FormatterBuilder(JavaObject):
    formatter: Formatter

    def __str__(self) -> str:
        return "DateTimeFormatterBuilder"

    def append(self, pattern: str) -> "FormatterBuilder":
        return self.change(pattern=self.formatter.pattern + pattern)

    def change(self, **changes: Any) -> "FormatterBuilder":
        self.formatter = replace(self.formatter, **changes)
        return self

    def append_fraction(self, field: str, fewest: int, most: int, point: bool) -> "FormatterBuilder":
        if not field.endswith("_OF_SECOND") or not 0 <= fewest <= most <= 9:
            raise Thrown(
                "IllegalArgumentException", "only a fraction of a second, of up to 9 digits, is supported"
            )
        return self.change(fraction=(fewest, most)).append(
            f"{'.' if point else ''}S" if fewest else f"[{'.' if point else ''}S]"
        )


define_type(
    "DateTimeFormatter",
    Formatter,
    ofPattern=_formatter,
    ISO_DATE_TIME=ISO,
    ISO_ZONED_DATE_TIME=ISO,
    ISO_OFFSET_DATE_TIME=Formatter("ISO8601", iso_parts="zone"),
    ISO_LOCAL_DATE_TIME=Formatter("ISO8601"),
    ISO_INSTANT=Formatter("ISO8601", iso_parts="instant"),
    ISO_LOCAL_DATE=Formatter("uuuu-MM-dd"),
    RFC_1123_DATE_TIME=Formatter(_RFC_1123),
    BASIC_ISO_DATE=Formatter("uuuuMMdd[XX]"),
    ISO_DATE=Formatter("uuuu-MM-dd[XXX]"),
    ISO_OFFSET_DATE=Formatter("uuuu-MM-ddXXX"),
    ISO_ORDINAL_DATE=Formatter("uuuu-DDD[XXX]"),
    ISO_WEEK_DATE=Formatter("YYYY-'W'ww-e[XXX]"),
    ISO_LOCAL_TIME=ISO_TIME,
    ISO_TIME=Formatter("HH:mm[:ss][.S][XXX]", fraction=(0, 9)),
    ISO_OFFSET_TIME=Formatter("HH:mm[:ss][.S]XXX", fraction=(0, 9)),
)
define_type("DateTimeFormatterBuilder", FormatterBuilder, new=lambda: FormatterBuilder(Formatter("")))
define_methods(
    Formatter,
    format=Formatter.print,
    parse=lambda formatter, text: ZonedDateTime(formatter.parse(text, needs_zone=False)),
    withZone=lambda formatter, zone: replace(formatter, zone=zone),
    withLocale=lambda formatter, locale: replace(formatter, locale=locale),
    getZone=lambda formatter: formatter.zone,
    getLocale=lambda formatter: formatter.locale,
)
define_methods(
    FormatterBuilder,
    appendPattern=FormatterBuilder.append,
    appendLiteral=lambda builder, text: builder.append("'" + text.replace("'", "''") + "'"),
    appendFraction=FormatterBuilder.append_fraction,
    appendOffsetId=lambda builder: builder.append("XXX"),
    appendZoneId=lambda builder: builder.append("VV"),
    optionalStart=lambda builder: builder.append("["),
    optionalEnd=lambda builder: builder.append("]"),
    parseCaseInsensitive=lambda builder: builder.change(ignores_case=True),
    parseDefaulting=lambda builder, field, value: builder.change(
        defaults=(*builder.formatter.defaults, (field, whole(value)))
    ),
    toFormatter=lambda builder, locale="": replace(builder.formatter, locale=locale),
)

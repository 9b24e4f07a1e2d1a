"""Sets of characters for regular expressions, as sorted lists of inclusive code point ranges."""

import sys
from functools import lru_cache
from typing import TypeAlias

Ranges: TypeAlias = list[tuple[int, int]]


def spans(bounds: str) -> Ranges:
    """Ranges from their bounds written in pairs: `spans("09af")`."""
    return union([(ord(low), ord(high)) for low, high in zip(bounds[::2], bounds[1::2], strict=True)])


def union(ranges: Ranges) -> Ranges:
    merged: Ranges = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def complement(ranges: Ranges) -> Ranges:
    edges = [(-1, -1), *union(ranges), (sys.maxunicode + 1, 0)]
    gaps = ((edges[i][1] + 1, edges[i + 1][0] - 1) for i in range(len(edges) - 1))
    return [(low, high) for low, high in gaps if low <= high]


def intersection(left: Ranges, right: Ranges) -> Ranges:
    return complement(complement(left) + complement(right))


def class_source(ranges: Ranges, *, negated: bool = False) -> str:
    """A character class in Python's syntax."""
    ranges = union(ranges)
    if ranges and ranges[-1][1] == sys.maxunicode:  # `re` compiles wide ranges slowly
        ranges, negated = complement(ranges), not negated
    if not ranges:
        return "(?s:.)" if negated else "(?!)"
    body = "".join(f"\\U{low:08x}" + (f"-\\U{high:08x}" if high > low else "") for low, high in ranges)
    return f"[^{body}]" if negated else f"[{body}]"


POSIX = {
    "lower": spans("az"),
    "upper": spans("AZ"),
    "ascii": spans("\0\x7f"),
    "alpha": spans("azAZ"),
    "digit": spans("09"),
    "alnum": spans("azAZ09"),
    "word": spans("azAZ09__"),
    "punct": spans("!/:@[`{~"),
    "graph": spans("!~"),
    "print": spans(" ~"),
    "blank": spans("  \t\t"),
    "cntrl": spans("\0\x1f\x7f\x7f"),
    "xdigit": spans("09afAF"),
    "space": spans("\t\r  "),
}
HORIZONTAL_SPACE = spans(
    "  \t\t\xa0\xa0\u1680\u1680\u180e\u180e\u2000\u200a\u202f\u202f\u205f\u205f\u3000\u3000"
)
VERTICAL_SPACE = spans("\n\r\x85\x85\u2028\u2029")


@lru_cache(maxsize=256)
def unicode_property(name: str) -> Ranges:
    """A general category, script, block or binary property: `L`, `IsLatin`, `InGreek`, `sc=Han`."""
    import icu

    name = name.replace("javaLowerCase", "Lowercase").replace("javaUpperCase", "Uppercase")
    for spelling in (name, name.removeprefix("Is"), "Block=" + name.removeprefix("In")):
        try:
            members = icu.UnicodeSet(f"[\\p{{{spelling}}}]")
        except icu.ICUError:
            continue
        count = members.getRangeCount()
        return [(ord(members.getRangeStart(i)), ord(members.getRangeEnd(i))) for i in range(count)]
    raise ValueError(f"unknown character property [{name}]")


def unicode_word() -> Ranges:
    return union([span for name in ("Alphabetic", "M", "Nd", "Pc") for span in unicode_property(name)])

"""Java date patterns, the date processors, and date math in index names."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines.support import IAE, Server, outcome

from tidemill.painless.errors import ParseError
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_printer import date_printer
from tidemill.pipelines import Document
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.values.time import zone_named


def date(value, *formats, **options):
    return outcome("date", value, formats=list(formats), target_field="v", **options)


@pytest.mark.parametrize(
    ("format", "text", "result"),
    [
        ("ISO8601", "2031-07", "2031-07-01T00:00:00.000Z"),
        ("ISO8601", "2031-07-09T01:02:03,98765+0530", "2031-07-08T19:32:03.987Z"),
        ("ISO8601", "2031-02-29", IAE),
        ("ISO8601", "2031-07-09T01:60", IAE),
        ("UNIX", -1.5, "1969-12-31T23:59:58.500Z"),
        ("UNIX", 1700000000.123, "2023-11-14T22:13:20.123Z"),
        ("UNIX", "1700000000000", "+55840-11-08T22:13:20.000Z"),
        ("UNIX_MS", "1.5", IAE),
        ("TAI64N", "@400000000000000b00000000", "1970-01-01T00:00:01.000Z"),
        ("dd/MMM/yyyy:H:m:s Z", "09/Jul/2031:1:02:03 -0700", "2031-07-09T08:02:03.000Z"),
        ("dd/MMM/yyyy", "9/Jul/2031", IAE),
        ("yy-M-d h:mm a", "31-7-9 12:05 AM", "2031-07-09T00:05:00.000Z"),
        ("yyyyMMddHHmmssSSS", "20310709010203456", "2031-07-09T01:02:03.456Z"),
        ("yyyy-MM-dd[ HH:mm][ 'at' H.mm]", "2031-07-09 at 1.02", "2031-07-09T01:02:00.000Z"),
        ("EEE MMM ppd HH:mm z yyyy", "Wed Jul  9 01:02 PDT 2031", "2031-07-09T08:02:00.000Z"),
        ("week_date||basic_ordinal_date", "2026-W01-1", "2025-12-29T00:00:00.000Z"),
        ("week_date||basic_ordinal_date", "2032366", "2032-12-31T00:00:00.000Z"),
        ("nonsense", "2031", IAE),
    ],
)
def test_formats(format, text, result):
    assert date(text, format) == result


def test_the_first_usable_format_that_fits_wins():
    assert date("01/02/2031", "nonsense", "UNIX", "dd/MM/yyyy", "MM/dd/yyyy") == "2031-02-01T00:00:00.000Z"


def test_a_date_without_a_year_is_in_this_one():
    before = datetime.now(UTC).year
    assert int(date("Mar  7 04:05:06", "MMM  d HH:mm:ss")[:4]) in (before, datetime.now(UTC).year)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("2024-03-31T02:30", "2024-03-31T03:30:00.000+02:00"),
        ("2024-10-27T02:30", "2024-10-27T02:30:00.000+02:00"),
        ("2024-01-01T00:00Z", "2024-01-01T01:00:00.000+01:00"),
    ],
)
def test_local_times_around_clock_changes(text, result):
    assert date(text, "ISO8601", timezone="Europe/Oslo") == result


def test_the_same_text_follows_the_zone_of_each_document():
    pipeline = Server().put("p", {"date": {"field": "t", "formats": ["ISO8601"], "timezone": "{{zone}}"}})
    for zone in ("+01:00", "-05:00"):
        document = Document({"t": "2031-07-09", "zone": zone}, {})
        pipeline.run(document)
        assert document.source["@timestamp"] == f"2031-07-09T00:00:00.000{zone}"


def test_locale_and_output_format():
    result = date("5 März 2024", "d MMMM yyyy", locale="de-DE", output_format="EEEE '100%' D s.SS")
    assert result == "Tuesday 100% 65 0.00"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.integers(10**8, 2**33),
    st.integers(0, 999_999),
    st.sampled_from(["UTC", "America/St_Johns", "Australia/Lord_Howe", "Europe/Dublin"]),
    st.sampled_from(
        ["yyyy-DDD hh:mm:ss.SSSSSS a XX", "EEEE d MMMM uuuu k:m:s.SSSSSS xxx", "YYYY ww e HHmmssSSSSSSZ"]
    ),
)
def test_printing_agrees_with_python_and_parsing_undoes_it(seconds, micros, zone_name, pattern):
    moment = (seconds, micros * 1000, zone_named(zone_name))
    expected = datetime.fromtimestamp(seconds, ZoneInfo(zone_name)).replace(microsecond=micros)
    assert date_printer("yyyy-MM-dd'T'HH:mm:ss.SSSSSSxxx")(*moment) == expected.isoformat(
        timespec="microseconds"
    )
    assert date_parser(pattern)(date_printer(pattern)(*moment))[:2] == moment[:2]


@pytest.mark.parametrize(
    ("rounding", "index"), [("d", "2031-07-09"), ("w", "2031-07-07"), ("y", "2031-01-01")]
)
def test_date_index_name_rounds_in_its_zone(rounding, index):
    options = {"field": "t", "index_name_prefix": "{{app}}-", "date_rounding": rounding, "timezone": "+09:00"}
    document = Document({"t": "2031-07-08T20:00:00.000Z", "app": "mill"}, {})
    Server().put("p", {"date_index_name": options}).run(document)
    assert resolve_index_name(document.meta["_index"]) == f"mill-{index}"


def test_date_math_in_names():
    assert resolve_index_name("<a\\{-{2024.01.31||+1M-1d}>") == "a{-2024.02.28"
    assert resolve_index_name("plain") == "plain"
    with pytest.raises(ParseError, match="not date math"):
        resolve_index_name("<a-{now/x}>")

"""Dates, patterns, aggregates and limits, against independent implementations where Python has one."""

import re
import statistics
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.query.functions import Context, FunctionError, lookup
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.values.collation import MISSING

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EVERY_MILLISECOND = st.integers(-377_705_116_800_000, 253_402_300_799_999)
ZONES = st.sampled_from(["UTC", "America/St_Johns", "Europe/London", "Australia/Lord_Howe"])


def call(name, *arguments):
    function = lookup(name)
    return function.call(*[Context()] * function.needs_context, *arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("substr", (None, MISSING), MISSING),
        ("substr", ("abc", 1.0), "bc"),
        ("substr", ("abc", 1.5), None),
        ("substr", ("abc", True), None),
        ("substr", ("abc", 0, None), None),
        ("add", (2**63 - 1, 1), 2.0**63),
        ("round", (2**63 - 1,), 2**63 - 1),
        ("between", (1, 2, None), None),
        ("within", (1, {"a": [None]}), None),
        ("bitset", (0, 65), None),
        ("concat2", ("-", ["a", MISSING]), MISSING),
        ("power", (-8, 0.5), "nan"),
        ("to_number", ("1_000",), None),
        ("to_number", ("٣",), None),
        ("date_add_str", ("2023-01-31", 1, "month"), "2023-03-03"),
        ("date_add_str", ("9999-12-31", 1, "day"), None),
        ("date_add_str", ("23:30:00", 1, "HOUR"), "00:30:00"),
        ("date_part_str", ("2023-02-29", "day"), None),
        ("date_part_str", ("2023-02-28", "fortnight"), None),
        ("date_part_str", ("2023-02-28T00:00:00-00:30", "timezone_minute"), -30),
        ("date_diff_str", ("2024-01-01T02:00:00+02:00", "2024-01-01T00:00:00Z", "hour"), 0),
        ("date_trunc_str", ("2024-01-01T02:40:00+05:30", "hour"), "2024-01-01T02:00:00+05:30"),
        ("date_format_str", ("12/25/23 12:05 am", "MM/DD/YY HH:mm am", ""), "2023-12-25T00:05:00Z"),
        ("date_format_str", ("2024 060", "2006 002", "%D"), "2024-02-29"),
        ("str_to_utc", ("2024-01-01T00:00:00.123456789+01",), "2023-12-31T23:00:00.123456789Z"),
        ("millis_to_tz", (0, "../../etc/passwd"), None),
        ("millis_to_str", (0, "%Q"), None),
        ("regexp_like", ("a" * 100_000, "(a+)+b"), False),
        ("like", ("a" * 100_000, "%a" * 50 + "_b"), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_edge(name, arguments, expected):
    assert repr(call(name, *arguments)) == (expected if expected == "nan" else repr(expected))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("repeat", ("ab", 10**9)),
        ("lpad", ("", 10**12)),
        ("array_range", (0, 1, 1e-300)),
        ("array_repeat", (["x" * 1000] * 1000, 1000)),
        ("replace", ("a" * 10**5, "a", "b" * 10**5)),
        ("regexp_replace", ("a" * 1000, "", "b" * 10**5)),
        ("suffixes", ("a" * 10**5,)),
        ("date_range_millis", (0, 10**12, "second")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_huge_result_is_refused(name, arguments):
    with pytest.raises(FunctionError, match="limit") as refusal:
        call(name, *arguments)
    assert refusal.value.code == 5035


def test_a_bad_pattern_is_an_error_that_names_the_cause():
    with pytest.raises(FunctionError, match="missing"):
        call("regexp_like", "a", "(a")


@given(st.text("ab%_\\\n", max_size=6), st.text("ab%_\n", max_size=6))
def test_like_equals_its_regular_expression(pattern, text):
    pieces = re.findall(r"\\.|.", pattern, re.DOTALL)
    expression = "".join({"%": ".*", "_": "."}.get(piece) or re.escape(piece[-1]) for piece in pieces)
    matches = re.fullmatch(expression, text, re.DOTALL) is not None
    assert call("like", text, pattern) == matches
    assert not matches or text.startswith(call("like_prefix", pattern))


@given(
    EVERY_MILLISECOND,
    st.sampled_from(["", "%D %T.%n", "YYYY/MM/DD HH:mm:ss.s PM", "Jan _2 2006 3:4:5.000pm"]),
)
def test_a_written_date_reads_back(millis, format):
    assert call("str_to_millis", call("millis_to_str", millis, format), format) == millis


@given(st.integers(0, 4 * 10**12), ZONES)
def test_dates_equal_those_of_datetime(millis, zone):
    local = (EPOCH + timedelta(milliseconds=millis)).astimezone(ZoneInfo(zone))
    format = "%Y %m %d %H %I %M %S %p %a %B %z %Z %G %-V %-j %u %w"
    assert call("millis_to_tz", millis, zone, format) == local.strftime(format)
    assert call("date_part_millis", millis, "iso_week", zone) == local.isocalendar().week


@given(st.dates(), st.dates())
def test_days_between_dates(start, end):
    days = call("date_diff_str", str(end), str(start), "day")
    assert days == (end - start).days
    assert call("date_add_str", str(start), days, "day") == str(end)


@given(st.integers(-(2**63) + 1, 2**63 - 1), st.sampled_from(["legacy", "interval", "compatible", "seconds"]))
def test_a_written_duration_reads_back(nanos, style):
    assert call("str_to_duration", call("duration_to_str", nanos, style), style) == nanos


@given(
    st.lists(st.lists(st.integers(10**9, 10**9 + 50) | st.sampled_from([None, MISSING, True]))), st.booleans()
)
def test_aggregates_do_not_depend_on_how_values_are_batched(batches, distinct):
    numbers = [value for batch in batches for value in batch if type(value) is int]
    numbers = list(set(numbers)) if distinct else numbers
    models = {
        "sum": sum,
        "avg": statistics.mean,
        "median": statistics.median,
        "var_pop": statistics.pvariance,
    }
    for name, model in models.items():
        accumulator = AGGREGATES[name].start(distinct)
        for batch in batches:
            accumulator.add(batch)
            accumulator.result()
        assert accumulator.result() == (pytest.approx(model(numbers), rel=0, abs=1e-3) if numbers else None)


@pytest.mark.parametrize("format", ["%G-%V-%u", "%G %V %a", "%Y %U %w", "%Y %W %A", "%Y %q %j"])
@given(day=st.dates())
def test_a_date_written_by_weeks_reads_back(format, day):
    written = call("date_format_str", str(day), format)
    assert call("date_format_str", written, format, "%D") == str(day)


@pytest.mark.parametrize(
    ("text", "format", "expected"),
    [
        ("2024 3", "%Y %q", "2024-07-01T00:00:00Z"),
        ("2020-W53", "%G-W%V", "2020-12-28T00:00:00Z"),
        ("2021-W53", "%G-W%V", None),
        ("2024-01-01 03:30 PM", "YYYY-MM-DD hh:mm AM", "2024-01-01T15:30:00Z"),
        ("2024-01-01 12:30 AM", "%D %R %p", "2024-01-01T00:30:00Z"),
        ("2024-01-01 12:30", "%D %I:%M", "2024-01-01T12:30:00Z"),
        ("1900-01-01 00:19:32+00:19:32", "%D %T%::z", "1900-01-01T00:00:00Z"),
    ],
)
def test_every_part_of_a_date_that_is_read_counts(text, format, expected):
    assert call("str_to_utc", text, format, "%F") == expected


def test_large_integers_round_exactly():
    assert call("trunc", -123456789012345678, -1) == -123456789012345670
    assert call("round", 123456789012345665, -1) == 123456789012345660
    assert call("round_nearest", 123456789012345665, -1) == 123456789012345670


@given(st.text(alphabet="a`\\. u0n", min_size=1))
def test_a_quoted_path_leads_back_to_its_field(name):
    [path] = call("object_paths", {name: 1}, {"index": True})
    assert call("object_field", {name: 1}, path) == 1


@pytest.mark.parametrize("name", ["object_paths", "object_pairs_nested"])
def test_paths_cannot_dwarf_their_object(name):
    with pytest.raises(FunctionError, match="the limit is"):
        call(name, {"a" * 100_000: [0] * 1000})


def test_base64_cannot_grow_a_value_without_end():
    with pytest.raises(FunctionError, match="the limit is"):
        call("base64", call("base64", "a" * 20_000_000))


@pytest.mark.parametrize("year", range(2017, 2025))
def test_weeks_are_numbered_as_strftime_does(year):
    for day in range(1, 9):
        moment = datetime(year, 1, day, tzinfo=UTC)
        assert call("date_format_str", moment.isoformat(), "%-U %-W").split() == [
            str(int(moment.strftime(code))) for code in ("%U", "%W")
        ]

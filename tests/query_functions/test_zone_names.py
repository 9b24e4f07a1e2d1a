import pytest

from tidemill.query.functions.dates import reformat


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("2024-07-01 12:00 EST", "12:00 -05:00 EST"),
        ("2024-01-01 12:00 EDT", "12:00 -04:00 EDT"),
        ("2024-07-01 12:00 EDT", "12:00 -04:00 EST5EDT"),
        ("2024-07-01 12:00 CET", "12:00 +01:00 CET"),
        ("2024-01-01 12:00 PST", "12:00 -08:00 PST8PDT"),
    ],
)
def test_an_abbreviation_in_a_date_means_its_own_offset_in_any_season(written, read):
    assert reformat(written, "2006-01-02 15:04 MST", "%R %:z %^Z") == read

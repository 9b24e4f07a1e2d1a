"""Run with `pytest examples/archive`. The `tidemill` fixture comes with the package."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

SESSIONS, ARCHIVE = "shop.web.sessions", "shop.web.archive"


@pytest.fixture(autouse=True)
def session(tidemill):
    tidemill.deploy(Path(__file__).with_name("archive.js"))
    tidemill.put(SESSIONS, "s1", {"cart": ["kettle"]}, expiry=timedelta(minutes=10))


def test_a_session_is_archived_two_minutes_before_it_expires(tidemill):
    [expiry] = tidemill.query(f"SELECT RAW META().expiration FROM {SESSIONS}")

    tidemill.advance(timedelta(minutes=7))
    assert tidemill.get(ARCHIVE, "s1") is None

    tidemill.advance(timedelta(minutes=5))
    archived = tidemill.get(ARCHIVE, "s1")
    assert archived["session"] == {"cart": ["kettle"]}
    assert 110 < expiry - datetime.fromisoformat(archived["archived_at"]).timestamp() <= 120
    assert tidemill.get(SESSIONS, "s1") is None


def test_extending_a_session_puts_off_its_archiving(tidemill):
    tidemill.advance(timedelta(minutes=5))
    tidemill.put(SESSIONS, "s1", {"cart": ["kettle", "mug"]}, expiry=timedelta(minutes=10))

    tidemill.advance(timedelta(minutes=7))
    assert tidemill.get(ARCHIVE, "s1") is None

    tidemill.advance(timedelta(minutes=2))
    assert tidemill.get(ARCHIVE, "s1")["session"] == {"cart": ["kettle", "mug"]}
    assert tidemill.dead_letters("archive") == []

"""The `tidemill` fixture, as a user's own tests have it."""

from datetime import timedelta

import pytest

from tidemill.testing.stand_in import Response


def test_it_gives_every_log_line_and_dead_letter(tidemill, tmp_path):
    handler = tmp_path / "failing.js"
    handler.write_text("function OnUpdate(doc, meta) { throw new Error(meta.id); }")
    tidemill.deploy(handler, source="shop", name="shop/_default/failing")
    tidemill.query("INSERT INTO shop (KEY TOSTRING(n), VALUE {}) SELECT n FROM ARRAY_RANGE(0, 1100) n")
    assert sorted(int(letter["key"]) for letter in tidemill.dead_letters("failing")) == list(range(1100))
    assert len(tidemill.log("failing")) == 1100


def test_it_answers_curl_and_sends_and_shows_them(tidemill, tmp_path):
    handler = tmp_path / "quote.js"
    handler.write_text("""function OnUpdate(doc, meta) {
      const { rate } = curl("GET", rates, { params: { to: doc.to } }).body;
      tidemill.send("PUT", hook, { path: meta.id, body: { rate } });
    }""")
    unreached = f"http://127.0.0.1:{tidemill.ports.management}/unreached"
    tidemill.deploy(handler, source="shop", urls={"rates": unreached, "hook": unreached})
    tidemill.answer("rates", lambda request: Response(body={"rate": request.path}))
    tidemill.answer("hook", None, Response(429, headers={"Retry-After": "7200"}), 500)
    tidemill.put("shop", "a", {"to": "NOK"})
    [send] = tidemill.sends("quote")
    assert (send.method, send.url, send.json) == ("PUT", f"{unreached}/a", {"rate": "?to=NOK"})

    tidemill.advance(timedelta(minutes=119))
    assert [it.binding for it in tidemill.requests()] == ["rates", "hook", "hook"]
    tidemill.advance(timedelta(hours=22))
    assert not tidemill.dead_letters("quote") and len(tidemill.sends("quote")) == 1
    tidemill.advance(timedelta(minutes=2))
    assert "Not accepted within 86,400 s" in tidemill.dead_letters("quote")[0]["error"]

    tidemill.answer("rates", lambda request: 1 / 0)
    tidemill.put("shop", "b", {})
    with pytest.raises(ZeroDivisionError):
        tidemill.wait_until_idle()

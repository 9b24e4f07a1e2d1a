"""The `tidemill` fixture, as a user's own tests have it."""


def test_it_gives_every_log_line_and_dead_letter(tidemill, tmp_path):
    handler = tmp_path / "failing.js"
    handler.write_text("function OnUpdate(doc, meta) { throw new Error(meta.id); }")
    tidemill.deploy(handler, source="shop", name="shop/_default/failing")
    tidemill.query("INSERT INTO shop (KEY TOSTRING(n), VALUE {}) SELECT n FROM ARRAY_RANGE(0, 1100) n")
    assert sorted(int(letter["key"]) for letter in tidemill.dead_letters("failing")) == list(range(1100))
    assert len(tidemill.log("failing")) == 1100

"""`tidemill query`, from a pipe and on a terminal."""

import csv
import io
import json
import os
import pty
import select
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.cli.query_session import Reply
from tidemill.client import ClientError


def test_json_with_parameters_and_a_scope(server, client, bucket):
    client.ensure(f"{bucket}.shop.orders")
    client.put(f"{bucket}.shop.orders", "o1", {"total": 5, "city": "Oslo; N"})
    statement = "SELECT total FROM orders WHERE total = $total AND city = $city"
    done = server.run("query", statement, "--scope", f"{bucket}.shop", "-p", "total=5", "-p", "city=Oslo; N")
    assert json.loads(done.stdout) == [{"total": 5}], done.stderr


def test_a_script_stops_at_its_first_failure(server, client, bucket):
    script = f"""INSERT INTO {bucket} VALUES ("a;b", 1); -- a comment; with a semicolon
        SELECT RAW 1 / 0;; SELECT FROM; INSERT INTO {bucket} VALUES ("never", 2)"""
    done = server.run("query", "--format", "jsonl", input=script)
    assert (done.returncode, done.stdout) == (1, "null\n")
    assert all(text in done.stderr for text in ("1 document changed", "Warning: Division by 0", "Error: "))
    assert (client.get(bucket, "a;b"), client.get(bucket, "never")) == (1, None)


def test_an_error_after_rows_fails_the_command(server):
    done = server.run(
        "query", "SELECT RAW CASE WHEN n < 90000 THEN n ELSE ABORT('late') END FROM ARRAY_RANGE(0, 1e5) n"
    )
    assert done.returncode == 1
    assert "late" in done.stderr


def test_csv_has_every_column_and_no_formulas(server):
    rows = [{"a": "=1+1", "n": -1}, {"@b": ["x,y"], "a": "two\nlines"}]
    done = server.run(
        "query", "SELECT RAW r FROM $rows r", "-p", f"rows={json.dumps(rows)}", "--format", "csv"
    )
    assert list(csv.reader(io.StringIO(done.stdout))) == [
        ["a", "n", "'@b"],
        ["'=1+1", "-1", ""],
        ["two\nlines", "", '["x,y"]'],
    ]


def test_a_table_spreads_documents_and_shows_text_as_it_is(server):
    done = server.run(
        "query", r'SELECT * FROM [{"id": 2024, "name": "[red]\u001b[2J"}] d', "--format", "table"
    )
    heading, _, row = done.stdout.splitlines()
    assert (heading.split(), row.split()) == (["id", "name"], ["2024", r"[red]\u001b[2J"])


ROWS = st.lists(st.recursive(st.integers() | st.floats(0, 9) | st.text('],"\\é'), st.lists, max_leaves=3))


@given(ROWS, st.integers(1, 9))
def test_rows_are_found_however_the_reply_is_cut(rows, size):
    text = json.dumps({"signature": {"results": "json"}, "results": rows, "status": "ok"}, separators=",:")
    reply = Reply(text[start : start + size] for start in range(0, len(text), size))
    assert (list(map(json.loads, reply)), reply.ending) == (rows, {"status": "ok"})
    with pytest.raises(ClientError, match="cut short"):
        list(Reply([text[: text.rindex("]")]]))


def test_the_shell_completes_continues_lines_and_survives_errors(server, bucket):
    keyboard, terminal = pty.openpty()
    environment = server.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)

    def answer(keys, awaited):
        os.write(keyboard, keys.encode())
        screen = b""
        while awaited.encode() not in screen:
            assert select.select([keyboard], [], [], 60)[0], screen
            screen += os.read(keyboard, 4096)

    with subprocess.Popen([sys.executable, "-m", "tidemill", "query"], env=environment, **streams) as shell:
        try:
            answer("", "sql++>")
            answer("SELECT nope(;\r", "Error:")
            answer(f"SELECT COUNT(*) + 41999 AS n\rFROM {bucket[:-3]}\t", bucket[-3:])
            answer(";\r", "1 row in")
            answer("\\format jsonl\rSELECT 6 * 7 AS n;\r", '{"n":42}')
            os.write(keyboard, b"\\quit\r")
            assert shell.wait(60) == 0
        finally:
            shell.kill()
            os.close(keyboard)
            os.close(terminal)
    if sys.platform == "linux":
        assert "6 * 7" in (server.folder / "state" / "tidemill" / "query_history").read_text()

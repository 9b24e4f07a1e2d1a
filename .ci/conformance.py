"""Run the conformance suites in a folder against new servers, and compare with the list of known failures.

A failure that is not listed fails the run, and so does a listed one that no longer happens.
With TIDEMILL_TEST_STORE=postgresql, the servers keep their data in PostgreSQL.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

import postgres  # noqa: E402
from servers import PASSWORD, USER, ServerProcess  # noqa: E402

# For each suite: how its runner is told where the server is, and how it names a case that failed.
SUITES = {
    "eventing": ("--port-offset {offset}", r"^FAIL (\S+):"),
    "sqlpp": ("--port-offset {offset} --verbose", r"^FAIL (\S+ \S+):"),
    "ingest": ("--url http://127.0.0.1:{elastic}", r"^FAIL .*/(\S+)\.json$"),
    "views": ("--port-offset {offset}", r"^FAIL (.*)$"),
}


def passes(suite, folder, known):
    address, failure = SUITES[suite]
    with tempfile.TemporaryDirectory() as scratch, ServerProcess(Path(scratch)) as server:
        options = address.format(offset=server.offset, elastic=server.ports.elastic).split()
        login = ["--user", USER, "--password", PASSWORD]
        command = [sys.executable, folder / suite / "run.py", *options, *login, folder / suite / "cases"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        complaints = server.log.read_text()
    failed = set(re.findall(failure, done.stdout, re.MULTILINE))
    totals = re.search(r"^[1-9]\d* passed, (\d+) failed$", done.stdout, re.MULTILINE)
    if totals and int(totals[1]) == len(known) and failed == known and "Traceback" not in complaints:
        remark = ", all of them known" if known else ""
        print(f"{suite} conformance: {totals[0]}{remark}", flush=True)
        return True
    print(done.stdout, complaints, sep="\n")
    print(f"{suite} conformance: new failures {failed - known}, no longer failing {known - failed}")
    return False


def main(folder, *suites):
    listed = tomllib.loads((HERE / "known-failures.toml").read_text("utf-8"))
    sections = [listed, listed.get("postgresql", {})] if postgres.EVERYWHERE else [listed]
    if postgres.EVERYWHERE:
        postgres.shared()

    def run(suite):
        return passes(suite, Path(folder), {case for section in sections for case in section.get(suite, {})})

    with ThreadPoolExecutor(2) as pool:
        return 0 if all(list(pool.map(run, suites or SUITES))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Run every benchmark, one after the other. Leave the machine otherwise idle.

`usual` times each feature at its usual size. `varied` repeats the main ones with 5 KB documents, random keys,
real data and 64 clients, and `large` with ten times the data.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

RUNS = {
    "usual": [
        "functions",
        "query",
        "views --rows 500000",
        "materialized",
        "ingest --size 100000 --reference 0",
        "search",
        "modules",
        "sends",
        "streams",
        "sdk",
        "transactions --transfers 8000",
        "idle_functions",
        "cluster --documents 200000",
        "soak --minutes 1 --idle-seconds 10",
    ],
    "varied": [
        "functions --only backfill --random-keys",
        "functions --only live --random-keys",
        "functions --only backfill --real",
        "functions --only backfill --large --documents 50000",
        "functions --only live --large --documents 50000",
        "query --large --documents 100000",
        "ingest --only edits --keys random --clients 64 --batch 200 --size 50000",
        "ingest --only edits --padding 5000 --size 20000 --batch 200",
    ],
    "large": [
        "store --growth",
        "functions --only live --random-keys --documents 5000000 --no-peer",
        "query --documents 10000000",
        "materialized --orders 10000000 --no-peer",
        "search --size 3000000 --only-eager",
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=RUNS)
    parser.add_argument(
        "--opensearch", metavar="URL", help="a running OpenSearch, the peer for ingest and search"
    )
    options = parser.parse_args()
    failed = []
    for run in RUNS[options.only] if options.only else [run for runs in RUNS.values() for run in runs]:
        script, *arguments = run.split()
        if script in ("ingest", "search") and options.opensearch:
            arguments += ["--opensearch", options.opensearch]
        print(f"\n== {run}", flush=True)
        started = time.monotonic()
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]).returncode:
            failed.append(run)
        print(f"That took {time.monotonic() - started:.0f} s.", flush=True)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())

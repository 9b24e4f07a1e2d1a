"""Run every benchmark, one after the other. Leave the machine otherwise idle.

`usual` times each feature at its usual size. `varied` repeats the main ones with 5 KB documents, random keys,
real data and 64 clients, and `large` with ten times the data.
"""

import argparse
import subprocess
import sys
from pathlib import Path

RUNS = {
    "usual": [
        "store",
        "functions",
        "modules",
        "sends",
        "streams",
        "query",
        "views",
        "materialized",
        "ingest",
        "search",
        "pipelines",
        "sdk",
        "transactions",
        "idle_functions",
        "cluster",
    ],
    "varied": [
        "functions --only backfill --random-keys",
        "functions --only live --random-keys",
        "functions --only overwrites --random-keys",
        "functions --only backfill --real",
        "functions --only live --real",
        "functions --only backfill --large --documents 50000",
        "functions --only live --large --documents 50000",
        "transactions --accounts 100 --transfers 5000",
        "query --large --documents 100000",
        "ingest --keys random --clients 64 --batch 200 --size 100000 --reference 0",
        "ingest --padding 5000 --size 20000 --batch 200 --reference 0",
    ],
    "large": [
        "store --documents 5000000",
        "functions --only backfill --documents 5000000",
        "query --documents 10000000",
        "views --documents 3000000 --rows 0",
        "materialized --orders 10000000 --no-peer",
        "ingest --size 2000000 --only edits",
        "search --size 3000000",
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
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]).returncode:
            failed.append(run)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())

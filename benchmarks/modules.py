"""The same handler as a plain script, as a module, and as a bundle with a shared file and an npm package."""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from harness import cpu_seconds, load, show, tidemill

# isort: split
from functions import ENRICH, backfill, made_up_ranges, restart
from handlers import Project

from tidemill.client.function_files import read_code

# zod has async functions, which must not take the bundle off the fast path.
IMPORTS = """
import { z } from "npm:zod@3.23.8";
import { toNumber } from "./addresses.js";
export const Range = z.object({ from: z.string(), to: z.string() });
"""


def variants():
    handler, _, helper = ENRICH.strip().partition("function toNumber")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "addresses.js").write_text(f"export function toNumber{helper}")
        Path(folder, "main.js").write_text(f"{IMPORTS}export {handler}")
        bundle, _ = read_code(Path(folder, "main.js"))
    return {"Plain script": ENRICH, "Module": f"export {ENRICH.strip()}", "Bundle with zod": bundle}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=2)
    options = parser.parse_args()
    count, codes = options.documents, variants()
    samples, cpu = {name: [] for name in codes}, {name: [] for name in codes}
    with tidemill() as server:
        project = Project(server.client, "b")
        load(
            server,
            project.keyspace("src"),
            made_up_ranges(SimpleNamespace(documents=count, large=False, random_keys=False)),
        )
        for _ in range(options.runs):
            for name, code in codes.items():
                before = cpu_seconds(server.process.pid)
                samples[name].append(backfill(project, code, count))
                cpu[name].append(cpu_seconds(server.process.pid) - before)
                restart(project)
    plain = median(samples["Plain script"])
    show(
        f"A backfill of {count:,} documents, from the deploy call; the median of {options.runs} runs",
        ["Handler", "Documents", "Time, against the script", "CPU time a document"],
        [
            [
                name,
                f"{count / median(runs):,.0f}/s",
                f"{median(runs) / plain:.2f}",
                f"{median(cpu[name]) / count * 1e6:.2f} µs",
            ]
            for name, runs in samples.items()
        ],
    )


if __name__ == "__main__":
    main()

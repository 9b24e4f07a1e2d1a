"""The memory of many functions that are mostly idle, and the time of a change that wakes them all."""

import argparse
import time

from harness import PeakMemory, cpu_seconds, show, tidemill, timed

# isort: split
from handlers import Project
from servers import eventually

IDLE_SECONDS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=200)
    count = parser.parse_args().functions
    with tidemill() as server:
        project, rows = Project(server.client, "idle"), []

        def deploy():
            for number in range(count):
                code = f"function OnUpdate(doc, meta) {{ dst[meta.id + {number}] = doc; }}"
                project.deploy(code, name=f"f{number}")

        def wake():
            project.put("src/k", {})
            eventually(lambda: project.count("dst"), count, 600)

        for name, step in [
            ("Deploy", deploy),
            ("Idle", lambda: time.sleep(IDLE_SECONDS)),
            ("Wake all", wake),
        ]:
            before = cpu_seconds(server.process.pid)
            with PeakMemory(server) as peak:
                seconds = timed(step)
            rows.append(
                (name, f"{seconds:.1f}", f"{cpu_seconds(server.process.pid) - before:.2f}", peak.megabytes)
            )
    show(f"{count} functions", ["Step", "Seconds", "CPU seconds", "Peak MB, server and workers"], rows)


if __name__ == "__main__":
    main()

"""Python loads this into a RiggedServer's process. It obeys a file, at the start and at SIGUSR1."""

import json
import os
import signal
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

if "serve" in sys.orig_argv:
    from tidemill.store import fault_points

    path = Path(os.environ["RIG_ORDERS"])
    orders = {}
    true_time = time.time

    def obey(*_):
        global orders
        orders = json.loads(path.read_text())
        path.with_suffix(".obeyed").write_text(str(orders["number"]))

    def observe(point):
        if fnmatchcase(point, orders["point"]):
            orders["visits"] -= 1
            if orders["visits"] <= 0:
                os.kill(os.getpid(), signal.SIGKILL)

    obey()
    signal.signal(signal.SIGUSR1, obey)
    fault_points.observers.append(observe)
    time.time = lambda: true_time() + orders["clock_shift"]

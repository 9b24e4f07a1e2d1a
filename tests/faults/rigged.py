"""A real server that can be made to die at a named point, to misread the time, or to run out of disk."""

import json
import os
import resource
import signal
from pathlib import Path

import postgres
import psutil
from servers import ServerProcess, eventually


class RiggedServer(ServerProcess):
    def __init__(self, folder):
        self._path = folder / "orders.json"
        search = os.pathsep.join(
            filter(None, [str(Path(__file__).with_name("rig")), os.getenv("PYTHONPATH")])
        )
        # With so small a buffer the key index is merging much of the time.
        rigging = {"PYTHONPATH": search, "RIG_ORDERS": str(self._path), "TIDEMILL_KEY_BUFFER_BYTES": "20000"}
        super().__init__(folder, env=rigging)
        self._orders = {"number": 0, "point": "", "visits": 0, "clock_shift": 0}

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write(point="")
        self._ready = super().start().process
        return self

    @property
    def is_up(self):
        return self._ready.poll() is None

    def die_at(self, point, visits=1):
        """`point` is a pattern for the names in `fault_points.reach` calls."""
        self._write(point=point, visits=visits)
        self.process.send_signal(signal.SIGUSR1)

    def die_in_starting(self, point):
        self._write(point=point, visits=1)
        assert self.run("serve", "--data", self.data, timeout=60).returncode == -signal.SIGKILL

    def shift_clock(self, seconds):
        """Put its system clock that far from the true time, whether it is running or not."""
        self._write(clock_shift=seconds)
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGUSR1)
            eventually(self._path.with_suffix(".obeyed").read_text, str(self._orders["number"]))

    def limit_files(self, size=resource.RLIM_INFINITY):
        psutil.Process(self.process.pid).rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def assert_unharmed(self):
        for traceback in self.log.read_text().split("Traceback")[1:]:
            assert "The worker ended unexpectedly" in traceback, traceback
        if not postgres.EVERYWHERE:
            checked = self.run("check", self.data)
            assert checked.returncode == 0, checked.stdout + checked.stderr

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def _write(self, **orders):
        self._orders |= orders | {"number": self._orders["number"] + 1}
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self._orders))
        draft.replace(self._path)

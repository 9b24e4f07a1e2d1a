import time

import postgres
import pytest
from faults.rigged import RiggedServer
from faults.workload import Workload
from handlers import Project
from servers import eventually

from tidemill.client import document_path

pytestmark = pytest.mark.skipif(postgres.EVERYWHERE, reason="Nodes take their time from PostgreSQL")

DAY = 86_400
ALARMS = """
function OnUpdate(doc, meta) { createTimer(Ring, new Date(doc.due * 1000), meta.id, meta.id); }
function Ring(id) { couchbase.increment(dst, { id }); }
"""


@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_jumps_loses_no_timer_and_repeats_no_cas(tmp_path, restart):
    def jump(days):
        if restart:
            server.kill()
        server.shift_clock(days * DAY)
        if restart:
            server.start()
        note_cas()

    def note_cas():
        seen.append(int(server.client.call("POST", document_path("clock.s.aux", "k"), json={})["cas"]))

    def set_alarm(name, days):
        project.put(f"src/{name}", {"due": time.time() + days * DAY})
        project.settle()
        note_cas()

    def expect_rung(*names):
        rung = "SELECT RAW [META().id, `count`] FROM dst"
        eventually(lambda: dict(project.query(rung)), dict.fromkeys(names, 1))

    with RiggedServer(tmp_path) as server:
        project, seen = Project(server.client, "clock"), []
        project.deploy(ALARMS)
        set_alarm("near", 1)
        set_alarm("far", 3)
        jump(2)
        set_alarm("late", 0)
        expect_rung("near", "late")
        jump(-10)
        set_alarm("early", -9)
        set_alarm("overdue", -11)  # it belongs before timers that have already fired
        expect_rung("near", "late", "overdue")
        jump(4)
        expect_rung("near", "late", "overdue", "early", "far")
        assert project.stats()["timers"] == 0
    assert seen == sorted(set(seen))


def test_views_indexes_and_effects_stay_right_while_the_clock_jumps(tmp_path):
    with RiggedServer(tmp_path) as server, Workload(server, 4) as workload:
        for days in (-400, 400, -1, 401):
            goal = workload.total("acknowledged") + 80
            server.shift_clock(days * DAY)
            eventually(lambda goal=goal: workload.total("acknowledged") > goal)
        workload.audit()

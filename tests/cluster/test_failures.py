"""A cluster under load, while its nodes and its database fail."""

import signal
import threading
from collections import Counter
from itertools import count

import postgres
import pytest
from handlers import Project
from servers import eventually

from tidemill.client import ClientError

pytestmark = pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)

TAKEOVER_SECONDS = 15

# Each effect is an increment, so one that is repeated or lost shows. All nodes contend for the totals.
COUNTING = """
function OnUpdate(doc, meta) {
    add("changed:" + meta.id);
    add("changes");
    createTimer(Fired, new Date(Date.now() + 300), meta.id, meta.id);
}
function Fired(id) {
    add("fired:" + id);
    add("timers");
}
function add(key) { dst[key] = {n: (dst[key]?.n ?? 0) + 1}; }
"""


class Load(threading.Thread):
    """Writes new documents through one node, each once, and notes the answers."""

    def __init__(self, node, keyspace):
        super().__init__(daemon=True)
        self.node, self.keyspace, self.over = node, keyspace, threading.Event()
        self.statuses = {}
        self.start()

    def run(self):
        for number in count():
            if self.over.wait(0.05):
                return
            key = f"{self.node.offset}-{number}"
            try:
                self.node.client.put(self.keyspace, key, {})
                self.statuses[key] = 200
            except ClientError as error:
                self.statuses[key] = error.status

    def answers(self, status):
        return list(self.statuses.values()).count(status)

    def wait_for(self, status, more=10):
        goal = self.answers(status) + more
        eventually(lambda: self.answers(status) >= goal)


def expect_shared(nodes, seconds=30):
    """Wait until just those nodes have the partitions, in even shares."""

    def shares():
        listed = nodes[0].client.http.get("/tidemill/nodes").json().get("nodes", [])
        held = {node["port"]: len(node["partitions"]) for node in listed}
        return held.keys(), sum(held.values()), max(held.values(), default=0)

    eventually(shares, ({node.ports.management for node in nodes}, 16, -(-16 // len(nodes))), seconds)


def test_every_effect_happens_once_through_failures_of_nodes_and_the_database(start_node):
    with postgres.Postgres(durable=False) as database:
        steady, frozen, killed = (start_node(database.url) for _ in range(3))
        project = Project(steady.client, "b")
        project.deploy(COUNTING, worker_count=1)
        loads = [Load(node, project.keyspace("src")) for node in (steady, frozen, killed)]

        def expect_progress():
            fired = (project.get("dst/timers") or {"n": 0})["n"]
            eventually(lambda: (project.get("dst/timers") or {"n": 0})["n"] > fired + 20)

        try:
            expect_shared([steady, frozen, killed])
            expect_progress()

            killed.kill()
            frozen.process.send_signal(signal.SIGSTOP)
            expect_shared([steady], TAKEOVER_SECONDS)
            expect_progress()

            frozen.process.send_signal(signal.SIGCONT)
            added = start_node(database.url)
            loads.append(Load(added, project.keyspace("src")))
            expect_shared([steady, frozen, added])
            expect_progress()

            database.stop("immediate")
            loads[0].wait_for(503, more=1)
            database.start()
            for load in (loads[0], loads[1], loads[3]):
                load.wait_for(200)
            expect_progress()
        finally:
            frozen.process.send_signal(signal.SIGCONT)
            for load in loads:
                load.over.set()
        for load in loads:
            load.join()
        assert added.stop() == 0
        expect_shared([steady, frozen])

        statuses = {key: status for load in loads for key, status in load.statuses.items()}
        stored = set(project.query("SELECT RAW META().id FROM src"))
        assert {key for key, status in statuses.items() if status == 200} <= stored
        assert not {key for key, status in statuses.items() if status == 503} & stored
        project.expect("dst/timers", {"n": len(stored)})
        once = Counter(f"{effect}:{key}" for key in stored for effect in ("changed", "fired"))
        counted = dict(project.query("SELECT RAW [META().id, n] FROM dst"))
        assert counted == {**once, "changes": len(stored), "timers": len(stored)}
        stats = Project(frozen.client, "b").stats()
        assert stats["on_update_success"] == stats["timer_callback_success"] == len(stored)
        for node in (steady, frozen):
            node.stop()

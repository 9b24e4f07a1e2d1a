import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from faults.rigged import RiggedServer
from faults.storm import MERGE_POINTS, SERVER, WORKER, storm
from faults.workload import Workload
from handlers import Project
from servers import eventually

from tidemill.functions.invoker import PROGRAM
from tidemill.workers import Worker, WorkerDied
from tidemill.workers.process import spawn


def test_kills_lose_no_write_and_repeat_no_effect(tmp_path):
    targets = [
        WORKER,
        "documents stored, not acknowledged",
        "handler's documents written, timers not",
        WORKER,
        *MERGE_POINTS[:1],
        "timers/* committed",
        "sends/* checkpointed",
        "view/* checkpointed",
        "index/* checkpointed",
        SERVER,
    ]
    _, workload = storm(tmp_path, 1, targets)
    assert workload.total("refused")


def test_the_audit_notices_a_stray_send_a_lost_write_and_a_repeated_effect(tmp_path):
    with RiggedServer(tmp_path) as server:
        with Workload(server, 2) as workload:
            eventually(lambda: all(writer.acknowledged > 20 for writer in workload.writers))
        workload.audit()
        while workload.receiver.take("its own", {"id": "stray", "n": 4}) != 200:
            pass
        with pytest.raises(AssertionError, match="Sends differ"):
            workload.audit()
        [(key, event)] = workload.project.query("SELECT RAW [META(e).id, e] FROM events e LIMIT 1")
        workload.project.delete(f"events/{key}")
        with pytest.raises(AssertionError, match="acknowledged write is lost"):
            workload.audit()
        workload.project.put(f"events/{key}", event)
        with pytest.raises(AssertionError, match="Effects differ"):
            workload.audit()


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a busy worker ends at its time limit")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_workers_die_with_their_server_even_in_a_loop(own_server, how):
    client, project = own_server.client, Project(own_server.client, "loops")
    project.deploy("function OnUpdate() { for (;;); }")
    view = {"views": {"v": {"map": "function () { for (;;); }"}}}
    client.call("PUT", "/_p/views/loops/scopes/s/collections/src/_design/d", json=view)
    spin = "void spin() { for (int n = 0; n < 900000; n++) {} } for (int n = 0; n < 900000; n++) spin();"
    request = {"pipeline": {"processors": [{"script": {"source": spin}}]}, "docs": [{"_source": {}}] * 3}
    pool = ThreadPoolExecutor()
    pool.submit(client.call, "POST", "/_p/elastic/_ingest/pipeline/_simulate", json=request)
    project.put("src/k", {})
    server = psutil.Process(own_server.process.pid)
    eventually(lambda: sum(worker.cpu_times().user > 0.8 for worker in server.children()) >= 3)
    workers = server.children()
    own_server.stop(how)
    eventually(lambda: list(filter(is_alive, workers)), [], seconds=5)
    pool.shutdown()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_worker_that_dies_at_birth_is_a_dead_worker_like_any_other(monkeypatch):
    async def stillborn(*arguments, **options):
        process = await spawn(*arguments, **options)
        process.kill()
        await process.wait()
        return process

    monkeypatch.setattr("tidemill.workers.worker.spawn", stillborn)
    worker = await Worker.start(PROGRAM)
    with pytest.raises(WorkerDied):
        await worker.evaluate("any.js", "1", 5)
    await worker.close()

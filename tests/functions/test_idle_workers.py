import time

import psutil
from handlers import Project
from servers import ServerProcess, eventually


def workers(server):
    return len(psutil.Process(server.process.pid).children())


def test_idle_functions_share_a_few_workers_and_still_run(tmp_path):
    with ServerProcess(tmp_path, env={"TIDEMILL_IDLE_WORKERS": "2"}) as server:
        project = Project(server.client, "many")
        for number in range(6):
            project.deploy(f"function OnUpdate(doc) {{ dst.k{number} = doc; }}", name=f"f{number}")
        eventually(lambda: workers(server), 2)
        project.put("src/k", {})
        eventually(lambda: project.count("dst"), 6)
        eventually(lambda: workers(server), 2)


def test_an_idle_worker_stops_and_a_new_one_is_ready_before_a_timer(tmp_path):
    with ServerProcess(tmp_path, env={"TIDEMILL_WORKER_IDLE_SECONDS": "1"}) as server:
        project, due = Project(server.client, "one"), int(time.time()) + 5
        project.deploy(
            """function OnUpdate(doc) { createTimer(Fire, new Date(doc.due * 1000), "t", {}); }
               function Fire() { dst.loaded = LOADED; }""",
            constants={"LOADED": "Date.now()"},
        )
        project.put("src/k", {"due": due})
        project.settle()
        eventually(lambda: workers(server), 0)
        eventually(lambda: project.get("dst/loaded") is not None)
        assert project.get("dst/loaded") < due * 1000

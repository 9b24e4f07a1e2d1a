import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from handlers import Project
from servers import eventually

from tidemill.client import ClientError

OLD = """function OnDeploy() { dst.starts = (dst.starts ?? 0) + 1; }
         function OnUpdate(doc, meta) { dst[meta.id] = "old"; }"""
NEW = 'function OnUpdate(doc, meta) { dst[meta.id] = "new"; }'


@pytest.mark.parametrize(
    ("code", "options", "cause"),
    [
        (NEW + 'function OnDeploy() { dst.starts = 99; throw new Error("not ready"); }', {}, "not ready"),
        (NEW + "function OnDeploy() { for (;;); }", {"on_deploy_timeout": 1}, "Timeout"),
        (NEW, {"constants": {"GREETING": "hello"}}, "hello is not defined"),
    ],
)
def test_a_redeploy_that_fails_leaves_the_old_version_running(project, code, options, cause):
    project.deploy(OLD)
    before = project.call("GET")
    with pytest.raises(ClientError, match=f"(?s)previous one runs on.*{cause}") as refusal:
        project.deploy(code, **options)
    assert refusal.value.body["name"] == "ERR_REDEPLOY_FAILED"
    assert project.call("GET") == before
    assert project.status()["composite_status"] == "deployed" and cause in project.log()
    project.put("src/a", {})
    project.expect("dst/a", "old")
    assert project.get("dst/starts") == 1

    project.deploy(NEW)
    project.put("src/b", {})
    project.expect("dst/b", "new")
    assert "error" not in project.status() and project.get("dst/a") == "old"


def test_a_redeploy_that_a_crash_interrupts_can_still_go_back(own_server, endpoint):
    project, go_on = Project(own_server.client, "crash"), threading.Event()
    gate = endpoint(lambda _: (200, {}, go_on.wait(30)))
    project.deploy(OLD)
    code = NEW + 'function OnDeploy() { curl("GET", gate); throw new Error("no"); }'
    with ThreadPoolExecutor() as thread:
        thread.submit(project.deploy, code, curl=[{"value": "gate", "hostname": gate.url}])
        eventually(lambda: len(gate.received), 1)
        own_server.kill()
    go_on.set()
    own_server.start()
    project.put("src/a", {})
    project.expect("dst/a", "old")


@pytest.mark.parametrize(("running", "failed", "held"), [("every", "latest", 2), ("latest", "every", 0)])
def test_after_a_failed_redeploy_history_is_held_as_the_running_version_needs(project, running, failed, held):
    count = "function OnUpdate(doc) { dst.seen = [...dst.seen ?? [], doc]; }"
    project.deploy(count, delivery=running)
    with pytest.raises(ClientError, match="previous one runs on"):
        project.deploy(count + 'function OnDeploy() { throw new Error("no"); }', delivery=failed)
    project.call("POST", "/pause")
    for n in (1, 2, 3):
        project.put("src/a", n)
    assert project.stats()["held_versions"] == held
    project.call("POST", "/resume")
    project.expect("dst/seen", [1, 2, 3] if held else [3])


def test_a_failed_redeploy_to_latest_delivery_loses_no_change_made_meanwhile(project, endpoint):
    def write_meanwhile(_):
        for n in (2, 3, 4):
            project.put("src/a", n)
        return 200, {}, {}

    trail = "function OnUpdate(doc, meta) { dst.seen = [...dst.seen ?? [], [meta.previous ?? 0, doc]]; }"
    project.deploy(trail)
    project.put("src/a", 1)
    project.expect("dst/seen", [[0, 1]])
    code = trail + 'function OnDeploy() { curl("GET", gate); throw new Error("no"); }'
    with pytest.raises(ClientError, match="previous one runs on"):
        project.deploy(
            code, curl=[{"value": "gate", "hostname": endpoint(write_meanwhile).url}], delivery="latest"
        )
    project.expect("dst/seen", [[0, 1], [1, 2], [2, 3], [3, 4]])

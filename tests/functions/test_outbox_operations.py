"""Sends that wait: in commands and metrics, and through a backup, a migration and a cluster."""

import base64
import json
from collections import defaultdict

import postgres
from handlers import Project
from servers import ServerProcess, eventually

HANDLER = 'function OnUpdate({ n }, { id }) { tidemill.send("POST", hook, { body: { id, n } }); }'
KEYS = [f"k{number}" for number in range(12)]


def test_waiting_sends_are_shown_and_move_to_a_cluster_by_way_of_a_backup(tmp_path, endpoint, postgres_url):
    is_up, accepted = False, defaultdict(list)

    def answer(request):
        if is_up:
            assert request.headers["webhook-signature"]
            accepted[json.loads(request.body)["id"]].append(json.loads(request.body)["n"])
        return 200 if is_up else 503, {}, {}

    hook, handler = endpoint(answer), tmp_path / "moved.js"
    handler.write_text(HANDLER)
    handler.with_suffix(".toml").write_text(
        f'source = "moved.s.src"\nurls.hook = {{ url = "{hook.url}", signing_secret_env = "SIGNING" }}\n'
        "settings.retry_backoff = 0.5"
    )
    environment = {"TIDEMILL_STORE": "", "SIGNING": base64.b64encode(bytes(24)).decode()}
    with ServerProcess(tmp_path / "old", env=environment) as old:
        project = Project(old.client, "moved")
        old.run("function", "deploy", handler, check=True)
        for n in range(3):
            project.load("src", {key: {"n": n} for key in KEYS})
        eventually(
            lambda: (project.stats()["sends"], project.stats()["send_attempts_failed"] > 11), (36, True)
        )
        project.call("POST", "/pause")
        listing = old.run("function", "outbox", "moved", check=True)
        assert "answered 503" in listing.stdout and "36 sends" in listing.stderr
        assert 'tidemill_function_sends{function="moved"} 36.0' in old.client.call("GET", "/metrics")
        old.run("backup", tmp_path / "backup", check=True)

    url, restored = postgres.shared().new_database(), tmp_path / "restored"
    old.run("restore", tmp_path / "backup", "--data", restored, check=True)
    old.run("migrate", "--data", restored, "--store", url, check=True)
    is_up = True
    with (
        ServerProcess(tmp_path / "one", "--store", url) as one,
        ServerProcess(tmp_path / "two", "--store", url) as two,
    ):
        Project(one.client, "moved").call("POST", "/resume")
        project = Project(two.client, "moved")
        project.load("src", {key: {"n": 3} for key in KEYS})
        eventually(lambda: project.stats()["sends_accepted"], 48)
        assert accepted == {key: [0, 1, 2, 3] for key in KEYS} and project.stats()["sends"] == 0

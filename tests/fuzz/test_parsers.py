import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from fuzz.fuzzer import Mutator, Trial
from fuzz.targets import BODY, STATEMENTS, TARGETS, Target
from handlers import Project

from tidemill.query.errors import Code


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the cap on memory cannot be set")
def test_parsers_accept_or_refuse_anything_in_linear_time():
    command = [sys.executable, "-m", "fuzz.fuzzer", "--cases", "200", "--seed", "1"]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("name", TARGETS)
def test_the_samples_are_valid_to_begin_with(name):
    trial = Trial(TARGETS[name])
    for sample in trial.target.samples:
        trial.attempt(sample)
    assert trial.outcomes == {"accepted": len(trial.target.samples)}


@pytest.mark.parametrize(("power", "faults"), [(1, ["IndexError"]), (2, ["IndexError", "More"])])
def test_the_fuzzer_notices_a_stray_error_and_quadratic_time(monkeypatch, power, faults):
    costs = []
    monkeypatch.setattr("fuzz.fuzzer.time", SimpleNamespace(process_time=lambda: sum(costs)))
    trial = Trial(Target(lambda text: costs.append(len(text) ** power) or text[0], (), []))
    trial.attempt("")
    trial.stretch("", "ab", "")
    assert [kind.split()[0] for kind in trial.faults] == faults


def test_a_damaged_statement_never_breaks_the_engine(client, bucket):
    project, mutator, succeeded = Project(client, bucket), Mutator(1, STATEMENTS), 0
    client.ensure(project.keyspace("c"))
    project.put("c/k", BODY)
    for statement in [*STATEMENTS, *(mutator.damaged() for _ in range(600))]:
        request = {"statement": statement, "query_context": f"{bucket}.s", "$p": 3, "timeout": "2s"}
        reply = client.http.post("/_p/query/query/service", json=request).json()
        assert Code.INTERNAL not in [error["code"] for error in reply.get("errors", [])], (statement, reply)
        succeeded += reply["status"] == "success"
    assert succeeded > 30

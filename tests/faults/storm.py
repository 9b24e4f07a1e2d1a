"""Kill a loaded server and its workers over and over, auditing the store as it goes.

    cd tests && uv run python -m faults.storm --kills 500 --seed 7

The seed fixes the writes and the order of the kills. How they interleave is up to the machine.
"""

import argparse
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import postgres
import psutil
from faults.rigged import RiggedServer
from faults.workload import Workload

SERVER, WORKER = "the server, at any moment", "a worker, at any moment"
# Only the embedded store has a key index to merge.
MERGE_POINTS = [] if postgres.EVERYWHERE else ["keys merged, not committed", "keys merged"]
POINTS = [
    *MERGE_POINTS,
    "documents written, not committed",
    "documents stored, not acknowledged",
    "handler's documents written, timers not",
    *(
        f"{follower}/* {step}"
        for follower in ("function", "timers", "sends", "view", "index")
        for step in ("computed", "checkpointed", "committed")
    ),
]
KILLS_PER_AUDIT = 50


def shuffled_targets(chance):
    targets = [*POINTS, *[SERVER] * 5, *[WORKER] * 10]
    while True:
        yield from chance.sample(targets, len(targets))


def strike(server, target, chance):
    time.sleep(chance.uniform(0, 0.5))
    if target == WORKER:
        while True:
            with suppress(IndexError, psutil.NoSuchProcess):
                return chance.choice(server.workers()).kill()
            time.sleep(0.05)
    if target == SERVER:
        time.sleep(chance.uniform(0, 1))
        server.kill()
    else:
        server.die_at(target, visits=chance.randint(1, 4))
        server.process.communicate(timeout=120)
    assert server.process.returncode == -9, server.log.read_text()
    return server.start()


def storm(folder, seed, targets, report=lambda *_: None):
    chance, kills = random.Random(seed), Counter()
    with RiggedServer(folder) as server, Workload(server, seed) as workload:
        for target in targets:
            strike(server, target, chance)
            kills[target] += 1
            if kills.total() % KILLS_PER_AUDIT == 0:
                workload.audit()
                report(kills, workload)
        workload.audit()
    server.assert_unharmed()
    assert not workload.receiver.late_repeats(), "A send was repeated after a later one of its key"
    return kills, workload


def _report(kills, workload):
    print(
        f"{time.strftime('%X')} audit passed after {kills.total()} kills ({kills[WORKER]} of workers, "
        f"{kills[SERVER]} of the server at random, the rest at named points): "
        f"{workload.total('acknowledged'):,} writes acknowledged, {workload.total('refused'):,} not, "
        f"{workload.replayed} dead letters replayed",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp())
    print(f"Seed {options.seed}. After a failure, the store and its log stay in {folder}", flush=True)
    plan = islice(shuffled_targets(random.Random(options.seed)), options.kills)
    _report(*storm(folder, options.seed, plan, _report))
    shutil.rmtree(folder)

"""Sharing workers out, and finding the item that kills one."""

import asyncio
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tidemill.workers import Suspects, Worker, WorkerPool

PROGRAM = Path(__file__).with_name("program")


async def test_slow_jobs_hold_up_no_others_until_there_are_too_many():
    pool = WorkerPool(1, lambda: Worker.start(PROGRAM), overflow=1)
    started, finish = asyncio.Queue(), asyncio.Event()

    async def job(worker):
        started.put_nowait(worker)
        await finish.wait()

    jobs = asyncio.gather(*(pool.run(job) for _ in range(3)))
    workers = {await started.get(), await started.get()}
    await asyncio.sleep(0.7)
    assert len(workers) == 2 and started.empty()
    finish.set()
    await jobs
    assert await started.get() in workers
    await pool.close()
    assert not any(worker.alive for worker in workers)


@given(st.integers(2, 20_000), st.sets(st.integers(0, 19_999), max_size=5))
def test_each_bad_item_ends_up_alone_and_every_item_runs_once(count, bad):
    suspects, start, alone = Suspects(), 0, set()
    suspects.failed(count)
    while size := suspects.batch_size:
        found = bad.intersection(range(start, start + size))
        if found and size > 1:
            suspects.failed(size)
        else:
            alone |= found
            suspects.passed(size)
            start += size
    assert (start, alone) == (count, {item for item in bad if item < count})

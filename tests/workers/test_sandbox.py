import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uvloop

from tidemill.workers import Message, ScriptError, Worker, WorkerDied, check_syntax
from tidemill.workers.process import socket_pair

PROGRAM = Path(__file__).with_name("program")


@pytest.fixture
async def worker():
    started = await Worker.start(PROGRAM)
    yield started
    await started.close()


async def double(name, message):
    return Message([name, message.header * 2])


async def run(worker, body, seconds=20, parts=()):
    assert await worker.evaluate("test.js", f"function main(request, ask) {{ {body} }}", 5) is None
    return await worker.call("run", Message(21, parts), seconds, double)


async def test_parts_and_questions_cross_unchanged(worker):
    parts = [b"", "\ufeffé😀\0".encode(), b"x" * 3_000_000]
    assert await run(worker, "return ask('twice', request)[0]", parts=parts) == (["twice", 42], parts)


async def test_a_loop_is_interrupted_and_the_worker_goes_on(worker):
    assert (await run(worker, "for (;;);", 0.05)).header == "interrupted"
    assert (await run(worker, "for (;;) ask('q', 1);", 0.3)).header == "interrupted"
    assert (await run(worker, "return 1")).header == 1


@pytest.mark.parametrize("hog", ["new Array(1e6).fill(1.5)", "new Uint8Array(1e8).fill(1)"])
async def test_a_memory_hog_ends_only_its_worker(worker, hog):
    with pytest.raises(WorkerDied, match="more memory"):
        await run(worker, f"const kept = []; for (;;) kept.push({hog});")


async def test_nothing_in_the_context_comes_from_outside(worker):
    body = """
        const inside = (value) => value.constructor.constructor === Function;
        try { Error.prepareStackTrace = (error, sites) => sites; } catch {}
        try { globalThis.Error = {prepareStackTrace: (error, sites) => sites}; } catch {}
        const overflows = [];
        const attempt = () => { try { ask("q", 1); } catch (e) { overflows.push(e); throw e; } };
        (function deep() { try { deep(); } catch { attempt(); } })();
        return [typeof Deno, typeof process, typeof fetch, typeof new TypeError().stack, overflows.length > 0,
                overflows.every(inside), inside(ask("q", 1)), inside(globalThis), ask("q", 2)[0]];
    """
    expected = ["undefined", "undefined", "undefined", "string", True, True, True, True, ["q", 4]]
    assert (await run(worker, body)).header == expected


@pytest.mark.parametrize(
    ("source", "options", "place"),
    [
        ("function f() {\n  const x = ;\n}", {}, (2, 13)),
        ("let x; let x;", {"prefix": "'use strict';"}, (1, 12)),
        ("function f(a: number) {\n  const x = ;\n}", {"typescript": True}, (2, 13)),
    ],
)
async def test_a_syntax_error_has_its_place(source, options, place):
    with pytest.raises(ScriptError) as caught:
        await check_syntax(source, **options)
    assert (caught.value.line, caught.value.column) == place


async def test_types_are_blanked_and_nothing_runs():
    assert (
        await check_syntax("let a: number = 1; for (;;);", typescript=True) == "let a         = 1; for (;;);"
    )


@pytest.mark.parametrize(
    "new_loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"]
)
def test_a_worker_leaves_nothing_behind_however_it_ends(new_loop):
    async def cancel_after(turns):
        starting = asyncio.create_task(Worker.start(PROGRAM))
        for _ in range(turns):
            await asyncio.sleep(0)
        starting.cancel()
        with suppress(asyncio.CancelledError):
            await (await starting).close()

    async def die_with_a_message_unread():
        worker = await Worker.start(PROGRAM)
        worker._process.kill()
        with pytest.raises(WorkerDied, match="ended unexpectedly"):
            await worker.call("run", Message(0, [b"x" * 20_000_000]), 20)
        await worker.close()

    def held():
        return psutil.Process().num_fds(), set(psutil.Process().children())

    async def main():
        await die_with_a_message_unread()  # the loop keeps some descriptors from its first process on
        before = held()
        await die_with_a_message_unread()
        for turns in range(12):
            await cancel_after(turns)
        async with asyncio.timeout(20):
            while held()[0] > before[0] or held()[1] - before[1]:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


def test_a_workers_socket_blocks_whatever_the_default_timeout():
    socket.setdefaulttimeout(30)
    try:
        ours, theirs = socket_pair()
    finally:
        socket.setdefaulttimeout(None)
    with ours, theirs:
        assert os.get_blocking(theirs.fileno())

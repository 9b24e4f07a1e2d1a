from pathlib import Path

import pytest

from tidemill.sandbox import Message, ScriptError, Worker, WorkerDied, check_syntax


@pytest.fixture
async def worker():
    started = await Worker.start(Path(__file__).with_name("program"))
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

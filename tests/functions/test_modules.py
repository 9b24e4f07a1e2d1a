"""Handlers that are modules: bundled by the client, and run by the server."""

# ruff: noqa: E501

import hashlib
import hmac
import shutil
import string
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import eventually

from tidemill.client import ClientError
from tidemill.client.function_files import files_of, read_code
from tidemill.functions.definition import Definition
from tidemill.functions.script import compile_script
from tidemill.functions.source_map import SourceMap


@pytest.fixture
def bundled(tmp_path):
    """Writes files, and gives the code that a server would get for the first."""

    def bundled(files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_code(tmp_path / next(iter(files)), **options)[0]

    return bundled


@pytest.fixture
def trial(project):
    def trial(code, doc=None, **settings):
        request = {"function": project.definition(code, **settings), "id": "k", "doc": doc or {}}
        return project.client.call("POST", "/_p/event/api/v1/try", json=request)

    return trial


def written(result):
    assert result["failure"] is None
    return {write["id"]: write["doc"] for write in result["writes"]}


def test_files_packages_and_inline_queries(project, bundled, tmp_path):
    files = {
        "main.ts": """
            import dayjs from "npm:dayjs@1.11.13"
            import { z } from "npm:zod@3.23.8";
            export { v4 } from "npm:uuid@10.0.0";
            import rates from "./rates.json";
            import { Money, sum } from "./lib/money.ts";
            enum Kind { Order = "order" }
            const Order = z.object({ at: z.string(), cents: z.number().array() });
            export function OnUpdate(doc: unknown, meta: { id: string }) {
              const { at, cents } = Order.parse(doc);
              const due = dayjs(at).add(1, "month").format("YYYY-MM-DD");
              dst[meta.id] = [Kind.Order, due, `${new Money(sum(cents) * rates.vat)}`];
            }""",
        "lib/money.ts": """
            export class Money { constructor(private cents: number) {} toString() { return `€${this.cents / 100}`; } }
            export function sum(numbers: number[]) {
              const rows = SELECT RAW ARRAY_SUM($numbers);
              return [...rows][0];
            }
            export async function unused() { await 1; }""",
        "rates.json": '{"vat": 2}',
    }
    code = bundled(files)
    project.deploy(code)
    project.put("src/a", {"at": "2024-01-31", "cents": [100, 50]})
    project.expect("dst/a", ["order", "2024-02-29", "€3"])

    assert "dayjs@1.11.13" in (tmp_path / "tidemill.lock").read_text()
    assert ".cache" not in code
    elsewhere = shutil.copytree(tmp_path, tmp_path / "deeper" / "copy")
    assert read_code(elsewhere / "main.ts", locked=True)[0] == code
    assert {tmp_path / name for name in files} < files_of(tmp_path / "main.ts")
    (elsewhere / "tidemill.lock").write_text('{"version": "5"}')
    with pytest.raises(ClientError, match=r"tidemill\.lock lacks a package"):
        read_code(elsewhere / "main.ts", locked=True)


async def test_only_promises_in_own_code_leave_the_fast_path(bundled):
    async def uses_promises(body):
        library = "export const now = () => 1; export async function later() {}"
        main = f'import {{ z }} from "npm:zod@3.23.8"; import * as l from "./l.js";\nexport function OnUpdate() {{ {body} }}'
        code = bundled({"main.js": main, "l.js": library})
        raw = {"appname": "f", "appcode": code, "depcfg": {"source_bucket": "b"}}
        return (await compile_script(Definition.parse(raw))).uses_promises

    assert not await uses_promises("log(z.string().parse('async'), l.now()); /* async */")
    assert await uses_promises("l.later();")


def test_spaces_and_accents_in_paths_change_nothing(bundled):
    def files(folder, name):
        main = 'import { a } from "./là b.js"; export const OnUpdate = a;'
        return {f"{folder}/main.js": main, f"{folder}/là b.js": f"export const {name} = () => log(1);"}

    code = bundled(files("My Café (2) 100%41", "a"))
    assert code == bundled(files("plain", "a"))
    assert (SourceMap.of(code).sources, SourceMap.of(code).ignore_list) == (["là b.js", "main.js"], [])
    with pytest.raises(ClientError, match=r"100%41/main.js:1:10: No matching export"):
        bundled(files("My Café (2) 100%41", "b"))


def test_stacks_name_the_original_file_and_line(project, bundled):
    files = {
        "main.ts": 'import { check } from "./lib/check.ts";\ntype A = 1;\n\nexport function OnUpdate() {\n  check();\n}',
        "lib/check.ts": "export function check(): void {\n  const rows = SELECT\n    1;\n  log(new Error().stack);\n"
        '  throw new Error("no");\n}',
    }
    project.deploy(bundled(files))
    project.put("src/a", {})
    eventually(lambda: list(project.letters()), ["a"])
    stack = project.letters()["a"]["stack"]
    assert "lib/check.ts:5:9" in stack and "main.ts:5:3" in stack
    assert "lib/check.ts:4:" in project.log() and "bundle" not in project.log()


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("export const a = ;", r"lib.ts:1:18: "),
        ("export function a() {\n  const r = SELECT x FROM;\n}", r"lib.ts:2:\d+: SQL\+\+ syntax error"),
        ("export const b = 1;", r'main.js:1:10: No matching export .* "a"'),
        ('import "./gone.ts";', r"lib.ts:1:8: There is no file ./gone.ts"),
        ('import "./main";', r"lib.ts:1:8: ./main must end in"),
        ('import "zod";', r"lib.ts:1:8: zod cannot be imported.*npm:NAME@VERSION"),
        ('import "node:fs";', r"node:fs cannot be imported"),
        ('export const a = () => import("./main.js");', r"import\(\) is not supported"),
        ("export const a = import.meta.url;", r"lib.ts:1:18: import.meta is not supported"),
    ],
)
def test_a_fault_names_its_file(bundled, library, message):
    with pytest.raises(ClientError, match=message):
        bundled({"main.js": 'import { a } from "./lib.ts";\nexport const OnUpdate = a;', "lib.ts": library})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            'import x from "./x.js";\nexport function OnUpdate() {}',
            "cannot import .*tidemill function deploy",
        ),
        ("export const a = 1; function OnUpdate() {}", "must export OnUpdate or OnDelete"),
        ("export default function OnUpdate() {}", "Export handlers by name"),
        ("export function OnUpdate() {\n  let = = 1;\n}", r"line 2"),
        (
            "export function OnUpdate() {}\n//# sourceMappingURL=data:application/json;base64,e30=",
            "source map is not valid",
        ),
        ("const a = 1; function OnUpdate() {}", "Only functions allowed in global space, but found: const a"),
    ],
)
def test_the_server_refuses_what_it_cannot_run(project, code, message):
    with pytest.raises(ClientError, match=message):
        project.deploy(code)


def test_inline_statements_of_a_bundle_count_in_the_check_for_cycles(project, bundled):
    library = f"export function OnUpdate() {{ DELETE FROM {project.keyspace('src')}; }}"
    with pytest.raises(ClientError, match="close a cycle"):
        project.deploy(bundled({"main.js": 'export * from "./lib.js";', "lib.js": library}))


@given(
    st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 2), st.integers(0, 10**6), st.integers(0, 10**6)))
)
def test_a_source_map_gives_back_the_origins_that_were_encoded(pieces):
    digits = string.ascii_uppercase + string.ascii_lowercase + "0123456789+/"

    def encoded(number):
        value, text = abs(number) * 2 + (number < 0), ""
        while value > 31:
            value, text = value >> 5, text + digits[32 | value & 31]
        return text + digits[value]

    origins = [(0, 0, 0), *(piece[1:] for piece in pieces)]
    segments = [
        "".join(map(encoded, [piece[0], *(new - old for new, old in zip(piece[1:], before, strict=True))]))
        for piece, before in zip(pieces, origins, strict=False)
    ]
    source_map = SourceMap.of(SourceMap(3, ["a", "b", "c"], ";" + ",".join(segments)).as_comment())
    assert [source_map.origin(1, column) for column in accumulate(piece[0] for piece in pieces)] == origins[
        1:
    ]
    assert source_map.origin(0, 0) is None


def test_the_top_level_may_wait_or_fail(trial):
    code = """export type A = 1; const n: number = await Promise.resolve(7);
        const handler = (): void => { dst.n = n; }; export { handler as OnUpdate };"""
    assert written(trial(code, language="typescript")) == {"n": 7}
    failure = trial("const a = dst.x;\nexport function OnUpdate() {}")["failure"]
    assert "only while an invocation is running" in failure["error"]


def test_async_handlers(trial):
    assert written(trial("async function OnUpdate() { dst.a = await 1; dst.b = await 2; }")) == {
        "a": 1,
        "b": 2,
    }
    for body, error in [
        ("await 1; throw Error('late');", "late"),
        ("await new Promise(() => {});", "never settled"),
    ]:
        result = trial(f"export async function OnUpdate() {{ dst.a = 1; {body} }}")
        assert error in result["failure"]["error"] and result["writes"] == []


def test_every_invocation_finds_the_top_level_as_it_was_loaded(project):
    project.load("src", {f"k{n}": {} for n in range(50)})
    project.deploy(
        """let count = 0;
        const seen = new Set(["first"]), word = /a/g, nested = { list: [] };
        class Tally { static total = 0; }
        const refused = (change) => { try { change(); return false; } catch { return true; } };
        export function OnUpdate(_, meta) {
          dst[`absent-${meta.id}`];  // reads make the worker rehearse
          const frozen = [refused(() => nested.list.push(1)), refused(() => Tally.total++)];
          dst[meta.id] = [++count, seen.add(meta.id).size, word.test("a"), ...frozen];
        }"""
    )
    eventually(lambda: project.count("dst"), 50)
    assert project.query("SELECT DISTINCT RAW d FROM dst d") == [[1, 2, True, True, True]]


def test_timers_keep_the_names_that_their_callbacks_have_in_the_files(project, bundled):
    files = {
        "main.js": """import { remind as other, helper } from "./lib.js"; export { other };
            function remind(key) { dst[key] = "main"; }
            export function OnUpdate() {
              for (const callback of [remind, other, helper]) createTimer(callback, new Date(0), null, callback.name);
              createTimer(remind, new Date(9e12), "far");
            }""",
        "lib.js": "export function remind(key) { dst[key] = 'lib'; }\nexport const helper = (key) => dst[key] = 'h';",
    }
    project.deploy(bundled(files))
    project.put("src/a", {})
    eventually(lambda: sorted(project.query("SELECT RAW d FROM dst d")), ["h", "lib", "main"])
    assert [timer["callback"] for timer in project.call("GET", "/timers")["timers"]] == ["remind"]


def test_web_apis(trial):
    code = """async function OnUpdate() {
      const bytes = (text) => new TextEncoder().encode(text), hex = (buffer) => new Uint8Array(buffer).toHex();
      const thrown = (work) => { try { work(); } catch (error) { return error; } };
      const url = new URL("../b?x=1&y=a+b#f", "https://bücher.example:443/a/c");
      url.searchParams.set("x", "é&"); url.port = 8; url.searchParams.append("z", 2);
      dst.url = [url, url.searchParams.get("y"), URL.canParse("nope"), `${new URLSearchParams({ a: "1 2" })}`];
      const decoder = new TextDecoder(), euro = bytes("€");
      dst.text = [btoa("é"), atob("6Q=="), decoder.decode(euro.slice(0, 1), { stream: true }), decoder.decode(euro.slice(1)),
        new TextDecoder("latin1").decode(Uint8Array.of(233)), new TextEncoder().encodeInto("a€", new Uint8Array(3))];
      const original = { at: new Date(5), set: new Set([1]), bytes: Uint8Array.of(1) }; original.self = original;
      const copy = structuredClone(original);
      dst.clone = [copy.self === copy, copy.at !== original.at, +copy.at, [...copy.set], [...copy.bytes]];
      const key = await crypto.subtle.importKey("raw", bytes("k"), { name: "HMAC", hash: "SHA-256" }, false, ["sign", "verify"]);
      const signature = await crypto.subtle.sign("HMAC", key, bytes("é"));
      const verify = (text) => crypto.subtle.verify("HMAC", key, signature, bytes(text));
      dst.crypto = [hex(await crypto.subtle.digest("SHA-512", bytes("é"))), hex(signature), await verify("é"), await verify("e"),
        crypto.randomUUID().length, crypto.getRandomValues(new Uint32Array(8)).some(Boolean)];
      const errors = [() => new URL("nope"), () => atob("*"), () => structuredClone(thrown)].map(thrown);
      dst.errors = errors.map((error) => error.name);
      dst.inside = [...errors, url, url.searchParams, signature, key, euro, copy, atob, crypto.subtle.digest()
        .catch(() => {})].every((value) => value.constructor.constructor === Function);
    }"""
    signature = hmac.new(b"k", "é".encode(), "sha256").hexdigest()
    assert written(trial(code)) == {
        "url": ["https://xn--bcher-kva.example:8/b?x=%C3%A9%26&y=a+b&z=2#f", "a b", False, "a=1+2"],
        "text": ["6Q==", "é", "", "€", "é", {"read": 1, "written": 1}],
        "clone": [True, True, 5, [1], [1]],
        "crypto": [hashlib.sha512("é".encode()).hexdigest(), signature, True, False, 36, True],
        "errors": ["TypeError", "InvalidCharacterError", "DataCloneError"],
        "inside": True,
    }


def test_a_script_may_use_the_names_of_web_apis_for_its_own(trial):
    code = "function atob() { return 1; } function OnUpdate() { dst.a = [atob(), URL]; }"
    assert written(trial(code, constants={"URL": "2"})) == {"a": [1, 2]}

"""The Painless language and its library."""

import ctypes
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines.support import Server, run, same

from tidemill.painless import compile_script
from tidemill.painless.errors import ScriptError
from tidemill.painless.sharing import COPIED_BYTES
from tidemill.pipelines import Document


def evaluate(source, **params):
    """The value that the script leaves in `ctx.r`, or that it is if it is one expression."""
    ctx = {
        "i": 7,
        "s": "Tide Mill",
        "none": None,
        "l": [3, 1, 2],
        "m": {"k": 1},
        "t": "2024-02-28T23:00:00+01:00",
    }
    return compile_script(source if "ctx.r" in source else f"ctx.r = {source}").update(ctx, params)["r"]


CASES = {
    "[-7 / 2, -7 % 2, 7 / 2.0, 2147483647 + 1, 2147483647 + 1L]": [-3, -1, 3.5, -(2**31), 2**31],
    "[-ctx.i >>> 28, 1 << 33, 1L << 33, ~5 & 0xF, 010]": [15, 2, 2**33, 10, 8],
    "[(int) 3.99, (byte) 200, (long) 1e30, (int) (char) 'a', 0.1f + 0.2f]": [3, -56, 2**63 - 1, 97, 0.3],
    "1 + 2 + 'a' + 1 + null + 1e7 + [1, 'a'] + ctx.m + 1 / 0.0": "3a1null1.0E7[1, a]{k=1}Infinity",
    "[1 == 1.0, 1 == '1', ctx.i == true, [1] == [1.0], ctx.none == null]": [True, False, False, False, True],
    "[ctx.none?.a?.size(), ctx.none ?: 'x', ctx.l[-1], ctx.l.0, ctx.l.length]": [None, "x", 2, 3, 3],
    "[$('m.k', 0), $('m.z', 0), $('l.1', 0), ctx.i > 3 ? 'a' : 'b']": [1, 0, 1, "a"],
    "[1L instanceof Integer, 1 instanceof Number, true instanceof Number]": [False, True, False],
    "[Math.round(-2.5), Math.max(1, 2), Math.sqrt(-1), Long.decode('#1F')]": [-2, 2.0, "NaN", 31],
    "ctx.s.substring(5).toUpperCase() + ctx.s.charAt(0) + ctx.s.lastIndexOf('l')": "MILLT8",
    "String.format('%05d|%-3s|%.1f|%x', new def[] {42, 'a', 0.25, -1})": "00042|a  |0.3|ffffffff",
    "new StringBuilder('ab').append(1).reverse().insert(0, '>').toString()": ">1ba",
    "ctx.s.replaceAll(/[il]+/, m -> m.group().toUpperCase())": "TIde MILL",
    "[ctx.s =~ /mill/i, ctx.s ==~ /Mill/, /(\\w+) (\\w+)/.matcher(ctx.s).replaceAll('$2')]": [
        True,
        False,
        "Mill",
    ],
    "ctx.l.stream().filter(x -> x > 1).sorted().map(String::valueOf).collect(Collectors.joining('<'))": "2<3",
    "[new HashSet([1, 1.0, true, 1, [2], [2]]), new TreeSet(ctx.l)]": [[1, 1.0, True, [2]], [1, 2, 3]],
    "Instant.parse(ctx.t).atZone(ZoneId.of('Asia/Tokyo')).plusYears(1)": "2025-02-28T07:00:00.000+09:00",
    "ChronoUnit.HOURS.between(Instant.parse('2024-02-28T00:00:00Z'), ZonedDateTime.parse(ctx.t))": 22,
    "ZonedDateTime.parse(ctx.t).dayOfWeek + ' ' + LocalDate.parse('2024-03-01')": "WEDNESDAY 2024-03-01",
    "[Collections.emptyList(), Collections.emptyMap(), ctx.m.merge('k', 2, Integer::sum)]": [[], {}, 3],
    "ctx.m.z = 1; ctx.r = [ctx.m.values().remove(1), ctx.m.keySet().remove('q'), ctx.m]": [
        True,
        False,
        {"z": 1},
    ],
    "[Math.max(1, Double.NaN), Math.min(1, Double.NaN), Math.signum(Double.NaN)]": ["NaN"] * 3,
    "[3.0, Double.NaN, 1.0].stream().sorted().limit(Long.MAX_VALUE).toList()": [1.0, 3.0, "NaN"],
    "String.format('%.1f|%+f|%4f', [-1 / 0.0, 1 / 0.0, Double.NaN])": "-Infinity|+Infinity| NaN",
    "def b = new StringBuilder('ab'); b.setLength(1); b.setLength(2); ctx.r = b.toString()": "a\0",
    "long n = ctx.i; ctx.r = n * 1000000000": 7_000_000_000,
    "ctx.i += 1.9; ctx.r = [ctx.i++, ctx.i, --ctx.l[0]]": [8, 9, 2],
    "ctx.r = []; for (int i = 0; ; i++) { if (i == 1) continue; if (i == 3) break; ctx.r.add(i) }": [0, 2],
    "int n = 5; do { n++ } while (n < 0); while (n < 8) n++; for (x in ctx.l) { n += x } ctx.r = n": 14,
    "int fact(int n) { n < 2 ? 1 : n * fact(n - 1) } ctx.r = fact(13)": 1932053504,
    "ctx.r = ctx.l; def i = ctx.l.iterator(); while (i.hasNext()) { if (i.next() < 3) i.remove(); }": [3],
    "for (Map.Entry e : ctx.m.entrySet()) { e.setValue(e.key) } ctx.r = ctx.m": {"k": "k"},
    "ctx.m.z = 2; ctx.r = [ctx.m.keySet().removeIf(k -> k == 'k'), ctx.m]": [True, {"z": 2}],
    "ctx.m.z = 2; ctx.r = [ctx.m.entrySet().removeIf(e -> e.getValue() > 2), ctx.m.size()]": [False, 2],
    "def s = new TreeSet(ctx.l); def met = []; s.removeIf(x -> met.add(x) && x < 3); ctx.r = [met, s]": [
        [1, 2, 3],
        [3],
    ],
    "List a = (List) ctx.l.stream().map(x -> (Map) ['n': (List) [x]]).toList(); Map none = ctx.none; "
    "for (Map m : (List) a) { ctx.r = [m, none]; }": [{"n": [2]}, None],
    "ctx.r = [1, 2, 3, 4]; ctx.r.subList(1, 3).clear()": [1, 4],
    "try { Map m = ctx.l; } catch (ClassCastException e) { ctx.r = 'refused'; }": "refused",
    "try { ctx.m.values().removeIf(v -> v); } catch (ClassCastException e) { ctx.r = ctx.m; }": {"k": 1},
    "ctx.m.z = null; ctx.m.values().removeIf(Objects::isNull); ctx.r = ctx.m": {"k": 1},
    "def seen = []; ctx.l.sort((a, b) -> b - a); ctx.l.forEach(seen::add); ctx.r = seen": [3, 2, 1],
    "try { ctx.l[9] = 1 } catch (ArithmeticException e) { ctx.r = 1 } catch (Exception e) { ctx.r = 2 }": 2,
    "try { Long.parseLong('x') } catch (RuntimeException e) { ctx.r = e.message }": 'For input string: "x"',
    "def a = ctx.m; a.k = 5; /* shared */ ctx.r = ctx.m.k // by reference": 5,
}


@pytest.mark.parametrize("source", CASES)
def test_scripts(source):
    assert same(evaluate(source), CASES[source])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("ctx.a = ", "line 1, column 9: expected an expression"),
        ("int a;\nctx.a = b", "line 2, column 9: cannot resolve symbol [b]"),
        ("new File('x')", "cannot resolve type [File]"),
        ("ctx.getClass()", "unknown method [getClass]"),
        ("String s = ctx.s; s.trim(1)", "unknown method [trim] with [1]"),
        ("System.exit(0)", "unknown method [System.exit]"),
        ("int a = 'x'", "cannot cast [String] to [int]"),
        ("def a; def a", "already defined"),
        ("ctx = [:]", "read-only"),
        ("int n; ctx.l.forEach(x -> n++)", "read-only"),
        ("void f() { ctx.a = 1 } f()", "cannot resolve symbol [ctx]"),
        ("ctx.a == 1; ctx.b = 1", "not a statement"),
        ("break", "outside a loop"),
        ("ctx.a = 2147483648", "invalid int constant"),
        ("ctx.a =~ /(/", "unclosed group"),
        ("(" * 5000 + "1" + ")" * 5000, "nests"),
        ("1" + "+1" * 20000, "nests"),
    ],
    ids=lambda value: value[:30],
)
def test_compile_errors_point_at_the_mistake(source, problem):
    with pytest.raises(ScriptError, match="compile error.*" + re.escape(problem)):
        compile_script(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ctx.none.a", "null_pointer"),
        ("ctx.none < 1", "null_pointer"),
        ("ctx.s * 2", "class_cast"),
        ("ctx.l + ctx.l", "class_cast"),
        ("ctx.i ? 1 : 2", "class_cast"),
        ("ctx.i / 0", "arithmetic"),
        ("ctx.s.substring(3, 2)", "string_index_out_of_bounds"),
        ("ctx.s.size()", "illegal_argument"),
        ("ZonedDateTime.parse('2024-01-01T00:00')", "date_time_parse"),
        ("int n = 5000000000L + ctx.i; ctx.r = n", "class_cast"),
        ("for (x in ctx.l) { ctx.l.remove(0) } ctx.r = 1", "concurrent_modification"),
        ("ctx.r = 1; throw new IllegalStateException('stop')", "illegal_state"),
    ],
)
def test_runtime_errors_name_their_java_cause(source, cause):
    with pytest.raises(ScriptError, match="runtime error") as caught:
        evaluate(source)
    assert caught.value.to_json()["caused_by"]["type"] == f"{cause}_exception"


def test_a_runtime_error_gives_its_place():
    with pytest.raises(ScriptError, match=r"line 2, column 17: cannot access \[b\] of null"):
        evaluate("ctx.r = 1;\nctx.r = ctx.none.b")


@pytest.mark.parametrize(
    "target", ["ctx.s", "ctx.l", "/x/", "Collectors.toList()", "new HashSet()", "ZoneOffset.UTC"]
)
@pytest.mark.parametrize("name", ["__class__", "__globals__", "compiled", "members", "fixed"])
def test_python_attributes_are_out_of_reach(target, name):
    for source in (f"{target}.{name}", f"{target}['{name}']", f"{target}.{name}()", f"{target}.{name} = 1"):
        with pytest.raises(ScriptError):
            evaluate(source)


def test_names_that_python_uses_are_ordinary_variables():
    assert (
        evaluate("def None = 1, iterations = 2, n0 = 3, lambda = 4; ctx.r = None + iterations + n0 + lambda")
        == 10
    )


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(-(2**31), 2**31 - 1), st.integers(-(2**31), 2**31 - 1).filter(bool))
def test_integer_arithmetic_wraps_as_in_c(a, b):
    source = "long a = params.a; int b = params.b; ctx.r = [params.a * b, a * b * b, a / b * b + a % b]"
    assert evaluate(source, a=a, b=b) == [ctypes.c_int32(a * b).value, ctypes.c_int64(a * b * b).value, a]


WORDS = "ctx . ?. a l ( ) [ ] { } , ; : = += ++ + - / < ? ! 1 'x' null "
WORDS += "int def new if for try return -> :: size List"


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9))
def test_any_text_runs_or_is_a_script_error(words):
    try:
        assert isinstance(compile_script(" ".join(words)).update({"l": [1]}, {}), dict)
    except ScriptError as error:
        assert error.details["position"]["offset"] <= len(" ".join(words))


def test_a_long_stays_a_long_between_processors():
    scale = {"script": "ctx.n *= 1000000"}
    assert same(
        run([{"convert": {"field": "n", "type": "long"}}, scale], {"n": "5004"}), {"n": 5_004_000_000}
    )
    assert same(
        run([{"grok": {"field": "n", "patterns": ["%{INT:n:long}"]}}, scale], {"n": "5004"}),
        {"n": 5_004_000_000},
    )
    assert run(scale, {"n": 5004}) == {"n": 709_032_704}


copied_and_shared = pytest.mark.parametrize("more", [{}, {"large": "x" * COPIED_BYTES}])


@copied_and_shared
def test_documents_that_wait_in_turn_for_a_look_up_share_no_params(more):
    class Interleaving(Server):
        def enrich_lookup(self, policy, max_matches, shape_relation):
            def look_up(key):
                if key == "first":
                    self.pipelines["p"].run(Document({"k": "second"}, {}))
                return []

            return look_up

    pipeline = Interleaving().put(
        "p",
        {"script": {"source": "ctx.tags = params.tags", "params": {"tags": [], **more}}},
        {"enrich": {"policy_name": "any", "field": "k", "target_field": "t"}},
        {"append": {"field": "tags", "value": "{{k}}"}},
    )
    document = Document({"k": "first"}, {})
    pipeline.run(document)
    assert document.source["tags"] == ["first"]


@copied_and_shared
def test_params_never_carry_one_document_into_the_next(more):
    script = {"source": "params.seen.add(1); ctx.n = params.seen.size(); ctx.tags = params.tags"}
    script["params"] = {"seen": [], "tags": ["a"], **more}
    lends = {"source": "ctx.more = params.tags", "params": {"tags": ["a"], **more}}
    appends = [{"append": {"field": field, "value": "b"}} for field in ("tags", "more")]
    pipeline = Server().put("p", {"script": script}, {"script": lends}, *appends)
    for _ in range(3):
        document = Document({}, {})
        pipeline.run(document)
        assert same(document.source, {"n": 1, "tags": ["a", "b"], "more": ["a", "b"]})

"""A subscript of a binding means the same whether or not it is turned into a call."""

import pytest

from tidemill.functions.subscripts import with_direct_access


def rewritten(statements):
    text, accessors = with_direct_access(statements, ["dst"])
    assert len(text) == len(statements)
    reader, writer = accessors.get("dst", "RW")
    return text.replace(reader, "R").replace(writer, "W")


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("dst[id] = dst[`é${dst[a]}`] = [dst[b]];", "W  (id).$=W  (`é${dst[a]}`).$=[R  (b)];"),
        (
            "const a = dst[id], {b} = dst[id]; f(dst, o.dst)",
            "const a = R  (id), {b} = dst[id]; f(dst, o.dst)",
        ),
        (r"dst[id] = '\u00e9'", r"W  (id).$='\u00e9'"),
        ("dst[\nid\n] = 1 // dst[id] = 2", "W  (\nid\n).$=1 // dst[id] = 2"),
    ],
)
def test_subscripts_become_calls_in_place(statements, expected):
    assert rewritten(statements) == expected


@pytest.mark.parametrize(
    "statements",
    [
        "dst[a, b] = 1; dst[a] += 1; dst[a]=1; delete dst[a]; dst[a](); [dst[a]] = b; dst[a].b = 1",
        "o.dst[a] = 1; mydst[a] = 1; 'dst[a] = 1'; /dst[a] = 1/; for (dst[a] of b); f(dst?.[a])",
        "function f(dst) { dst[a] = 1; }",
        "function f({dst}) { dst[a] = 1; }",
        "function f({a: dst}) { dst[a] = 1; }",
        "function f([dst]) { dst[a] = 1; }",
        "f(dst => dst[a] = 1)",
        "f(([dst]) => dst[a] = 1)",
        "function f() { dst[a] = 1; var dst; }",
        "try {} catch (dst) { dst[a] = 1; }",
        "with (o) dst[a] = 1;",
        "eval(code); dst[a] = 1;",
        r"\u0065val(code); dst[a] = 1;",
        r"function f(d\u0073t) { dst[a] = 1; }",
        r"function f({\u{64}st}) { dst[a] = 1; }",
        "function f() { // note\u2028 let dst = [];\n dst[a] = 1; }",
    ],
)
def test_what_could_mean_something_else_is_left(statements):
    assert rewritten(statements) == statements


def test_both_forms_do_the_same(project):
    project.deploy("""
        function OnUpdate(doc) {
          const order = [], key = (text) => ({ toString: () => (order.push("key"), text) });
          const given = dst[key("a")] = (order.push("value"), doc);
          dst[key("b")]=(order.push("value"), doc);
          dst[7] = doc;
          const found = [dst[key("a")], dst["b"] ?? null, dst[7], dst[Symbol()]];
          dst["result"] = { order, found, isSame: given === doc };
        }""")
    project.put("src/k", 1)
    order = ["value", "key", "value", "key", "key"]
    project.expect("dst/result", {"order": order, "found": [1, 1, 1, None], "isSame": True})

import pytest

from tidemill.functions.inline import rewrite
from tidemill.workers import ScriptError


@pytest.mark.parametrize(
    "source",
    [
        "function f(select) { return select - 1; }",
        "function f(a, ...select) { return select [0]; }",
        "function f({ select }, b) { return select (b); }",
        "function f(select: number) { return select - x as number; }",
        "f = select => select - 1;",
        "var a = 1, select = [7]; log(select [0]\n);",
        "try {} catch (select) { x = select\n y; }",
        "log(SELECT 1);",
    ],
)
def test_a_variable_with_the_name_of_a_keyword_stays_javascript(source):
    assert rewrite(source).source == source


@pytest.mark.parametrize(
    ("before", "statement"),
    [
        ("function f(update) { ", "update b.s.c set a = $update"),
        ("var select; r = ", "select * from c"),
        ("x.select = 1; r = ", "select [1]"),
        ("if (x) ", "(SELECT 1) UNION (SELECT 2)"),
    ],
)
def test_a_statement_is_found_beside_such_a_variable(before, statement):
    assert rewrite(f"{before}{statement};").source.startswith(f'{before}couchbase.n1qlQuery("{statement}"')


def test_a_statement_does_not_run_into_the_word_before_it():
    assert rewrite("return(SELECT 1) UNION (SELECT 2);").source.startswith("return couchbase.")


def test_endless_false_starts_are_refused():
    with pytest.raises(ScriptError, match="end statements with semicolons"):
        rewrite("select " * 10_000 + ";")

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemill.documents.catalog import Keyspace
from tidemill.query.embedding import summarize
from tidemill.query.errors import ParseError, QueryError
from tidemill.query.syntax.parser import parse, parse_expression, parse_index_key
from tidemill.query.syntax.printer import quote, show
from tidemill.query.syntax.tree import Identifier, Literal


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("a OR b AND NOT c = d", "a OR (b AND (NOT (c = d)))"),
        ("a - b - c * -d", "(a - b) - (c * (-d))"),
        ("a || b LIKE c || d", "(a || b) LIKE (c || d)"),
        ("a BETWEEN b AND c AND d", "(a BETWEEN b AND c) AND d"),
        ("a NOT IN b OR a + 1 IS NOT NULL", "(NOT (a IN b)) OR (NOT ((a + 1) IS NULL))"),
        ("a >= b", "b <= a"),
        ("a IN (1, 2)", "a IN [1, 2]"),
        ("{a.b, 'c': d, e AS f}", '{"b": a.b, "c": d, "f": e}'),
        ("a /* one */ + -- two\n b", "a + b"),
        (r"""['it''s', "\u00e9\n", "a""b"]""", r"""["it's", "é\n", "a\"b"]"""),
    ],
)
def test_spellings_of_one_expression(text, bracketed):
    assert parse_expression(text) == parse_expression(bracketed)


@pytest.mark.parametrize(
    ("text", "line", "column", "words"),
    [
        ("SELECT a\nFROM b WHERE", 2, 13, "expected an expression, found the end"),
        ("SELECT a FROM order", 1, 15, "reserved word"),
        ("SELECT [1, 2 FROM b", 1, 14, "',' or ']'"),
        ("SELECT 'abc", 1, 8, "string is never closed"),
        ("SELECT 1 /* note", 1, 10, "comment is never closed"),
        ("SELECT 1; SELECT 2", 1, 11, "end of the statement"),
        ("SELEC 1", 1, 1, "expected a statement"),
        ("UPDATE b WHERE c", 1, 10, "SET or UNSET"),
        ("SELECT * FROM (SELECT 1)", 1, 25, "an alias"),
    ],
)
def test_an_error_says_where_and_what(text, line, column, words):
    with pytest.raises(ParseError, match=words) as raised:
        parse(text)
    assert (raised.value.line, raised.value.column) == (line, column)


@pytest.mark.parametrize("unit", ["(", "[", "{'a':", "NOT ", "- ", "ABS(", "(SELECT ", "a + ", "a.", "CASE "])
def test_deep_nesting_is_refused(unit):
    with pytest.raises(ParseError, match="nested more than"):
        parse("SELECT " + unit * 5000)


@pytest.mark.parametrize(
    "key",
    [
        "LOWER(a.`b c`i[0][1:][*]) INCLUDE MISSING DESC",
        "DISTINCT ARRAY (ALL ARRAY FLATTEN_KEYS(w.a DESC, v) FOR w IN v.ws WHEN w > -1 END) FOR v IN vs END",
        "CASE a WHEN 1 THEN {'x': b} ELSE FIRST i FOR i:v WITHIN SELF END END",
        "a NOT BETWEEN 1 AND 2.5 OR b LIKE 'x!%' ESCAPE '!' OR c.[d] IS NOT DISTINCT FROM MISSING",
    ],
)
def test_index_keys_are_stored_as_text_that_means_the_same(key):
    assert parse_index_key(show(parse_index_key(key))) == parse_index_key(key)


@given(st.text())
def test_any_text_survives_as_a_name_and_as_a_string(text):
    assert parse_expression(quote(text)) == Identifier(text)
    assert parse_expression(show(Literal(text))) == Literal(text)


WORDS = """SELECT FROM WHERE JOIN ON KEYS USE AS ( ) [ ] { } , . : * = - a `b` 'c' 1 $x ? ANY IN SATISFIES END
    FOR ARRAY CASE WHEN OVER ORDER BY UNION WITH INSERT INTO VALUES UPDATE SET CREATE INDEX DROP default"""


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WORDS.split()), max_size=12), st.sampled_from(["", "SELECT ", "SELECT a FROM "])
)
def test_any_words_give_a_statement_or_a_query_error(words, start):
    try:
        assert parse(start + " ".join(words))
    except QueryError as error:
        assert error.code in (3000, 3100)


def test_summary_of_a_statement():
    summary = summarize("DELETE FROM c WHERE a = $id AND b IN (SELECT RAW $meta.id) AND d = $id", ("b", "s"))
    assert summary.parameters == ["id", "meta"]
    assert summary.fields_of_parameters == [("meta", "id")]
    assert summary.written == Keyspace("b", "s", "c")
    assert summarize("SELECT '$not' FROM b").written is None

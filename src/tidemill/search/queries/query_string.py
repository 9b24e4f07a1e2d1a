"""Lucene's query syntax, as in `status:[400 TO 499] AND (timeout OR "connection reset"~2) -host:test*`.

As in Lucene, AND and OR have no precedence: each only makes its neighbours required or optional.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from tidemill.search.queries.clauses import MAX_CLAUSES, Clauses, too_many_clauses
from tidemill.search.queries.matching import MAX_SLOP, Manner, Matcher, fuzziness_in, with_minimum
from tidemill.search.refusals import flag
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_NESTING = 30

OPTIONS = (
    *("query", "default_field", "fields", "default_operator", "analyzer", "quote_analyzer", "phrase_slop"),
    *("type", "tie_breaker", "minimum_should_match", "lenient", "time_zone", "fuzziness"),
    *("fuzzy_prefix_length", "fuzzy_max_expansions", "fuzzy_transpositions", "allow_leading_wildcard"),
    *("analyze_wildcard", "auto_generate_synonyms_phrase_query", "max_determinized_states"),
)

_WORD_START = r"""(?:\\.|[^\s+\-!():^\[\]"{}~\\/])"""
_QUOTED = r'"(?:\\.|[^"\\])*+"'
_TOKEN = re.compile(
    rf"""\s*+(?:(?P<phrase>{_QUOTED})|/(?P<regex>(?:\\.|[^/\\])*+)/"""
    rf"""|(?P<range>[\[{{](?:{_QUOTED}|[^\]}}])*+[\]}}])|(?P<bare>[+\-!])(?=\s)|(?P<sign>[+\-!():])"""
    rf"""|\^(?P<boost>[0-9]+(?:\.[0-9]+)?)|~(?P<fuzzy>(?:{_WORD_START}|[+\-])*+)"""
    rf"""|(?P<word>{_WORD_START}(?:{_WORD_START}|[+\-])*+)|(?P<end>\Z))""",
    re.DOTALL,
)
_RANGE = re.compile(rf"[\[{{]\s*({_QUOTED}|\S+)\s+TO\s+({_QUOTED}|\S+)\s*[\]}}]", re.DOTALL)
_COMPARISON = re.compile(r"([<>]=?)(.+)", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_OPERATORS = {"AND": "and", "&&": "and", "OR": "or", "||": "or", "NOT": "-", "!": "-"}
_BOUNDS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}


class _Token(NamedTuple):
    kind: str
    text: str


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    position = 0
    while not tokens or tokens[-1].kind != "end":
        if len(tokens) > 8 * MAX_CLAUSES:
            raise too_many_clauses(MAX_CLAUSES)
        if (match := _TOKEN.match(text, position)) is None:
            raise ValueError(f"Failed to parse query [{text[:200]}] at [{text[position:][:20].strip()}]")
        kind, position = match.lastgroup or "", match.end()
        written = match[kind]
        if kind == "sign" or (kind == "word" and written in _OPERATORS):
            kind = _OPERATORS.get(written, written)
        elif kind == "word" and set(_ESCAPE.sub("", written)) & {"*", "?"}:
            kind = "wildcard"
        tokens.append(_Token(kind, written))
    return tokens


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)), text)


def parse_query_string(clauses: Clauses, text: str, options: dict[str, Json]) -> t.Query:
    """Raises ValueError."""
    if not text.strip():
        return t.NOTHING
    query = _Parser(clauses, text, options).whole()
    return t.NOTHING if query is None else with_minimum(query, options.get("minimum_should_match"))


class _Parser:
    def __init__(self, clauses: Clauses, text: str, options: dict[str, Json]) -> None:
        self._clauses, self._text, self._options = clauses, text, options
        self._manner = replace(Manner.parse(options), minimum=None, fuzziness=None)
        self._tokens, self._position = _tokens(text), 0
        self._matchers: dict[str | None, Matcher] = {}
        self._default = options.get("fields") or options.get("default_field")
        settings = clauses.schema.shape.settings
        if self._manner.lenient is None and (
            self._default or settings.get("index.query.default_field", "*")
        ) in ("*", ["*"]):
            self._manner = replace(self._manner, lenient=True)

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)].kind

    def _take(self) -> _Token:
        if self._peek() == "end":
            raise self._unexpected()
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept(self, *kinds: str) -> _Token | None:
        return self._take() if self._peek() in kinds else None

    def _unexpected(self) -> ValueError:
        token = self._tokens[self._position]
        place = "it ends too soon" if token.kind == "end" else f"[{token.text}] is out of place"
        return ValueError(f"Failed to parse query [{self._text[:200]}]: {place}")

    def _matcher(self, field: str | None) -> Matcher:
        if field not in self._matchers:
            self._matchers[field] = Matcher(self._clauses, field or self._default, self._manner)
        return self._matchers[field]

    def whole(self) -> t.Query | None:
        query = self._query(None, 0)
        if self._peek() != "end":
            raise self._unexpected()
        return query

    def _query(self, field: str | None, depth: int) -> t.Query | None:
        if depth > MAX_NESTING:
            raise ValueError(f"its parentheses nest more than {MAX_NESTING} deep")
        usual = "must" if self._manner.needs_all else "should"
        found: list[tuple[str, t.Query]] = []
        start = self._position
        while self._position == start or self._peek() not in ("end", ")"):
            if words := self._run_of_words():
                query = self._words(field, " ".join(words))
                parts = query.must + query.should if isinstance(query, t.Bool) else [query] if query else []
                found += [(usual, part) for part in parts]
                continue
            joiner = self._accept("and", "or") if self._position > start else None
            sign = self._accept("+", "-")
            query = self._clause(field, depth)
            occur = "must" if joiner and joiner.kind == "and" else "should" if joiner else usual
            if joiner and found and found[-1][0] != "must_not" and "must" in (occur, usual):
                found[-1] = (occur, found[-1][1])
            if sign and (sign.kind == "-" or usual == "should"):
                occur = "must_not" if sign.kind == "-" else "must"
            if query is not None:
                found.append((occur, query))
        return _combined(found)

    def _run_of_words(self) -> list[str]:
        """Plain words in a row go to the analyzer together, so that a keyword may have spaces."""
        count = 0
        while self._peek(count) == "word" and self._peek(count + 1) not in (
            ":",
            "fuzzy",
            "boost",
            "and",
            "or",
        ):
            count += 1
        return [unescaped(self._take().text) for _ in range(count)] if count > 1 else []

    def _clause(self, field: str | None, depth: int) -> t.Query | None:
        if self._peek() in ("word", "wildcard") and self._peek(1) == ":":
            field = unescaped(self._take().text)
            self._take()
        if self._accept("("):
            query = self._query(field, depth + 1)
            self._take()
        elif self._peek() in ("word", "bare", "wildcard", "phrase", "regex", "range"):
            query = self._term(field, self._take(), self._accept("fuzzy"))
        else:
            raise self._unexpected()
        boost = self._accept("boost")
        return t.boosted(query, min(float(boost.text), 1e30)) if boost and query is not None else query

    def _term(self, field: str | None, token: _Token, fuzzy: _Token | None) -> t.Query | None:
        clauses, text = self._clauses, token.text
        if field == "_exists_":
            return clauses.exists(unescaped(text.strip('"')))
        if text == "*" and token.kind == "wildcard":
            if (field or self._default or "*") in ("*", ["*"]):
                return t.EVERYTHING
            return self._matcher(field).each(clauses.exists) if field is None else clauses.exists(field)
        matcher = self._matcher(field)
        match token.kind:
            case "phrase":
                slop = (
                    min(int(fuzzy.text), MAX_SLOP) if fuzzy and fuzzy.text.isdecimal() else self._manner.slop
                )
                analyzer = self._options.get("quote_analyzer", self._manner.analyzer)
                manner = replace(matcher.manner, type="phrase", slop=slop, analyzer=analyzer)
                return matcher.match(unescaped(text[1:-1]), manner)
            case "regex":
                return matcher.each(lambda name: self._regex(name, text))
            case "range":
                return self._range(matcher, self._bounds(text))
            case "wildcard":
                if text[0] in "*?" and not flag(
                    self._options.get("allow_leading_wildcard", True), "allow_leading_wildcard"
                ):
                    raise ValueError(
                        f"[{text}] starts with a wildcard, which [allow_leading_wildcard] forbids"
                    )
                return matcher.each(lambda name: clauses.wildcard(name, text, analysed=True))
        if fuzzy:
            fuzziness = fuzziness_in(
                self._options | ({"fuzziness": fuzzy.text} if fuzzy.text else {}), "fuzzy_"
            )
            return matcher.each(lambda name: clauses.fuzzy(name, unescaped(text), fuzziness, analysed=True))
        return self._words(field, unescaped(text))

    def _regex(self, name: str, text: str) -> t.Query:
        field = self._clauses.textual(name, "regular expressions")
        return self._clauses.pattern(
            field, patterns.lucene(text, normalize=self._clauses.folding(field, True))
        )

    def _words(self, field: str | None, text: str) -> t.Query | None:
        if field == "_exists_":
            return self._clauses.exists(text)
        matcher = self._matcher(field)
        if field and (comparison := _COMPARISON.fullmatch(text)):
            return self._range(matcher, {_BOUNDS[comparison[1]]: comparison[2]})
        if (
            field
            and "time_zone" in self._options
            and self._clauses.schema.find(field).kind.startswith("date")
        ):
            return self._range(matcher, {"gte": text, "lte": text})
        return matcher.match(text)

    def _bounds(self, text: str) -> dict[str, Json]:
        if (match := _RANGE.fullmatch(text)) is None:
            raise ValueError(f"Failed to parse query [{self._text[:200]}]: a range is written [low TO high]")
        names = ("gte" if text[0] == "[" else "gt", "lte" if text[-1] == "]" else "lt")
        ends = zip(names, match.groups(), strict=True)
        return {name: unescaped(end[1:-1] if end[0] == '"' else end) for name, end in ends if end != "*"}

    def _range(self, matcher: Matcher, bounds: dict[str, Json]) -> t.Query | None:
        clauses = self._clauses
        zone = {"time_zone": self._options["time_zone"]} if "time_zone" in self._options else {}

        def between(name: str) -> t.Query:
            fold = clauses.folding(clauses.schema.find(name), True)
            return clauses.range(name, {bound: fold(end) for bound, end in bounds.items()} | zone)

        return matcher.each(between)


def _combined(found: list[tuple[str, t.Query]]) -> t.Query | None:
    must, should, must_not = (
        tuple(query for occur, query in found if occur == wanted) for wanted in ("must", "should", "must_not")
    )
    if len(found) < 2 and not must_not:
        return found[0][1] if found else None
    return t.Bool(must, (), should, must_not, int(bool(should) and not must))

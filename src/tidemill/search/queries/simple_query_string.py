"""The forgiving syntax for search boxes: `+ | - " * ( ) ~`. What makes no sense is text, or skipped."""

import re
from dataclasses import replace

from tidemill.search.queries.clauses import MAX_CLAUSES, Clauses, bad_query, too_many_clauses
from tidemill.search.queries.matching import MAX_SLOP, Manner, Matcher, fuzziness_in, with_minimum
from tidemill.search.queries.query_string import MAX_NESTING
from tidemill.text import tree as t
from tidemill.values.json import Json

OPTIONS = (
    *("query", "fields", "default_operator", "analyzer", "flags", "minimum_should_match", "lenient"),
    *("fuzzy_prefix_length", "fuzzy_max_expansions", "fuzzy_transpositions", "analyze_wildcard"),
    "auto_generate_synonyms_phrase_query",
)
MAX_CHARACTERS = 64 * MAX_CLAUSES

_SIGNS = {
    "AND": "+",
    "OR": "|",
    "NOT": "-",
    "PREFIX": "*",
    "PHRASE": '"',
    "PRECEDENCE": "()",
    "ESCAPE": "\\",
    "WHITESPACE": " \t\n\r",
    "FUZZY": "~",
    "NEAR": "~",
    "SLOP": "~",
    "NONE": "",
}
_SIGNS["ALL"] = "".join(_SIGNS.values())
_WORD_ENDS = '"|+() \t\n\r'


def parse_simple_query_string(clauses: Clauses, text: str, options: dict[str, Json]) -> t.Query:
    if len(text) > MAX_CHARACTERS:
        raise too_many_clauses(MAX_CLAUSES)
    if text.strip() == "*":
        return t.EVERYTHING
    query = _Parser(clauses, text, options).between(0, len(text), 0)
    return t.NOTHING if query is None else with_minimum(query, options.get("minimum_should_match"))


class _Parser:
    def __init__(self, clauses: Clauses, text: str, options: dict[str, Json]) -> None:
        flags = str(options.get("flags", "ALL")).upper().replace("-1", "ALL").split("|")
        if unknown := set(flags) - _SIGNS.keys():
            raise bad_query(f"[simple_query_string] has no flag [{min(unknown)}]")
        signs = "".join(_SIGNS[name] for name in flags)
        self._clauses, self._text, self._options = clauses, text, options
        manner = replace(Manner.parse(options, "most_fields"), minimum=None)
        self._matcher = Matcher(clauses, options.get("fields"), manner)
        # Beside the text: each character that acts as a sign, and a dot for the others.
        escape = r"(\\.)|" if "\\" in signs else "((?!))|"
        self._signs = re.sub(
            f"{escape}.", lambda m: "\\." if m[1] else m[0] if m[0] in signs else ".", text, flags=re.DOTALL
        )

    def between(self, position: int, end: int, depth: int) -> t.Query | None:
        """Clauses join from left to right, each with all that came before it."""
        if depth > MAX_NESTING:
            raise ValueError(f"its parentheses nest more than {MAX_NESTING} deep")
        found: list[t.Query] = []
        usual = "+" if self._matcher.manner.needs_all else "|"
        last_operator = operator = ""
        is_negated, changes = False, 0
        while position < end:
            sign = self._signs[position]
            if sign == "-":
                is_negated, position = not is_negated, position + 1
                continue
            if sign in "+|" and found:
                operator = operator or sign
            query, position = self._clause(position, end, depth)
            if query is not None:
                if len(found) > 1 and (operator or usual) != last_operator:
                    found, changes = [_joined(found, last_operator)], changes + 1
                if changes > MAX_NESTING:
                    raise ValueError(f"it changes between AND and OR more than {MAX_NESTING} times")
                found.append(
                    t.Bool(should=(t.EVERYTHING,), must_not=(query,), least=1) if is_negated else query
                )
                last_operator, operator = operator or usual, ""
            is_negated = False
        return _joined(found, last_operator) if found else None

    def _clause(self, start: int, end: int, depth: int) -> tuple[t.Query | None, int]:
        """The clause that starts here, if one does, and where to go on."""
        sign = self._signs[start]
        if sign == "(" and (last := self._closing(start, end)):
            return self.between(start + 1, last, depth + 1), last + 1
        if sign == '"' and (close := self._signs.find('"', start + 1, end)) > 0:
            stop = self._word_end(close + 1, end) if self._signs[close + 1 : end][:1] == "~" else close + 1
            slop = min(_number(self._text[close + 2 : stop]), MAX_SLOP)
            manner = replace(self._matcher.manner, type="phrase", slop=slop)
            phrase = self._plain(start + 1, close)
            return self._matcher.match(phrase, manner) if phrase else None, stop
        if sign in _WORD_ENDS:
            return None, start + 1
        stop = self._word_end(start, end)
        return self._word(start, stop), stop

    def _word(self, start: int, stop: int) -> t.Query | None:
        clauses, matcher = self._clauses, self._matcher
        tilde = self._signs.find("~", start + 1, stop)
        if tilde > 0:
            word, written = self._plain(start, tilde), self._text[tilde + 1 : stop]
            if not (edits := _number(written) if written else 2):
                return matcher.match(word)
            fuzziness = fuzziness_in(self._options | {"fuzziness": min(edits, 2)}, "fuzzy_")
            return matcher.each(lambda name: clauses.fuzzy(name, word, fuzziness, analysed=True))
        if stop - start > 1 and self._signs[stop - 1] == "*":
            return matcher.each(
                lambda name: clauses.prefix(name, self._plain(start, stop - 1), analysed=True)
            )
        return matcher.match(self._plain(start, stop))

    def _plain(self, start: int, stop: int) -> str:
        return "".join(self._text[n] for n in range(start, stop) if self._signs[n] != "\\")

    def _word_end(self, start: int, end: int) -> int:
        return next((n for n in range(start, end) if self._signs[n] in _WORD_ENDS), end)

    def _closing(self, start: int, end: int) -> int | None:
        depth = 0
        for position in range(start, end):
            depth += {"(": 1, ")": -1}.get(self._signs[position], 0)
            if not depth:
                return position
            if depth > MAX_NESTING:
                raise ValueError(f"its parentheses nest more than {MAX_NESTING} deep")
        return None


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0


def _joined(queries: list[t.Query], operator: str) -> t.Query:
    if len(queries) == 1:
        return queries[0]
    return t.Bool(must=tuple(queries)) if operator == "+" else t.Bool(should=tuple(queries), least=1)

"""Patterns mean the same to the index and to the highlighter as they do in plain Python."""

import fnmatch
import random

from tidemill.search.indices.templates import Shape
from tidemill.search.queries.schema import Schema
from tidemill.store import JSON, Document
from tidemill.text import patterns, tree
from tidemill.text.index import in_memory
from tidemill.values.json import dumps

CHANCE = random.Random(6)
LETTERS = ["a", "b", ".", "\n", "\0", "é", "\ud7ff", "\ue000", "\U0010ffff"]
WORDS = sorted({"".join(CHANCE.choices(LETTERS, k=CHANCE.randrange(4))) for _ in range(400)})
SCHEMA = Schema("words", Shape(mapping={"properties": {"k": {"type": "keyword"}}}))


def test_ranges_and_wildcards():
    documents = [
        Document(str(n), n, 0, 1, 0, 0, JSON, 0, b"", dumps({"k": word})) for n, word in enumerate(WORDS)
    ]
    index, column = in_memory(documents, SCHEMA), SCHEMA.find("k")

    def found(query):
        windows = index.search(query, 0, lambda: None).windows(scored=False)
        return [WORDS[number] for window in windows for number, _ in window]

    for _ in range(200):
        low, high = (CHANCE.choice([None, *WORDS[::9], *WORDS[:5]]) for _ in range(2))
        query = tree.Range(column, low, high, CHANCE.random() < 0.5, CHANCE.random() < 0.5)
        assert found(query) == list(filter(tree.term_test(query), WORDS)), query
        wildcard = "".join(CHANCE.choices([*LETTERS, "*", "*", "?"], k=CHANCE.randint(1, 3)))
        query = tree.Pattern(column, patterns.wildcard(wildcard))
        expected = [word for word in WORDS if fnmatch.fnmatchcase(word, wildcard)]
        assert found(query) == list(filter(tree.term_test(query), WORDS)) == expected, query

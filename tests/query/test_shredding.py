"""Batches that are parsed in their collection's shape give the same columns as those that are not."""

import random

import pytest

from tidemill.columns import shredding
from tidemill.columns.schema import Summary
from tidemill.store import JSON, Document, Page
from tidemill.values.json import dumps, loads

ODD = [None, True, 0, 1.0, 2**63, -(2**63), "", "é", [], [None], [[1]], {}, {"new": 1}, {'"': 1}, {"": 1}]


def usual(chance):
    members = {
        "n": chance.randrange(-5, 5),
        "price": chance.random(),
        "paid": chance.random() < 0.5,
        "ship": {"city": "a", "at": {"floor": 0}} if chance.random() < 0.5 else {},
        "tags": ["x"] * chance.randrange(3),
        "items": [{"sku": "s", "sizes": [1]}, {}][: chance.randrange(3)],
    }
    return {name: value for name, value in members.items() if chance.random() < 0.8}


def spoil(value, chance):
    """Replace the value, or some part of it."""
    if value and type(value) in (list, dict) and chance.random() < 0.8:
        step = chance.choice(list(value) if type(value) is dict else range(len(value)))
        value[step] = spoil(value[step], chance)
        return value
    return loads(dumps(chance.choice(ODD)))


def columns_of(values, summary):
    documents = shredding.Documents()
    stored = [Document(f"k{n}", n, 0, 0, 0, 0, JSON, 0, b"", dumps(each)) for n, each in enumerate(values)]
    documents.add(0, Page.of(stored))
    return documents.columns(summary)


@pytest.mark.parametrize("seed", range(12))
def test_the_shape_changes_no_column(seed, monkeypatch):
    chance, with_shape, without, fitted = random.Random(seed), Summary(), Summary(), []
    parse = shredding.parse_in_shape

    def noting(*arguments):
        fitted.append(parse(*arguments))
        return fitted[-1]

    for number in range(20):
        values = [usual(chance) for _ in range(chance.choice([1, 5, 100]) if number else 100)]
        if number > 2 and chance.random() < 0.4:
            values[0] = spoil(values[0], chance)
        monkeypatch.setattr(shredding, "parse_in_shape", noting)
        ours = columns_of(values, with_shape)
        monkeypatch.setattr(shredding, "parse_in_shape", lambda *_: None)
        assert ours == columns_of(values, without)
        assert with_shape == without
    assert any(fitted)

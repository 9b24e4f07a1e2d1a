"""The reference lists exactly the functions that exist, and its examples are true."""

import json
import re
from pathlib import Path

import pytest

from tidemill.query.functions import functions
from tidemill.query.functions.aggregates import AGGREGATES

PAGE = (Path(__file__).parents[2] / "docs" / "sqlpp-functions.md").read_text()
ROWS = re.findall(r"^\| `(\w+)\((.*?)\)`(.*?) \|.*\| `+ ?(.+?) ?`+ \| `(.+)` \|$", PAGE, re.MULTILINE)
TABLE = {**functions(), **AGGREGATES}


def test_every_name_is_listed_once_beside_its_aliases():
    listed = [sorted([name, *re.findall(r"\w+", aliases)]) for name, _, aliases, _, _ in ROWS]
    groups = {}
    for name, function in TABLE.items():
        groups.setdefault(function.name, []).append(name.upper())
    assert sorted(listed) == sorted(map(sorted, groups.values()))


def test_signatures_show_the_number_of_arguments():
    for name, signature, *_ in ROWS:
        if function := functions().get(name.lower()):
            parameters = re.findall(r"\w+\??", signature)
            least = sum(not parameter.endswith("?") for parameter in parameters)
            most = None if "..." in signature else len(parameters)
            assert (least, most) == (function.min_args, function.max_args), name


@pytest.mark.parametrize(
    ("name", "example", "result"), [(r[0], *r[3:]) for r in ROWS], ids=[r[0] for r in ROWS]
)
def test_example(client, name, example, result):
    source = ' FROM [1, 3, 3, 9, "a", null] AS x' if name.lower() in AGGREGATES else ""
    reply = client.call(
        "POST", "/_p/query/query/service", json={"statement": f"SELECT RAW {example}{source}"}
    )
    assert json.dumps(reply["results"], sort_keys=True) == json.dumps([json.loads(result)], sort_keys=True)

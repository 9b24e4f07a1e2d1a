"""The collections that a function's SQL++ writes to, as far as its code names them."""

import re
from contextlib import suppress
from functools import lru_cache

from tidemill.documents.catalog import Keyspace
from tidemill.functions.script import Script
from tidemill.query.embedding import summarize
from tidemill.query.errors import QueryError

# The start of a statement that is passed as a string, whose rest may be put together at run time.
_WRITING_CALL = re.compile(
    r"""(?: N1QL | n1qlQuery ) \s* \( \s* ["'`] \s*
        (?: (?: INSERT | UPSERT | MERGE ) \s+ INTO | UPDATE | DELETE \s+ FROM ) \s+ ([\w`\\.:%-]{1,800})""",
    re.IGNORECASE | re.VERBOSE,
)


def query_targets(script: Script) -> list[Keyspace]:
    return sorted({*script.query_targets, *_targets_of_calls(script.source)})


@lru_cache
def _targets_of_calls(source: str) -> frozenset[Keyspace]:
    targets = set()
    for path in set(_WRITING_CALL.findall(source)):
        with suppress(QueryError):
            targets.add(summarize("DELETE FROM " + path.replace("\\", "")).written)
    return frozenset(filter(None, targets))

"""Shares one long search between two threads, which Tantivy's binding cannot do by itself.

Rows are marked for one half or the other in long stretches, so a search of one half skips those of the other.
"""

from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

from tantivy import Query

from tidemill.text.layout import HALVES
from tidemill.text.part import Found, Part, Sorting

_helpers = ThreadPoolExecutor(thread_name_prefix="tidemill-half")


def search_in_halves(part: Part, query: Query, limit: int, sorting: Sorting | None = None) -> Found:
    """Gives just what `Part.search` does."""

    def search(half: str) -> Found:
        return part.search(part.with_keyword(query, half), limit, sorting)

    helped = _helpers.submit(search, HALVES[1])
    first = search(HALVES[0])
    second = search(HALVES[1]) if helped.cancel() else helped.result()
    # As in Tantivy, ties go by address, and rows without a value come last.
    matches = sorted(first.matches + second.matches, key=itemgetter(1))
    valued = [match for match in matches if match[0] is not None]
    valued.sort(key=itemgetter(0), reverse=sorting is None or sorting.descending)
    valueless = [match for match in matches if match[0] is None]
    return Found((valued + valueless)[:limit], first.total + second.total)

"""A batch of rows for the index, held by field."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, compress, repeat
from operator import ior, itemgetter
from typing import Any, TypeAlias

from tidemill.text import layout as names
from tidemill.values.json import Json

Row: TypeAlias = dict[str, Any]


class Values:
    """Each with the number of its row. A row may have several."""

    __slots__ = ("rows", "values")

    def __init__(self, rows: Sequence[int], values: list[Json]) -> None:
        """Neither is changed afterwards, so both may be shared. A range of rows is quickest."""
        self.rows, self.values = rows, values

    @staticmethod
    def joined(parts: list["Values"]) -> "Values":
        if len(parts) == 1:
            return parts[0]
        rows = [row for part in parts for row in part.rows]
        return Values(rows, [value for part in parts for value in part.values])

    def where(self, kept: list[bool]) -> "Values":
        return Values(list(compress(self.rows, kept)), list(compress(self.values, kept)))

    def by_type(self) -> list[tuple[type, "Values"]]:
        if len(only := set(map(type, self.values))) == 1:
            return [(only.pop(), self)]
        kinds = dict.fromkeys(map(type, self.values))
        return [(kind, self.where([type(value) is kind for value in self.values])) for kind in kinds]

    def by_member(self) -> dict[str, "Values"]:
        """Of objects."""
        every = dict.fromkeys(chain.from_iterable(self.values))
        if sum(map(len, self.values)) == len(every) * len(self.values):  # all have the same members
            return {name: Values(self.rows, list(map(itemgetter(name), self.values))) for name in every}
        members = {name: (list[int](), list[Json]()) for name in every}
        for row, source in zip(self.rows, self.values, strict=True):
            for name, value in source.items():
                rows, values = members[name]
                rows.append(row)
                values.append(value)
        return {
            name: Values(self.rows if len(rows) == len(self.rows) else rows, values)
            for name, (rows, values) in members.items()
        }

    def elements(self) -> "Values":
        """Of arrays."""
        rows = [row for row, array in zip(self.rows, self.values, strict=True) for _ in array]
        return Values(rows, [element for array in self.values for element in array])

    def by_row(self) -> dict[int, list[Json]]:
        grouped = defaultdict[int, list[Json]](list)
        for row, value in zip(self.rows, self.values, strict=True):
            grouped[row].append(value)
        return grouped


class Table:
    """Rows by field. Each becomes a dict only as it is taken, which is quicker than filling many in turn."""

    def __init__(self, keys: list[str], stored: list[bytes], positions: list[int]) -> None:
        self.keys, self.stored, self.positions = keys, stored, positions
        self._in_all: dict[str, list[Any]] = {
            names.KEY: keys,
            names.STORED: stored,
            names.POSITION: positions,
        }
        self._in_some = defaultdict[int, Row](dict)
        self._keywords: list[Values] = []

    def __len__(self) -> int:
        return len(self.keys)

    def put(self, field: str, found: Values) -> None:
        """Once all rows are there, with at most one value for each."""
        if self._is_in_all(found):
            self._in_all[field] = found.values
        else:
            for number, value in zip(found.rows, found.values, strict=True):
                self._in_some[number][field] = value

    def add_keywords(self, found: Values) -> None:
        self._keywords.append(found)

    def _is_in_all(self, found: Values) -> bool:
        return found.rows == range(len(self))

    def rows(self) -> Iterator[Row]:
        common = [each for each in self._keywords if self._is_in_all(each)]
        terms = zip(*(each.values for each in common), strict=True)
        keywords = self._in_all[names.KEYWORDS] = list(map(list, terms))
        for found in (each for each in self._keywords if each not in common):
            for number, term in zip(found.rows, found.values, strict=True):
                keywords[number].append(term)
        rows = map(dict, map(zip, repeat(list(self._in_all)), zip(*self._in_all.values(), strict=True)))
        if not self._in_some:
            return rows
        return map(ior, rows, map(self._in_some.get, range(len(self)), repeat({})))

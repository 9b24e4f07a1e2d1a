"""SQL++ statements over the documents of one index that match a search."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, starmap
from operator import itemgetter
from typing import TYPE_CHECKING

from tidemill.columns.lens import documents_of
from tidemill.feed.local import pages_between
from tidemill.painless.errors import ElasticError
from tidemill.query.errors import Code, QueryError
from tidemill.query.request import Request
from tidemill.query.syntax import tree as s
from tidemill.query.syntax.tree import Expr, Literal, operation
from tidemill.search.queries import lens
from tidemill.search.queries.conditions import FALSE, TRUE, all_of, condition, is_plain
from tidemill.search.queries.fields import Field
from tidemill.search.queries.sorting import DOC, ID, SCORE, BoundKey
from tidemill.search.queries.target import Candidate, Order, Target, unfit
from tidemill.search.refusals import no_index
from tidemill.store import JSON, WHOLE, Document, Reader, StoreUnavailable
from tidemill.text import tree as t
from tidemill.text.layout import SHORT_KEYWORD_CHARACTERS, position_of
from tidemill.values.json import Json, loads
from tidemill.values.missing import MISSING

if TYPE_CHECKING:
    from tidemill.text.snapshot import Matches

# So few matches of a text query are quicker to read from the text index than to pick out of the columns.
FEW_MATCHES = 1000
DOCUMENTS_TOGETHER = 50_000
POSITIONS_TOGETHER = 500_000  # each takes the engine about 170 bytes
FLATTENED_TOGETHER = 25  # few, as their sources may be large
FETCHED_BYTES = 4 << 20
MOST_FETCHED = 500
SAMPLED_DOCUMENTS = 20

_PART = "part"  # the parameter that has some of the matching documents, or their positions


class Statements:
    """A statement may be run over several parts of the documents, and then gives the rows of each part."""

    def __init__(self, target: Target, query: t.Query) -> None:
        self.target, self._query, self._reading = target, query, target.reading
        self._fields: set[Field] = set()
        self._parameters: dict[str, Json] = {}
        self._conditions: dict[t.Query, Expr] = {}

    def declare(self, columns: Iterable[t.Column]) -> None:
        """The fields that statements will use. Naming all of them early saves passes over the documents."""
        self._fields.update(column for column in columns if isinstance(column, Field))

    def prepare(self, queries: Iterable[t.Query]) -> None:
        """Before the store's snapshot is taken, which must not be older than the text index."""
        for query in (self._query, *queries):
            if is_plain(query):
                self.declare(t.columns_of(query))
            else:
                self.target.matches(query)

    @cached_property
    def _reads_text_index(self) -> bool:
        """Whether the documents come from there, and not from the store."""
        target = self.target
        if target.is_frozen and not self._is_text_index_level():
            return True
        return not is_plain(self._query) and target.matches(self._query).count() <= FEW_MATCHES

    def _is_text_index_level(self) -> bool:
        """Whether it has the very documents of the store's snapshot."""
        return self.target.followed() == self._reading.reader.heads(self.target.collection)

    @property
    def is_in_one_part(self) -> bool:
        if self._reads_text_index:
            return self.target.matches(self._query).count() <= DOCUMENTS_TOGETHER
        return is_plain(self._query) or len(self._matching) <= POSITIONS_TOGETHER

    @cached_property
    def _matching(self) -> "array[int]":
        return self._positions(self._query)

    def condition(self, query: t.Query) -> Expr:
        if query not in self._conditions:
            needs_keys = self._reads_text_index and any(type(node) is t.Keys for node in t.walk(query))
            if is_plain(query) and not needs_keys:
                self.declare(t.columns_of(query))
                self._conditions[query] = condition(query, self._bound)
            else:
                self._conditions[query] = operation(
                    "IN", lens.POSITION, self._bound(list(self._positions(query)))
                )
        return self._conditions[query]

    def _bound(self, value: Json) -> Expr:
        """As a parameter, so that searches which differ only in their values share a plan."""
        self._parameters[name := f"value{len(self._parameters)}"] = value
        return s.Parameter(name)

    def _positions(self, query: t.Query) -> "array[int]":
        """Of the matching versions in the text index, and of those that were written since."""
        from tidemill.text.index import in_memory

        target, reading, store = self.target, self._reading, self._reading.sources.store
        windows = target.matches(query).windows(scored=False)
        found = array("q", map(itemgetter(0), chain.from_iterable(windows)))
        if self._reads_text_index:
            return found
        heads = reading.reader.heads(target.collection)
        pages = pages_between(reading.reader, target.collection, target.followed(), heads, WHOLE)
        later = [
            document for _, page in pages for document in page.documents if document.is_live(reading.now)
        ]
        if later:
            try:
                matches = in_memory(later, target.schema).search(query, 0, reading.check, [target.snapshot()])
            except ValueError as error:
                raise unfit(error) from None
            for document in (
                later[number] for window in matches.windows(scored=False) for number, _ in window
            ):
                found.append(position_of(document.seq, store.partition_of(document.key), store.partitions))
        return found

    def indexed(self, fields: Sequence[Field], *, is_alone: bool) -> "Matches | None":
        """The matches, if the text index has these fields and may count by them in place of a statement.

        Unless its counts are alone in the reply, they must be of the same documents that statements see.
        """
        target = self.target
        if is_plain(self._query) and not target.has_text_index:
            return None
        matches = target.matches(self._query)
        layout = target.snapshot().layout
        if not all(layout.has_all_of(field) and not layout.has_skipped(field) for field in fields):
            return None
        return matches if is_alone or self._reads_text_index or self._is_text_index_level() else None

    def rows(
        self,
        results: Sequence[Expr],
        *,
        where: Sequence[Expr] = (),
        grouping: Sequence[Expr] = (),
        order: Sequence[s.SortTerm] = (),
        limit: int | None = None,
    ) -> Iterator[list[Json]]:
        """What is missing in a row comes as None."""
        conditions = all_of([self._matched(), *where])
        if conditions == FALSE:
            return
        # Each key is spelled once, as the time to plan and translate a statement grows with its size.
        keys = {key: f"k{number}" for number, key in enumerate(dict.fromkeys(grouping))}

        def named(expression: Expr) -> Expr:
            return s.Identifier(keys[expression]) if expression in keys else expression

        block = s.Block(
            s.Projection((s.ResultTerm(s.ArrayOf(tuple(map(named, results))), None),), raw=True),
            s.Source(self._source(), s.Var(lens.DOCUMENT.name)),
            where=None if conditions == TRUE else conditions,
            grouping=s.Grouping(tuple(starmap(s.ResultTerm, keys.items()))) if keys else None,
        )
        # Groups that tie would come in the order of their first documents, which takes longer to find.
        ordered = {term.expression for term in order}
        terms = (*order, *(s.SortTerm(named(key)) for key in keys if key not in ordered))
        select = s.Select(block, terms, None if limit is None else Literal(limit))
        for part in self._parts():
            for batch in self._batches(select, self._parameters | {_PART: part}):
                yield from [[None if value is MISSING else value for value in row] for row in batch]

    def _matched(self) -> Expr:
        if self._reads_text_index:
            return TRUE
        if is_plain(self._query):
            return self.condition(self._query)
        return operation("IN", lens.POSITION, s.Parameter(_PART))

    def _source(self) -> Expr:
        if self._reads_text_index:
            return s.Parameter(_PART)
        target, lenses = self.target, self._reading.sources.lenses
        # The snapshot is taken first, as those who hold the others may be waiting for the lenses' lock.
        likely = partial(self._likely_fields, self._reading.reader)
        shown = lenses.showing(target.collection, target.schema, self._fields, likely)
        return s.Keyspace(tuple(target.index.collection.keyspace), "default", lens=shown)

    def _likely_fields(self, reader: Reader) -> set[Field]:
        """A `message.keyword` is seldom grouped by, and would take more room than all the others."""
        target = self.target
        first = reader.key_range(target.collection, self._reading.now, "", None, SAMPLED_DOCUMENTS)
        sources = [loads(each.body) for each in first.documents if each.kind == JSON]

        def is_prose(field: Field) -> bool:
            if not field.is_multi_field or field.type != "keyword":
                return False
            values = (value for source in sources for value in field.values(source))
            return any(len(value) > SHORT_KEYWORD_CHARACTERS for value in values)

        return {field for field in target.schema.usual_fields if not is_prose(field)}

    def _parts(self) -> Iterable[list[Json]]:
        if self._reads_text_index:
            return self._documents()
        if is_plain(self._query):
            return [[]]
        starts = range(0, len(self._matching), POSITIONS_TOGETHER)
        return (self._matching[start : start + POSITIONS_TOGETHER].tolist() for start in starts)

    def _documents(self) -> Iterator[list[Json]]:
        matches = self.target.matches(self._query)
        found = (match for window in matches.windows(scored=False) for match in window)
        part: list[Json] = []
        while batch := list(islice(found, FLATTENED_TOGETHER)):
            self._reading.check()
            documents = map(matches.document, batch)
            sources = [loads(each.body) if each.kind == JSON else None for each in documents]
            part += documents_of(lens.flattened(sources, [position for position, _ in batch], self._fields))
            if len(part) >= DOCUMENTS_TOGETHER:
                yield part
                part = []
        if part:
            yield part

    def _batches(self, select: s.Select, parameters: dict[str, Json]) -> Iterator[list[Json]]:
        reading = self._reading
        try:
            # Rights were checked when the indices were chosen.
            request = Request(select, lambda *_: True, parameters)
            execution = reading.sources.engine.execution_in(reading.reader, request)
            reading.watch(execution.stop)
            batches = execution.batches()
            reading.callback(batches.close)  # before the snapshot is given back
            yield from batches
        except QueryError as error:
            reading.check()
            if error.code == Code.NO_SUCH_KEYSPACE:
                raise no_index(self.target.index.name) from None
            if isinstance(error.__context__, StoreUnavailable):  # the request is not at fault
                raise error.__context__ from None
            raise ElasticError(error.message, type="search_phase_execution_exception", status=400) from None


class Scanning:
    """Hits from the SQL++ engine, for a plain query whose matches all score the same."""

    def __init__(self, target: Target, query: t.Query, order: Order) -> None:
        self._target, self._query, self._order = target, query, order
        self._statements = Statements(target, query)
        self._statements.declare([*t.columns_of(query), *(key.field for key in order.keys if key.field)])
        self._score = t.uniform_score(query) if order.needs_scores else None

    def count(self, most: int | None) -> int:
        if most is not None and self._query == t.EVERYTHING:
            return sum(1 for _ in islice(self._keys(), most))
        if self._query == t.EVERYTHING:
            return self._target.reading.reader.count(self._target.collection, self._target.reading.now)
        return sum(count for [count] in self._statements.rows([s.Aggregate("count")]))

    def _keys(self) -> Iterator[str]:
        reading, parts = self._target.reading, WHOLE._replace(seqs=False, metadata=False, bodies=False)
        for page in reading.reader.scan(self._target.collection, reading.now, parts):
            reading.check()
            yield from page.keys

    def candidates(self, limit: int | None) -> Iterable[Candidate]:
        keys, after = self._order.keys, self._order.after
        if self._query == t.EVERYTHING and not after and all(key.name == SCORE for key in keys):
            return (
                Candidate([self._score] * len(keys), self._score, key) for key in islice(self._keys(), limit)
            )
        values = [self._value(key) for key in keys]
        order = [
            s.SortTerm(value, key.key.descending, nulls_first=key.key.missing == "_first")
            for key, value in zip(keys, values, strict=True)
            if not isinstance(value, Literal)
        ]
        where = [_later(keys, values, after)] if after else []
        # Equal ones come in the order of writing, and so in the same order on every page.
        order += [s.SortTerm(lens.POSITION)] if keys else []
        rows = self._statements.rows([lens.KEY, *values], where=where, order=order, limit=limit)
        return (Candidate(row[1:], self._score, row[0]) for row in rows)

    def _value(self, key: BoundKey) -> Expr:
        if key.field:
            value = lens.extreme(key.field, key.key.mode)
            return value if key.fallback is None else s.Call("ifmissing", (value, Literal(key.fallback)))
        if key.name in (SCORE, ID, DOC):
            return {SCORE: Literal(self._score), ID: lens.KEY, DOC: lens.POSITION}[key.name]
        spread = operation("*", lens.POSITION, Literal(len(self._target.search.indices)))
        return operation("+", spread, Literal(self._target.number))

    def documents(self, candidates: Sequence[Candidate]) -> Iterator[Document]:
        """A few at a time, as they may be large."""
        remaining, count = (candidate.handle for candidate in candidates), 10
        while keys := list(islice(remaining, count)):
            found = self._target.reading.reader.get(self._target.collection, keys)
            size = sum(len(document.body) for document in found.values())
            count = max(min(count * 4, FETCHED_BYTES * len(keys) // (size + 1), MOST_FETCHED), 1)
            yield from (found[key] for key in keys)


def _later(keys: Sequence[BoundKey], values: Sequence[Expr], after: Sequence[Json]) -> Expr:
    """Whether a document's sort values come after these."""
    alternatives, equal = [], list[Expr]()
    for key, value, last in zip(keys, values, after, strict=True):
        is_present = operation("IS VALUED", value)
        is_absent, absent_first = operation("NOT", is_present), key.key.missing == "_first"
        if last is None:
            beyond: Expr = is_present if absent_first else FALSE
        else:
            beyond = operation(
                "<", *((value, Literal(last)) if key.key.descending else (Literal(last), value))
            )
            beyond = beyond if absent_first else operation("OR", beyond, is_absent)
        alternatives.append(all_of([*equal, beyond]))
        equal.append(is_absent if last is None else operation("=", value, Literal(last)))
    return operation("OR", *alternatives) if len(alternatives) > 1 else alternatives[0]

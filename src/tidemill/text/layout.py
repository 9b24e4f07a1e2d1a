"""Where each column is kept in a Tantivy index, whose schema cannot change once it exists.

The schema has spare *slots* of each type, and a column takes one when its first value turns up. Keywords
need no lengths or positions, so they share one field, each term after the name of its slot.

A long keyword costs more to index than all the rest of a log line, and `message.keyword` is seldom asked for
more than a word. So a multi-field is *abridged*, its long values left out, until a query could match one.
"""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tidemill.text import tree as t
from tidemill.text.tree import Column

if TYPE_CHECKING:
    import tantivy

FORMAT = 8  # raise it whenever the same documents would give other files
MAX_UNMAPPED_PATHS = 1000
MAX_NESTED_DEPTH = 20
SHORT_KEYWORD_CHARACTERS = 40  # room for a UUID or a SHA-1
FEW_KEYWORDS = 16  # such as the levels of a log
SPELLED_CHARACTERS = 16_000  # Tantivy silently drops a term of 64 KiB

KEY = "key"
STORED = "stored"  # the whole `Document`, or one made of a nested object
POSITION = "position"  # in the collection's feeds; see `position_of`. Nested objects have negative ones
EXPIRY = "expiry"
KEYWORDS = "keywords"
PRESENT = "present"  # the slots that have a value, but for the layout's `usual_slots` if it has them all
UNUSUAL = "-"  # in `PRESENT`, where that names the usual slots too
SCOPE = "scope"  # only on nested objects: their path
# Each row has one of these in `KEYWORDS`. They take turns, so that two threads can share a search.
HALVES = ("0", "1")
HALF_STRETCH_ROWS = 32_768
NO_SLOT = ""
TOKENIZER = "spaced"

_PRIVATE_USE = 0xF0000
# An unused text slot costs a byte for each document, and the others nothing.
_SPARE_SLOTS = {"text": 6, "integer": 48, "float": 24, "unsigned": 4}


def owner_field(depth: int) -> str:
    """On a nested object and all that enclose it: the number of the one at this depth. Documents have 0."""
    return f"owner{depth}"


def keyword_term(start: str, value: str) -> str:
    """A very long value ends in its hash, spelled in characters that no pattern looks for."""
    if len(value) <= SPELLED_CHARACTERS:
        return start + value
    digest = blake2b(value.encode(), digest_size=16).digest()
    return start + value[:SPELLED_CHARACTERS] + "".join(chr(_PRIVATE_USE + byte) for byte in digest)


def position_of(seq: int, partition: int, partitions: int) -> int:
    """Unique in a collection, and roughly in the order of writing."""
    return seq * partitions + partition


class Needs(NamedTuple):
    """What an index must hold to answer a query."""

    columns: Collection[Column] = ()
    unabridged: Collection[Column] = ()

    @staticmethod
    def of(query: t.Query) -> "Needs":
        leaves = [node for node in t.walk(query) if isinstance(node, t.Leaf)]
        unabridged = {leaf.column for leaf in leaves if _may_match_long_keyword(leaf)}
        return Needs({leaf.column for leaf in leaves}, unabridged)


def _may_match_long_keyword(leaf: t.Leaf) -> bool:
    if leaf.column.type != "keyword" or not leaf.column.is_multi_field:
        return False
    match leaf:
        case t.Term(_, value):
            return len(value) > SHORT_KEYWORD_CHARACTERS
        case t.AnyOf(_, values):
            return any(len(value) > SHORT_KEYWORD_CHARACTERS for value in values)
        case t.Fuzzy(_, text, edits):
            return len(text) + edits > SHORT_KEYWORD_CHARACTERS
    return not isinstance(leaf, t.Exists)


class Layout(msgspec.Struct):
    format: int = FORMAT
    capacity: dict[str, int] = {}  # by type; empty until the schema is made
    used: dict[str, int] = {}  # by type; more than the capacity once a column has found no slot
    slots: dict[str, str] = {}  # by column id
    paths: dict[str, list[str]] = {}  # for each path met, the columns that have had all its values
    unmapped_paths: int = 0
    # If there were more unmapped paths than the limit: those that were mapped or met by then.
    known_when_full: list[str] | None = None
    added: int = 0  # rows, replaced ones included
    repeats: dict[str, int] = {}  # by slot: the values beyond each document's first
    owners: int = 0  # how many numbers have been given out
    depths: dict[str, int] = {}  # of the nested paths
    has_expiry: bool = False
    own_paths: dict[str, str] = {}  # by a column's id
    usual_slots: set[str] = set()  # those that all of the first rows had
    keeps_long_keywords: bool = False
    abridged: set[str] = set()  # the ids of the columns that lack some values
    few_keywords: dict[str, set[str] | None] = {}  # by slot: all that it has had, if few and short

    def slot_for(self, column: Column) -> str:
        if column.id not in self.slots:
            number = self.used.get(column.type, 0)
            self.used[column.type] = number + 1
            is_full = column.type in self.capacity and number >= self.capacity[column.type]
            self.slots[column.id] = NO_SLOT if is_full else f"{column.type}{number}"
            self.own_paths[column.id] = column.paths[0]
        return self.slots[column.id]

    def note_path(self, path: str, columns: Iterable[Column]) -> None:
        ids = [column.id for column in columns]
        self.paths[path] = [each for each in ids if each in self.paths.get(path, ids)]

    def note_keywords(self, slot: str, values: Iterable[str]) -> None:
        if (known := self.few_keywords.setdefault(slot, set())) is not None:
            known.update(values)
            if len(known) > FEW_KEYWORDS or max(map(len, known)) > SHORT_KEYWORD_CHARACTERS:
                self.few_keywords[slot] = None

    def keywords_of(self, column: Column) -> set[str] | None:
        """Among them are all that the column has. None unless they are few."""
        return self.few_keywords[slot] if (slot := self.slots.get(column.id)) else set()

    def meets(self, needs: Needs) -> bool:
        """If not, the index has to be built again first."""
        is_abridged = any(column.id in self.abridged for column in needs.unabridged)
        return not is_abridged and all(map(self.has_all_of, needs.columns))

    def has_all_of(self, column: Column) -> bool:
        if column.is_mapped and self._may_have_skipped(column):
            return False
        if column.type == "presence":
            return NO_SLOT not in self.slots_below(column)
        is_fed = all(column.id in self.paths[path] for path in column.paths if path in self.paths)
        return is_fed and self.slots.get(column.id) != NO_SLOT

    def has_skipped(self, column: Column) -> bool:
        return not column.is_mapped and self._may_have_skipped(column)

    def _may_have_skipped(self, column: Column) -> bool:
        if self.known_when_full is None:
            return False
        return not all(path in self.known_when_full for path in column.paths)

    def slots_below(self, column: Column) -> list[str]:
        below = tuple(f"{path}." for path in column.paths)
        return [self.slots[each] for each, path in self.own_paths.items() if f"{path}.".startswith(below)]

    def fix_capacity(self, earlier: "Layout") -> None:
        """Leave room to grow, beyond what the first documents need and what an earlier build did."""
        for kind, spare in _SPARE_SLOTS.items():
            needed = max(self.used.get(kind, 0), earlier.used.get(kind, 0))
            self.capacity[kind] = 2 * needed + spare

    def schema(self) -> "tantivy.Schema":
        import tantivy

        builder = tantivy.SchemaBuilder()
        for name in (KEY, KEYWORDS, SCOPE):
            builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
        builder.add_text_field(PRESENT, tokenizer_name="whitespace", index_option="basic")
        builder.add_bytes_field(STORED, stored=True)
        builder.add_integer_field(POSITION, indexed=True, fast=True)
        builder.add_integer_field(EXPIRY, fast=True)
        for depth in range(MAX_NESTED_DEPTH + 1):
            builder.add_integer_field(owner_field(depth), indexed=True, fast=True)
        for number in range(self.capacity["text"]):
            builder.add_text_field(f"text{number}", tokenizer_name=TOKENIZER)
        for kind, add in (
            ("integer", builder.add_integer_field),
            ("unsigned", builder.add_unsigned_field),
            ("float", builder.add_float_field),
        ):
            for number in range(self.capacity[kind]):
                add(f"{kind}{number}", indexed=True, fast=True)
        return builder.build()

"""How a table is stored: the entries of its space, all in MessagePack, and the changes to them.

Each reference document is filed, as a Row, under some *terms*. Its `order` is its CAS and a checksum.

    m                                 the Summary, which is there for as long as the table is
    t TERM                            the term's first rows, at most BLOCK_ROWS, by order
    o LENGTH TERM ORDER               each further row; there are some only if the block is full
    s ORDER                           the JSON of a document too large to repeat in its rows
    d COLLECTION KEY                  in a live table, the order and terms that a document is filed under

So nearly every look-up is a point read, and those of a whole batch go to the store together.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from tidemill.store import Document, Transaction, after_prefix

SUMMARY, BLOCK, SOURCE = b"m", b"t", b"s"
BLOCK_ROWS = 32
INLINE_SOURCE_BYTES = 512


class TableGone(Exception):
    """The table was dropped."""


class Row(msgspec.Struct, array_like=True, gc=False):
    order: bytes
    source: bytes  # empty if it is stored apart
    bounds: bytes  # what a range or geo_match table tests before it reads the source


class Summary(msgspec.Struct):
    blocks: int = 0
    block_bytes: int = 0
    families: set[int] = set()  # the first bytes of the terms
    documents_seen: int = 0  # filed or not, so that other nodes can tell that a build is alive
    rows: int | None = None  # documents filed; unknown for a table of format 1


class Filing(NamedTuple):
    """A document's place in a table. `terms` gives each term's bounds."""

    order: bytes
    source: bytes
    terms: dict[bytes, bytes]


encode = msgspec.msgpack.Encoder().encode
decode_block = msgspec.msgpack.Decoder(list[Row]).decode
decode_row = msgspec.msgpack.Decoder(Row).decode
decode_summary = msgspec.msgpack.Decoder(Summary).decode
_decode_place = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]]).decode
by_order = attrgetter("order")


def order_of(collection: int, document: Document) -> bytes:
    return document.cas.to_bytes(8) + zlib.crc32(document.key.encode(), collection).to_bytes(4)


def overflow_prefix(term: bytes) -> bytes:
    return b"o%c%b" % (len(term), term)


def create(transaction: Transaction, space: str) -> None:
    transaction.put_entries(space, [(SUMMARY, encode(Summary(rows=0)))])


def file(
    transaction: Transaction, space: str, collection: int, filings: dict[str, Filing | None], *, live: bool
) -> None:
    """File documents by their keys. In a live table that replaces what was there, and None removes it."""
    stored_summary = transaction.get_entry(space, SUMMARY)
    if stored_summary is None:
        raise TableGone
    places = {b"d" + collection.to_bytes(8) + key.encode(): filings[key] for key in filings} if live else {}
    removed: defaultdict[bytes, set[bytes]] = defaultdict(set)
    added: defaultdict[bytes, list[Row]] = defaultdict(list)
    deletions, puts = [], []
    replaced = transaction.get_entries(space, list(places))
    for key, place in replaced.items():
        order, terms = _decode_place(place)
        deletions += [key, SOURCE + order, *(overflow_prefix(term) + order for term in terms)]
        for term in terms:
            removed[term].add(order)
    transaction.delete_entries(space, deletions)
    puts += [(key, encode((filing.order, list(filing.terms)))) for key, filing in places.items() if filing]
    for order, source, bounds_by_term in filter(None, filings.values()):
        if len(source) > INLINE_SOURCE_BYTES:
            puts.append((SOURCE + order, source))
            source = b""
        for term, bounds in bounds_by_term.items():
            added[term].append(Row(order, source, bounds))

    summary, emptied = decode_summary(stored_summary), []
    summary.documents_seen += len(filings)
    if summary.rows is not None:
        summary.rows += sum(filing is not None for filing in filings.values()) - len(replaced)
    touched = sorted(added.keys() | removed.keys())
    blocks = transaction.get_entries(space, [BLOCK + term for term in touched])
    for term in touched:
        rows = added[term]
        if old := blocks.get(BLOCK + term):
            rows += _remaining(transaction, space, term, decode_block(old), removed[term])
            summary.blocks -= 1
            summary.block_bytes -= len(term) + len(old)
        if not rows:
            emptied.append(BLOCK + term)
            continue
        if len(rows) > 1:
            rows.sort(key=by_order)
            puts += [(overflow_prefix(term) + row.order, encode(row)) for row in rows[BLOCK_ROWS:]]
        puts.append((BLOCK + term, block := encode(rows[:BLOCK_ROWS])))
        summary.blocks += 1
        summary.block_bytes += len(term) + len(block)
        summary.families.add(term[0])
    transaction.delete_entries(space, emptied)
    transaction.put_entries(space, [*puts, (SUMMARY, encode(summary))])


def _remaining(
    transaction: Transaction, space: str, term: bytes, block: Sequence[Row], removed: set[bytes]
) -> list[Row]:
    """A block less some rows, filled up again from the term's further ones."""
    rows = [row for row in block if row.order not in removed]
    prefix = overflow_prefix(term)
    while len(block) == BLOCK_ROWS > len(rows) and (
        page := transaction.entry_page(space, prefix, after_prefix(prefix), BLOCK_ROWS - len(rows))
    ):
        transaction.delete_entries(space, [key for key, _ in page])
        rows += [decode_row(value) for _, value in page]
    return rows

"""A worker's cache, over a table that is many times its size."""

import random

from tidemill.search.enrich import cache, entries, table_view
from tidemill.search.enrich.kinds import matcher_for
from tidemill.search.enrich.policy import EnrichTable, Policy
from tidemill.store import Claims
from tidemill.values.json import dumps

LIMIT = 100_000


async def test_misses_are_batched_and_the_cache_stays_small(store, monkeypatch):
    for module in (cache, table_view):
        monkeypatch.setattr(module, "CACHE_BYTES", LIMIT)
    table = EnrichTable("table", Policy("match", ["source"], ["k"], ["v"]), [], {})
    sources = [{"k": str(n), "v": "x" * (600 if n % 50 == 0 else 40)} for n in range(8000)]
    terms = matcher_for(table).terms
    filings = {s["k"]: entries.Filing(n.to_bytes(12), dumps(s), terms(s)) for n, s in enumerate(sources)}

    def fill(transaction):
        entries.create(transaction, table.space)
        entries.file(transaction, table.space, 0, filings, live=False)

    await store.transact(Claims(names=[table.space]), fill)
    reads = []

    def ask(subject, *arguments):
        if subject == "table":
            return table, 0
        reads.append(subject)
        with store.snapshot() as reader:
            return reader.get_entries(table.space, [entries.SUMMARY, *arguments[1]])

    reference = cache.ReferenceCache(ask)
    look_up = reference.lookup("policy", 1, "intersects")
    wanted, found = random.Random(6).choices(range(9000), k=6000), {}
    reference.interleave(len(wanted), lambda n: found.update({n: look_up(str(wanted[n]))}))

    assert [found[n] for n in range(len(wanted))] == [sources[key : key + 1] for key in wanted]
    figures = reference.take_figures()
    assert figures.evictions > 0
    assert figures.size <= LIMIT
    assert len(reads) < len(wanted) / 100

    for key in range(600):  # twice what the cache holds, around one key that is in constant use
        look_up("1")
        look_up(str(20_000 + key))
    assert reference.take_figures().misses <= 601

"""The numbers that an operator may want to change. The environment variable TIDEMILL_<NAME> sets each.

Limits that are part of an API are not here: they stand beside the code that enforces them.
"""

import os

# Functions, indexes and views

# Batches take about this long to compute. Lower it for quicker effects under load, raise it for throughput.
BATCH_SECONDS = 0.08
# The most changes in one batch. Lower it if workers run short of memory.
LARGEST_BATCH_ITEMS = 16_384
# The same while applications make small writes. Lower it if those wait too long behind background commits.
LARGEST_CONTENDED_BATCH_ITEMS = 1024
# The rest that a follower takes on catching up with a bulk load, and an index with any write. Lower it for
# fresher output during loads.
BULK_GATHER_SECONDS = 0.05
# The longest pause between attempts of a follower that keeps failing. Lower it to recover sooner.
LONGEST_BACKOFF_SECONDS = 5.0
# A worker that has been idle this long is stopped. Raise it to spare rare changes the wait for a new one.
WORKER_IDLE_SECONDS = 60
# The most idle workers of functions and views together. Raise it if you have many of those, and the memory.
IDLE_WORKERS = 6
# How long a read waits for a materialized view that is behind. Raise it if reads fail during large changes.
VIEW_WAIT_SECONDS = 30.0
# The fewest documents in a step of a materialized view. Lower it if each one is very slow.
SMALLEST_VIEW_STEP = 64
# How many more rows a join may give than it takes, in one such step. Lower it if the rows are large.
VIEW_STEP_EXTRA_ROWS = 10_000
# What a materialized view keeps in memory of each collection that it joins by key. Lower it for many views.
VIEW_CACHE_BYTES = 16 << 20

# Documents

# How long a deleted key's revision is remembered. Raise it if clients compare revisions across a delete.
TOMBSTONE_SECONDS = 600
# The longest pause between rounds of deleting unneeded old versions. Raise it for fewer, larger commits.
TRIM_SECONDS = 1.0
# How long a change stream's cursor is good without a subscription. Raise it if readers stay away longer.
CURSOR_SECONDS = 600
# What one application's transaction may keep in memory until its commit. Raise it for larger transactions.
TRANSACTION_BYTES = 64 << 20
# The same for all that are open on a node. Raise it if they are refused as too many.
OPEN_TRANSACTIONS_BYTES = 512 << 20

# Queries

# A collection of this many documents gets columns at its first scan. With 0, DuckDB answers all that it can.
COLUMNS_FROM_DOCUMENTS = 10_000
# What a node's column files may take. Beyond it, those of the collection scanned longest ago are deleted.
COLUMNS_DISK_BYTES = 16 << 30

# Text search

# What an index gathers in memory before it writes a segment. Lower it if many indices are written at once.
TEXT_WRITER_BYTES = 96 << 20
# A search for a phrase whose words are each in so many documents takes two threads. Raise it to spare cores.
SHARED_PHRASE_ROWS = 30_000
# The disk space for a node's text indexes. Past it, those least recently searched are deleted.
TEXT_DISK_BYTES = 100 << 30
# The temporary files of a node's scrolls, reindexes and by-query calls, of which one user may have half.
# Raise it to export or copy larger indices.
SCROLL_DISK_BYTES = 20 << 30

# Indices and data streams

# How often lifecycles roll over and delete what is due. Raise it if there are thousands of data streams.
LIFECYCLE_POLL_SECONDS = 2.0

# Either store

# Threads for short reads. Raise it on a slow disk or a distant PostgreSQL; each needs a connection.
READER_THREADS = 8

# The embedded store

# The writer's page cache. Raise it if writes with random keys slow down on a large collection.
WRITER_CACHE_BYTES = 32 << 20
# Memory for keys that wait to join the key index; up to twice this is in use. Raise it for faster writes of
# random keys to collections of many millions, at the cost of a slower start after a crash.
KEY_BUFFER_BYTES = 16 << 20
# Memory for telling new keys from stored ones, 1.2 bytes each. Raise it for loads beyond 20 million keys.
KEY_FILTER_BYTES = 32 << 20
# From this size of the write-ahead log, new long reads wait for those under way, so that it can start again.
# Raise it if queries stall during heavy writing and the disk has room.
LOG_DRAIN_BYTES = 96 << 20
# Reads that hold the log at this size, or at the database's if that is more, are ended with an error.
# Raise it if backups fail during heavy writing.
LOG_LIMIT_BYTES = 2 << 30

# PostgreSQL

# A node silent for this long loses its work to the others. Raise it, on all nodes, if the network stalls.
LEASE_SECONDS = 6
# Transactions at once for applications, and as many again in the background. Raise it for a large server.
WRITER_THREADS = 4
# Connections for queries, view reads and backups. Raise it if these are refused as busy.
SNAPSHOT_CONNECTIONS = 12
# How long a request waits for a free connection before it is refused. Lower it to shed load sooner.
POOL_WAIT_SECONDS = 10


def _from_environment(name: str, default: float) -> float:
    text = os.environ.get(f"TIDEMILL_{name}", str(default))
    is_whole = isinstance(default, int)
    if not (text if is_whole else text.replace(".", "", 1)).isdecimal():
        raise SystemExit(f"TIDEMILL_{name} must be a {'whole ' if is_whole else ''}number, not {text!r}")
    return type(default)(text)


globals().update({name: _from_environment(name, it) for name, it in globals().items() if name.isupper()})

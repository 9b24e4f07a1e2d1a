"""The shared store: any number of nodes on one PostgreSQL database, which Citus may shard."""

from tidemill.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]

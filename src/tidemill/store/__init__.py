"""Durable storage: collections of documents with their feeds, and spaces of ordered entries."""

from tidemill.store.clock import Clock
from tidemill.store.interface import (
    SEQ_BITS,
    Claims,
    CollectionGone,
    LeaseLost,
    OutcomeUnknown,
    Reader,
    Store,
    StoreError,
    StoreUnavailable,
    Transaction,
)
from tidemill.store.leases import Assignment, Node
from tidemill.store.records import (
    BINARY,
    DELETED,
    EXPIRED,
    JSON,
    WHOLE,
    WITHOUT_BODIES,
    Document,
    Page,
    Parts,
    Writes,
)
from tidemill.store.registry import Registry
from tidemill.values.sortable import after_prefix

__all__ = [
    "BINARY",
    "DELETED",
    "EXPIRED",
    "JSON",
    "SEQ_BITS",
    "WHOLE",
    "WITHOUT_BODIES",
    "Assignment",
    "Claims",
    "Clock",
    "CollectionGone",
    "Document",
    "LeaseLost",
    "Node",
    "OutcomeUnknown",
    "Page",
    "Parts",
    "Reader",
    "Registry",
    "Store",
    "StoreError",
    "StoreUnavailable",
    "Transaction",
    "Writes",
    "after_prefix",
]

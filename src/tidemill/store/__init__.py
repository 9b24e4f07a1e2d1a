"""Durable storage: collections of documents with their feeds, and spaces of ordered entries."""

from tidemill.store.clock import Clock
from tidemill.store.history import ChangePage, FeedState, Span, Start
from tidemill.store.interface import (
    SEQ_BITS,
    SEQ_MASK,
    Claims,
    CollectionGone,
    HistoryGone,
    LeaseLost,
    OutcomeUnknown,
    Reader,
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
    NO_VERSION,
    WHOLE,
    WITHOUT_BODIES,
    Document,
    Page,
    Parts,
    Writes,
)
from tidemill.store.registry import Registry
from tidemill.store.store import Store
from tidemill.values.sortable import after_prefix

__all__ = [
    "BINARY",
    "DELETED",
    "EXPIRED",
    "JSON",
    "NO_VERSION",
    "SEQ_BITS",
    "SEQ_MASK",
    "WHOLE",
    "WITHOUT_BODIES",
    "Assignment",
    "ChangePage",
    "Claims",
    "Clock",
    "CollectionGone",
    "Document",
    "FeedState",
    "HistoryGone",
    "LeaseLost",
    "Node",
    "OutcomeUnknown",
    "Page",
    "Parts",
    "Reader",
    "Registry",
    "Span",
    "Start",
    "Store",
    "StoreError",
    "StoreUnavailable",
    "Transaction",
    "Writes",
    "after_prefix",
]

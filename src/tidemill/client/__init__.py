"""The Python client that the commands, the pytest fixture and users share."""

from tidemill.client.changes import Change, ChangeStream
from tidemill.client.connecting import connect
from tidemill.client.errors import ClientError
from tidemill.client.handlers.transaction import HandlerTransaction
from tidemill.client.http import (
    BUCKETS,
    QUERY_SERVICE,
    Client,
    collection_path,
    document_path,
    path_segment,
)
from tidemill.client.transactions import Transaction

__all__ = [
    "BUCKETS",
    "QUERY_SERVICE",
    "Change",
    "ChangeStream",
    "Client",
    "ClientError",
    "HandlerTransaction",
    "Transaction",
    "collection_path",
    "connect",
    "document_path",
    "path_segment",
]

"""Gives the failures of other layers, and of awkward values, their query error codes."""

from tidemill.documents import open_transactions
from tidemill.documents.errors import DocumentError, KeyspaceNotFound
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import FunctionError
from tidemill.store import CollectionGone, StoreUnavailable

_BAD_VALUES: dict[type[Exception], str] = {
    RecursionError: "The statement, or one of its values, is nested too deeply.",
    UnicodeEncodeError: "A string holds half of a surrogate pair, which is not text.",
    OverflowError: "A number is too large to compute with.",
}
_DOCUMENT_ERRORS: dict[type[Exception], Code] = {
    open_transactions.NotOpen: Code.NO_SUCH_TRANSACTION,
    open_transactions.TimedOut: Code.TRANSACTION_TIMEOUT,
    open_transactions.NoSuchSavepoint: Code.NO_SUCH_SAVEPOINT,
    open_transactions.TooManyTransactions: Code.TOO_MANY_TRANSACTIONS,
    open_transactions.TransactionTooLarge: Code.TRANSACTION_TOO_LARGE,
    KeyspaceNotFound: Code.NO_SUCH_KEYSPACE,
}


def as_query_error(error: Exception) -> Exception:
    """A failure that is none of those comes back as it is."""
    if isinstance(error, FunctionError):
        return QueryError(error.code, str(error))
    if isinstance(error, CollectionGone):
        return QueryError(Code.NO_SUCH_KEYSPACE, f"Keyspace not found. {error}.")
    if isinstance(error, DocumentError):
        return QueryError(_DOCUMENT_ERRORS.get(type(error), Code.DML_FAILED), f"{error}.")
    if isinstance(error, StoreUnavailable):
        return QueryError(Code.INTERNAL, str(error))
    return QueryError(Code.EVALUATION, _BAD_VALUES[type(error)]) if type(error) in _BAD_VALUES else error

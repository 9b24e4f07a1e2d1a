"""Gives the failures of other layers, and of awkward values, their query error codes."""

from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import FunctionError
from tidemill.store import CollectionGone, StoreUnavailable

_BAD_VALUES: dict[type[Exception], str] = {
    RecursionError: "The statement, or one of its values, is nested too deeply.",
    UnicodeEncodeError: "A string holds half of a surrogate pair, which is not text.",
    OverflowError: "A number is too large to compute with.",
}


def as_query_error(error: Exception) -> Exception:
    """A failure that is none of those comes back as it is."""
    if isinstance(error, FunctionError):
        return QueryError(error.code, str(error))
    if isinstance(error, CollectionGone):
        return QueryError(Code.NO_SUCH_KEYSPACE, f"Keyspace not found. {error}.")
    if isinstance(error, StoreUnavailable):
        return QueryError(Code.INTERNAL, str(error))
    return QueryError(Code.EVALUATION, _BAD_VALUES[type(error)]) if type(error) in _BAD_VALUES else error

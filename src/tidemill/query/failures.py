"""Gives the failures of other layers, and of awkward values, their query error codes."""

from collections.abc import Iterator
from contextlib import contextmanager

from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import FunctionError
from tidemill.store import CollectionGone, StoreUnavailable

_BAD_VALUES: dict[type[Exception], str] = {
    RecursionError: "The statement, or one of its values, is nested too deeply.",
    UnicodeEncodeError: "A string holds half of a surrogate pair, which is not text.",
    OverflowError: "A number is too large to compute with.",
}


@contextmanager
def as_query_errors() -> Iterator[None]:
    try:
        yield
    except FunctionError as error:
        raise QueryError(error.code, str(error)) from None
    except CollectionGone as error:
        raise QueryError(Code.NO_SUCH_KEYSPACE, f"Keyspace not found. {error}.") from None
    except StoreUnavailable as error:
        raise QueryError(Code.INTERNAL, str(error)) from None
    except tuple(_BAD_VALUES) as error:
        raise QueryError(Code.EVALUATION, _BAD_VALUES[type(error)]) from None

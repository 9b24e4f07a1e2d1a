"""What can go wrong in a statement, under the codes that Couchbase's clients classify errors by."""

from enum import IntEnum

from tidemill.values.json import Json


class Code(IntEnum):
    READ_ONLY = 1000
    UNKNOWN_VALUE = 1030
    BAD_VALUE = 1040
    MISSING_VALUE = 1050
    REPEATED_VALUE = 1060
    WRONG_TYPE = 1070
    UNKNOWN_PARAMETER = 1065
    TIMEOUT = 1080
    BAD_CLIENT_ID = 1110
    STOPPED = 1085
    SYNTAX = 3000
    SEMANTICS = 3100
    PLAN = 4000
    DUPLICATE_ALIAS = 4020
    NO_SUCH_PREPARED = 4040
    PREPARED_NAME_TAKEN = 4060
    NOT_GROUPED = 4210
    INDEX_EXISTS = 4300
    INTERNAL = 5000
    EVALUATION = 5010
    INVALID_VALUE = 5030
    BAD_KEY = 5070
    MERGE_UPDATED_TWICE = 5320
    MERGE_INSERTED_TWICE = 5330
    MEMORY_QUOTA = 5500
    KEY_NOT_FOUND = 5503
    NO_SUCH_FUNCTION = 10101
    FUNCTION_EXISTS = 10102
    ARGUMENT_COUNT = 10104
    TOO_MANY_NESTED_CALLS = 10112
    NO_SUCH_KEYSPACE = 12003
    NO_PRIMARY_INDEX = 12004
    DML_FAILED = 12009
    NO_SUCH_INDEX = 12016
    NO_SUCH_SCOPE = 12021
    SCOPE_EXISTS = 12025
    COLLECTION_EXISTS = 12027
    ACCESS_DENIED = 13014
    NOT_IN_TRANSACTION = 17002
    NO_SUCH_TRANSACTION = 17004
    OUT_OF_ORDER = 17005
    BEGIN_FAILED = 17006
    COMMIT_FAILED = 17007
    NO_SUCH_SAVEPOINT = 17009
    TRANSACTION_TIMEOUT = 17010
    DUPLICATE_KEY = 17012
    TOO_MANY_TRANSACTIONS = 17013
    TRANSACTION_TOO_LARGE = 17016


class QueryError(Exception):
    def __init__(self, code: int, message: str, reason: Json = None) -> None:
        message = message.encode(errors="replace").decode()  # It may quote half of a surrogate pair.
        super().__init__(message)
        self.code = code
        self.message = message
        self.reason = reason
        self.others: list[QueryError] = []
        """Further documents that the same statement failed on."""

    def describe(self) -> dict[str, Json]:
        """The entry for a response's `errors` list."""
        entry: dict[str, Json] = {"code": int(self.code), "msg": self.message}
        return entry if self.reason is None else entry | {"reason": self.reason}


class ParseError(QueryError):
    """A syntax error. Lines and columns count from 1."""

    def __init__(self, problem: str, text: str, offset: int) -> None:
        self.line = text.count("\n", 0, offset) + 1
        self.column = offset - text.rfind("\n", 0, offset)
        super().__init__(Code.SYNTAX, f"syntax error - line {self.line}, column {self.column}: {problem}")

    def describe(self) -> dict[str, Json]:
        return super().describe() | {"line": self.line, "column": self.column}


class TransactionError(QueryError):
    """The transaction is over. Its `cause` tells an SDK what to do next."""

    def __init__(
        self, code: int, message: str, *, may_retry: bool = False, is_ambiguous: bool = False
    ) -> None:
        super().__init__(code, message)
        self.may_retry, self.is_ambiguous = may_retry, is_ambiguous

    def describe(self) -> dict[str, Json]:
        outcome = "commit_ambiguous" if self.is_ambiguous else "failed"
        return super().describe() | {"cause": {"retry": self.may_retry, "rollback": False, "raise": outcome}}


def unsupported(what: str) -> QueryError:
    return QueryError(Code.SEMANTICS, f"{what} is not supported.")

"""The protocol's numbers, and the status that each refusal has."""

from enum import IntEnum

from tidemill.auth.access import Forbidden, Unauthenticated
from tidemill.documents import counters, errors, open_transactions, paths, subdoc
from tidemill.store import CollectionGone, OutcomeUnknown, StoreUnavailable


class Op(IntEnum):
    GET = 0x00
    UPSERT = 0x01
    INSERT = 0x02
    REPLACE = 0x03
    REMOVE = 0x04
    INCREMENT = 0x05
    DECREMENT = 0x06
    NOOP = 0x0A
    APPEND = 0x0E
    PREPEND = 0x0F
    TOUCH = 0x1C
    GET_AND_TOUCH = 0x1D
    HELLO = 0x1F
    LIST_MECHANISMS = 0x20
    AUTHENTICATE = 0x21
    AUTHENTICATE_STEP = 0x22
    GET_REPLICA = 0x83
    SELECT_BUCKET = 0x89
    OBSERVE_SEQNO = 0x91
    GET_AND_LOCK = 0x94
    UNLOCK = 0x95
    GET_META = 0xA0
    GET_CONFIG = 0xB5
    GET_MANIFEST = 0xBA
    GET_COLLECTION_ID = 0xBB
    LOOKUP_IN = 0xD0
    MUTATE_IN = 0xD1
    SCAN_CREATE = 0xDA
    SCAN_CONTINUE = 0xDB
    SCAN_CANCEL = 0xDC
    GET_ERROR_MAP = 0xFE


class Feature(IntEnum):
    """What a client may ask for in HELLO and is granted."""

    TCP_NO_DELAY = 0x03
    MUTATION_TOKENS = 0x04
    XATTRS = 0x06
    EXTENDED_ERRORS = 0x07
    SELECT_BUCKET = 0x08
    JSON = 0x0B
    FRAMES = 0x10
    DURABILITY = 0x11
    COLLECTIONS = 0x12
    PRESERVE_EXPIRY = 0x14
    VIRTUAL_XATTRS = 0x15
    CREATE_AS_DELETED = 0x17
    SUBDOC_REPLICA_READ = 0x1C
    BINARY_XATTRS = 0x21


class Status(IntEnum):
    SUCCESS = 0x00
    NOT_FOUND = 0x01
    EXISTS = 0x02
    TOO_LARGE = 0x03
    INVALID = 0x04
    NOT_STORED = 0x05
    NOT_A_COUNTER = 0x06
    NO_BUCKET = 0x08
    LOCKED = 0x09
    NOT_LOCKED = 0x0E
    AUTH_FAILED = 0x20
    AUTH_CONTINUE = 0x21
    NO_ACCESS = 0x24
    UNKNOWN_COMMAND = 0x81
    NOT_SUPPORTED = 0x83
    INTERNAL = 0x84
    BUSY = 0x85
    TEMPORARY_FAILURE = 0x86
    UNKNOWN_COLLECTION = 0x88
    UNKNOWN_SCOPE = 0x8C
    DURABILITY_LEVEL_INVALID = 0xA0
    AMBIGUOUS = 0xA3
    SCAN_MORE = 0xA6
    SCAN_COMPLETE = 0xA7
    OTHER_HISTORY = 0xA8
    PATH_NOT_FOUND = 0xC0
    PATH_MISMATCH = 0xC1
    PATH_INVALID = 0xC2
    PATH_TOO_BIG = 0xC3
    VALUE_INVALID = 0xC5
    NOT_JSON = 0xC6
    NUMBER_TOO_BIG = 0xC7
    DELTA_INVALID = 0xC8
    PATH_EXISTS = 0xC9
    INVALID_COMBINATION = 0xCB
    SPEC_FAILED = 0xCC
    UNKNOWN_MACRO = 0xD0
    UNKNOWN_VIRTUAL_XATTR = 0xD1
    VIRTUAL_XATTR_READ_ONLY = 0xD2


class Refusal(errors.DocumentError):
    """A request is refused for a reason of this protocol's own."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


_STATUSES: dict[type, Status] = {
    errors.NotFound: Status.NOT_FOUND,
    errors.Exists: Status.EXISTS,
    errors.CasMismatch: Status.EXISTS,
    errors.TooLarge: Status.TOO_LARGE,
    errors.Locked: Status.LOCKED,
    errors.NotLocked: Status.NOT_LOCKED,
    errors.KeyspaceNotFound: Status.UNKNOWN_COLLECTION,
    errors.DocumentError: Status.INVALID,
    open_transactions.TransactionTooLarge: Status.TOO_LARGE,
    open_transactions.TooManyTransactions: Status.TEMPORARY_FAILURE,
    counters.NotACounter: Status.NOT_A_COUNTER,
    paths.PathNotFound: Status.PATH_NOT_FOUND,
    paths.PathMismatch: Status.PATH_MISMATCH,
    paths.PathInvalid: Status.PATH_INVALID,
    paths.PathTooBig: Status.PATH_TOO_BIG,
    paths.PathExists: Status.PATH_EXISTS,
    subdoc.ValueInvalid: Status.VALUE_INVALID,
    subdoc.NotJson: Status.NOT_JSON,
    subdoc.NumberTooBig: Status.NUMBER_TOO_BIG,
    subdoc.DeltaInvalid: Status.DELTA_INVALID,
    subdoc.UnknownMacro: Status.UNKNOWN_MACRO,
    subdoc.UnknownVirtualXattr: Status.UNKNOWN_VIRTUAL_XATTR,
    subdoc.VirtualXattrReadOnly: Status.VIRTUAL_XATTR_READ_ONLY,
    UnicodeError: Status.INVALID,
    Unauthenticated: Status.NO_ACCESS,
    Forbidden: Status.NO_ACCESS,
    CollectionGone: Status.UNKNOWN_COLLECTION,
    OutcomeUnknown: Status.INTERNAL,  # an SDK repeats a request after a temporary failure
    StoreUnavailable: Status.TEMPORARY_FAILURE,
}


def status_of(error: Exception) -> Status:
    if isinstance(error, Refusal):
        return error.status
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), Status.INTERNAL)

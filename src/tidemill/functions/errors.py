"""Why a request about functions was refused, with the names and codes that Couchbase's clients know."""

from enum import Enum
from typing import Any


class Refusal(Enum):
    """Each is a code and an HTTP status."""

    ERR_APP_NOT_DEPLOYED = 12, 406
    ERR_APP_NOT_FOUND_TS = 13, 404
    ERR_UNMARSHAL_PLD = 16, 400
    ERR_SRC_MB_SAME = 17, 422
    ERR_APP_ALREADY_DEPLOYED = 20, 422
    ERR_APP_NOT_BOOTSTRAPPED = 21, 423
    ERR_APP_NOT_UNDEPLOYED = 22, 422
    ERR_HANDLER_COMPILATION = 27, 422
    ERR_INVALID_CONFIG = 38, 400
    ERR_APPCODE_SIZE = 39, 400
    ERR_BUCKET_MISSING = 41, 400
    ERR_DEBUGGER_DISABLED = 45, 400
    ERR_INTER_FUNCTION_RECURSION = 50, 400
    ERR_INTER_BUCKET_RECURSION = 51, 400
    ERR_COLLECTION_MISSING = 56, 400
    ERR_INTERNAL_SERVER = 59, 500
    ERR_FORBIDDEN = 60, 403
    ERR_UNAUTHENTICATED = 61, 401
    ERR_METHOD_NOT_ALLOWED = 62, 405
    ERR_INVALID_REQUEST = 63, 400
    ERR_APP_PAUSED = 64, 422
    ERR_DEAD_LETTER_NOT_FOUND = 200, 404
    ERR_REVISION_MISMATCH = 201, 412
    ERR_REDEPLOY_FAILED = 202, 422


class FunctionError(Exception):
    def __init__(self, refusal: Refusal, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal
        self.code, self.http_status = refusal.value
        self.details = details


def invalid(message: str) -> FunctionError:
    return FunctionError(Refusal.ERR_INVALID_CONFIG, message)

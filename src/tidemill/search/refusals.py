"""The errors of indices and documents, under the types that Elasticsearch clients know."""

from collections.abc import Collection

from tidemill.auth.access import Forbidden
from tidemill.documents import errors
from tidemill.documents.errors import detached
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.values.json import Json

CONFLICT = "version_conflict_engine_exception"


def invalid_request(reason: str) -> ElasticError:
    reason = f"Validation Failed: 1: {reason};"
    return ElasticError(reason, type="action_request_validation_exception", status=400)


def malformed(reason: str) -> ElasticError:
    return ElasticError(reason, type="x_content_parse_exception", status=400)


def unsupported(what: str) -> ElasticError:
    return IllegalArgumentError(f"{what} is not supported by Tidemill")


def already_exists(what: str) -> ElasticError:
    return ElasticError(f"{what} already exists", type="resource_already_exists_exception", status=400)


def no_index(name: str) -> ElasticError:
    error = ElasticError(f"no such index [{name}]", type="index_not_found_exception", status=404)
    error.details["index"] = name
    return error


def unmet_requirement(name: str, kind: str) -> ElasticError:
    error = no_index(name)
    what = "an alias" if kind == "alias" else "a data stream"
    error.reason += f" and [require_{kind}] request flag is [true] and [{name}] is not {what}"
    return error


def bad_document(reason: str) -> ElasticError:
    return ElasticError(reason, type="document_parsing_exception", status=400)


def conflict(key: str, reason: str) -> ElasticError:
    return ElasticError(f"[{key}]: version conflict, {reason}", type=CONFLICT, status=409)


def translated(error: ElasticError | errors.DocumentError | Forbidden, index: str = "") -> ElasticError:
    """The error as Elasticsearch would put it, fit to be kept as a result."""
    detached(error)
    if isinstance(error, ElasticError):
        return error
    if isinstance(error, Forbidden):
        return ElasticError(str(error), type="security_exception", status=403)
    if isinstance(error, errors.KeyspaceNotFound) and index:
        return no_index(index)
    if isinstance(error, errors.Locked):
        return ElasticError(str(error), type="status_exception", status=409)
    return IllegalArgumentError(str(error))


def members(value: Json, what: str, known: Collection[str] | None = None) -> dict[str, Json]:
    """The value, which must be an object with none but the known members."""
    if not isinstance(value, dict):
        raise malformed(f"[{what}] must be an object")
    for name in value:
        if known is not None and name not in known:
            raise malformed(f"[{what}] has an unknown or unsupported field [{name}]")
    return value


def texts(value: Json, what: str) -> list[str]:
    """A string or a list of strings, as a list."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise malformed(f"[{what}] must be a string or a list of strings")
    return items


def flag(value: Json, what: str) -> bool:
    if value is True or value is False or value in ("true", "false"):
        return value in (True, "true")
    raise IllegalArgumentError(f"[{what}] must be [true] or [false], not [{value}]")


def whole_number(value: Json, what: str, low: int = 0, high: int = 2**63 - 1) -> int:
    try:
        if type(value) in (int, str) and low <= int(value) <= high:
            return int(value)
    except ValueError:
        pass
    raise IllegalArgumentError(f"[{what}] must be a whole number from {low} to {high}, not [{value}]")

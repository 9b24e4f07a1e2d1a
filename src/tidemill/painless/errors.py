"""Errors that carry the `type`, HTTP status and reason that Elasticsearch clients expect."""

from tidemill.values.json import Json


class ElasticError(Exception):
    """Subclasses fix `type` and `status`; a one-off error may pass its own."""

    type = "exception"
    status = 500

    def __init__(self, reason: str, *, type: str | None = None, status: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.type = type or self.type
        self.status = status or self.status
        self.details: dict[str, Json] = {}
        """Further members of the error object, such as `processor_type` or `caused_by`."""

    def to_json(self) -> dict[str, Json]:
        """The `error` object of a response."""
        return {"root_cause": [{"type": self.type, "reason": self.reason}], **self.as_cause()}

    def as_cause(self) -> dict[str, Json]:
        """As it appears inside another error, or in a reply that has several results."""
        return {"type": self.type, "reason": self.reason, **self.details}


class IllegalArgumentError(ElasticError):
    type = "illegal_argument_exception"
    status = 400


class ParseError(ElasticError):
    """A definition that is malformed."""

    type = "parse_exception"
    status = 400


class ScriptError(ElasticError):
    """A script that does not compile, or that throws."""

    type = "script_exception"
    status = 400


class ResourceNotFoundError(ElasticError):
    type = "resource_not_found_exception"
    status = 404


class LimitError(IllegalArgumentError):
    """A document used more time or memory than it may. Scripts cannot catch this."""

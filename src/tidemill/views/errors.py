"""Why a design document or a query was refused."""

from tidemill.documents.errors import DocumentError, Invalid


class InvalidDesign(Invalid):
    """`where` holds what is known of `view`, `function`, `line` and `column`."""

    def __init__(self, message: str, **where: str | int) -> None:
        super().__init__(message)
        self.where = where


class BadQuery(Invalid):
    pass


class BadKey(Invalid):
    """A parameter that should be JSON is not."""


class ViewNotFound(DocumentError):
    http_status = 404

"""Why a catalog or document operation was refused. Each API translates these into its own replies."""

from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class DocumentError(Exception):
    """The message names the cause in words meant for the user."""


class Invalid(DocumentError):
    """A name, key or value breaks a rule."""


class TooLarge(Invalid):
    pass


class NotFound(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} is not found")


class Exists(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} already exists")


class CasMismatch(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} has changed since it was read (CAS mismatch)")


class Locked(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} is locked")


class NotLocked(DocumentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Document {key!r} is not locked")


class Rejected(DocumentError):
    """The collection's pipeline failed on the document."""


class KeyspaceNotFound(DocumentError):
    """`level` is "Bucket", "Scope" or "Collection". Couchbase's SDKs match the wording."""

    def __init__(self, level: str, name: str) -> None:
        super().__init__(f'{level} with name "{name}" is not found')
        self.level = level


class CollectionDropped(KeyspaceNotFound):
    def __init__(self) -> None:
        DocumentError.__init__(self, "A collection that the transaction used was dropped or flushed")
        self.level = "Collection"


class KeyspaceExists(DocumentError):
    def __init__(self, level: str, name: str) -> None:
        super().__init__(f'{level} with name "{name}" already exists')
        self.level = level


def detached(error: E) -> E:
    """For an error that has been dealt with, or is kept as a result.

    Its frames hold the request's bodies, and often the error itself. The collector counts objects and not
    bytes, so it would leave such cycles to pile up.
    """
    link: BaseException | None = error
    while link is not None:
        earlier = link.__cause__ or link.__context__
        link.__traceback__ = link.__context__ = link.__cause__ = None
        link = earlier
    return error

"""Why a stream or subscription was refused."""

from tidemill.documents.errors import DocumentError


class NoSuchSubscription(DocumentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Subscription {name[:100]!r} is not found")


class NoSuchLetter(DocumentError):
    def __init__(self, letter_id: str) -> None:
        super().__init__(f"Dead letter {letter_id[:100]!r} is not found")


class BatchConflict(DocumentError):
    """Nothing was stored. The consumer asks for a batch again."""

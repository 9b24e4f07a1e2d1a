"""What the client raises."""

from typing import Any


class ClientError(Exception):
    """The server could not be reached, or refused, or a file is wrong.

    `status` is the reply's HTTP status, or 0 if there was none. `body` is the reply, parsed if it was JSON.
    """

    def __init__(self, message: str, status: int = 0, body: Any = None) -> None:
        super().__init__(message)
        self.status, self.body = status, body

"""The login that a running server leaves in a private file, so that its owner's commands need no password."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import platformdirs
import psutil


class LocalLogin(msgspec.Struct):
    url: str
    user: str
    password: str
    certificate: str | None = None  # the server's own, as PEM, if it uses TLS
    pid: int = msgspec.field(default_factory=os.getpid)


def _folder() -> Path:
    return platformdirs.user_state_path("tidemill") / "servers"


@contextmanager
def published(login: LocalLogin) -> Iterator[None]:
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / f"{urlsplit(login.url).port}.json"
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(login))
    draft.replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def local_logins() -> list[LocalLogin]:
    """The logins of this user's running servers."""
    found = [msgspec.json.decode(path.read_bytes(), type=LocalLogin) for path in _folder().glob("*.json")]
    return [login for login in found if psutil.pid_exists(login.pid)]

"""The login that a running server leaves in a private file, so that its owner's commands need no password."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import platformdirs
import psutil

log = logging.getLogger(__name__)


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
    path = _folder() / f"{urlsplit(login.url).port}.json"
    draft = path.with_suffix(".draft")
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.encode(login))
        draft.replace(path)
    except OSError as error:
        log.warning(
            "Local commands will need a password, unless XDG_STATE_HOME names a writable folder: %s",
            error,
        )
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def local_logins() -> list[LocalLogin]:
    """The logins of this user's running servers."""
    found = []
    with suppress(OSError):  # a home folder that cannot be entered holds none
        for path in _folder().glob("*.json"):
            with suppress(FileNotFoundError):
                found.append(msgspec.json.decode(path.read_bytes(), type=LocalLogin))
    return [login for login in found if psutil.pid_exists(login.pid)]

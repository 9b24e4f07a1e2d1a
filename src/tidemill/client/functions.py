"""The Eventing API as the command line and test fixtures use it."""

import sys
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from tidemill.client.errors import ClientError
from tidemill.client.http import Client, path_segment
from tidemill.documents.keyspace import Keyspace

EVENTING = "/_p/event"
POLL_SECONDS = 0.1
PAGE_LETTERS = 1000
KEYSPACE_PARTS = ("bucket", "scope", "collection")

HIDDEN_SECRET = "*****"

Definition = dict[str, Any]
"""A function in the API's format."""


def refusal(error: ClientError) -> str | None:
    """The API's name for the error."""
    return error.body.get("name") if isinstance(error.body, dict) else None


class HasDeadLetters(ABC):
    """A function, or a Python handler's subscription. Their dead letters are reached in the same way."""

    @abstractmethod
    def call(self, method: str, tail: str = "", *, json: Any = None, **query: Any) -> Any: ...

    def dead_letters(self, limit: int = sys.maxsize) -> tuple[list[dict[str, Any]], int]:
        """The first so many, and the number of all."""
        letters: list[dict[str, Any]] = []
        while True:
            wanted, after = min(limit - len(letters), PAGE_LETTERS), letters[-1]["id"] if letters else ""
            page = self.call("GET", "/dead-letters", limit=wanted, after=after)
            letters += page["dead_letters"]
            if not page["dead_letters"] or len(letters) >= min(limit, page["total"]):
                return letters, page["total"]


@dataclass(frozen=True)
class Function(HasDeadLetters):
    """A function on the server, which may not exist yet."""

    client: Client
    name: str
    bucket: str = "*"
    scope: str = "*"

    @classmethod
    def of(cls, client: Client, described: dict[str, Any]) -> Self:
        """From its definition, status or statistics."""
        name = described.get("appname") or described.get("function_name") or described["name"]
        owner = described.get("function_scope") or {}
        return cls(client, name, owner.get("bucket") or "*", owner.get("scope") or "*")

    @classmethod
    def named(cls, client: Client, text: str) -> Self:
        *owner, name = text.split("/", 2)
        if len(owner) == 1:
            raise ClientError(f"{text!r} is not a function's name: write NAME or BUCKET/SCOPE/NAME")
        return cls(client, name, *owner)

    @classmethod
    def find(cls, client: Client, name: str) -> Self:
        """The stored function of that name. Its scope may be left out if only one has the name."""
        known = [cls.of(client, status) for status in client.call("GET", f"{EVENTING}/api/v1/status")["apps"]]
        found = [f for f in known if str(f) == name] or [f for f in known if f.name == name]
        if len(found) == 1:
            return found[0]
        if found:
            raise ClientError(f"Several functions are called {name}: say {' or '.join(map(str, found))}")
        raise ClientError(f"There is no function {name!r}. `tidemill function list` shows those that exist.")

    def __str__(self) -> str:
        return self.name if self.bucket == "*" else f"{self.bucket}/{self.scope}/{self.name}"

    def call(self, method: str, tail: str = "", *, json: Any = None, **query: Any) -> Any:
        """Calls /api/v1/functions/NAME, with `tail` after it."""
        return self.request(method, self._path("functions") + tail, json=json, **query)

    def request(self, method: str, path: str, *, json: Any = None, **query: Any) -> Any:
        return self.client.call(method, EVENTING + path, params=query | self._identity, json=json)

    def _path(self, subject: str) -> str:
        return f"/api/v1/{subject}/{path_segment(self.name)}"

    @property
    def _identity(self) -> dict[str, str]:
        return {"name": self.name, "bucket": self.bucket, "scope": self.scope}

    def stored(self) -> Definition | None:
        found: Definition | None = self.client.find(EVENTING + self._path("functions"), params=self._identity)
        return found

    def status(self) -> dict[str, Any]:
        return dict(self.request("GET", self._path("status"))["app"])

    def deploy(self, definition: Definition, *, create: bool = False) -> list[Keyspace]:
        """Start the function, or update it in place. Returns the collections that were created for it.

        Those that it writes are created if missing; its source and read-only ones only with `create`.
        """
        check_secrets(definition, self.stored())
        missing = _missing_keyspaces(self.client, definition, create=create)
        try:
            self.call("PUT", json=definition)
        except ClientError as error:
            # Keyspaces are made only once the server has found nothing else to refuse.
            if not missing or refusal(error) not in ("ERR_BUCKET_MISSING", "ERR_COLLECTION_MISSING"):
                raise
            for keyspace in missing:
                self.client.ensure(keyspace)
            self.call("PUT", json=definition)
        self._await("deployed")
        return missing

    def step(self, step: str) -> None:
        """Pause, resume or undeploy."""
        self.call("POST", f"/{step}")
        self._await({"pause": "paused", "resume": "deployed", "undeploy": "undeployed"}[step])

    def _await(self, state: str) -> None:
        while (status := self.status())["composite_status"].endswith("ing"):
            time.sleep(POLL_SECONDS)
        if status["composite_status"] != state:
            raise ClientError(
                f"{self} is {status['composite_status']}: {status.get('error', 'it was stopped')}"
            )

    def activity(self) -> "Activity":
        return Activity.of(self.request("GET", self._path("stats")))


@dataclass(frozen=True)
class Activity:
    handled: int
    backlog: int
    timers: int
    retries: int
    sends: int
    dead_letters: int
    held_versions: int
    held_bytes: int

    @classmethod
    def of(cls, stats: dict[str, Any]) -> Self:
        waiting, ran = stats["events_remaining"], stats["execution_stats"]
        return cls(
            ran["dcp_mutation_msg_counter"] + ran["dcp_delete_msg_counter"],
            waiting["dcp_backlog"],
            waiting["timers"],
            waiting["retries"],
            waiting["sends"],
            stats["failure_stats"]["dead_letters"],
            stats["history"]["held_versions"],
            stats["history"]["held_bytes"],
        )


class Log:
    """A function's log, read from where the last reading stopped."""

    def __init__(self, function: Function, tail_bytes: int) -> None:
        self._function = function
        empty: dict[str, Any] = {"lines": [], "cursor": 0}
        page = function.call("GET", "/log", size=tail_bytes) if function.stored() else empty
        self.tail: list[str] = page["lines"]
        self._cursor = page["cursor"]

    def news(self) -> list[str]:
        page = self._function.call("GET", "/log", after=self._cursor)
        self._cursor = page["cursor"]
        return list(page["lines"])


def keyspace_in(fields: dict[str, Any], pattern: str) -> Keyspace:
    """The keyspace whose parts are in the fields that `pattern` names, as in `source_{}`."""
    bucket, scope, collection = (fields.get(pattern.format(part)) for part in KEYSPACE_PARTS)
    return Keyspace(bucket or "", scope or "_default", collection or "_default")


def alias_of(binding: dict[str, Any]) -> Any:
    """The API calls it `value` in URL bindings and constants."""
    return binding.get("alias", binding.get("value"))


def secret_field(url: dict[str, Any]) -> str:
    return "bearer_key" if url.get("auth_type") == "bearer" else "password"


def check_secrets(definition: Definition, stored: Definition | None) -> None:
    """Refuses a URL binding that logs in without a secret. One that an export hid may be the stored one."""
    known = {(url["value"], url["hostname"]) for url in stored["depcfg"].get("curl", [])} if stored else set()
    for url in definition["depcfg"]["curl"]:
        alias, secret = url.get("value"), url.get(secret_field(url))
        usable = (alias, url.get("hostname")) in known if secret == HIDDEN_SECRET else bool(secret)
        if url.get("auth_type", "no-auth") != "no-auth" and not usable:
            raise ClientError(
                f"The URL binding {alias} has no password or token. Set the environment variable that its "
                f"secret_env names, or that you name with --secret {alias}=VARIABLE"
            )


def _missing_keyspaces(client: Client, definition: Definition, *, create: bool) -> list[Keyspace]:
    """Those to create. An input that is missing is more likely a misspelling, so it needs `create`."""
    existing = {
        Keyspace(bucket, scope, collection)
        for bucket in client.buckets()
        for scope, collections in client.scopes(bucket).items()
        for collection in collections
    }
    wiring = definition["depcfg"]
    bound = [(keyspace_in(binding, "{}_name"), binding.get("access") == "r") for binding in wiring["buckets"]]
    needed = [(keyspace_in(wiring, "source_{}"), True), (keyspace_in(wiring, "metadata_{}"), False), *bound]
    missing: list[Keyspace] = []
    for keyspace, is_input in needed:
        if keyspace.bucket and "*" not in keyspace and keyspace not in (*existing, *missing):
            if is_input and not create:
                raise ClientError(f"{keyspace} does not exist. To create it, add --create.")
            missing.append(keyspace)
    return missing

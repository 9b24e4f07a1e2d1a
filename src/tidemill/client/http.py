"""A blocking HTTP client for a server's management port, behind which every API can be reached."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar, Unpack, overload
from urllib.parse import quote

import httpx
import msgspec

from tidemill.client.changes import Change, ChangeStream
from tidemill.client.encoding import encode
from tidemill.client.errors import ClientError
from tidemill.client.handlers.definition import USUAL_BATCH_CHANGES, Handler, HandlerOptions, check_distinct
from tidemill.client.handlers.loading import LOADING
from tidemill.client.handlers.transaction import HandlerTransaction
from tidemill.client.transactions import Transaction, run_transaction, statement_request
from tidemill.documents.errors import Invalid
from tidemill.documents.keyspace import Keyspace

T = TypeVar("T")
OnChange = TypeVar("OnChange", bound=Callable[[Change, HandlerTransaction], object])
OnChanges = TypeVar("OnChanges", bound=Callable[[list[Change], HandlerTransaction], object])

BUCKETS = "/pools/default/buckets"
QUERY_SERVICE = "/_p/query/query/service"


def _parsed(keyspace: Keyspace | str) -> Keyspace:
    try:
        return Keyspace.parse(keyspace) if isinstance(keyspace, str) else keyspace
    except Invalid as error:
        raise ClientError(str(error)) from None


def collection_path(keyspace: Keyspace | str) -> str:
    bucket, scope, collection = map(path_segment, _parsed(keyspace))
    return f"{BUCKETS}/{bucket}/scopes/{scope}/collections/{collection}"


def document_path(keyspace: Keyspace | str, key: str) -> str:
    return f"{collection_path(keyspace)}/docs/{path_segment(key)}"


def subscription_path(keyspace: Keyspace | str, name: str) -> str:
    return f"{collection_path(keyspace)}/subscriptions/{path_segment(name)}"


def path_segment(name: str) -> str:
    # Dots are escaped too, or a name of ".." would climb out of the path.
    return quote(name, safe="").replace(".", "%2E")


class Client:
    """Documents, queries and keyspaces; `call` reaches every other API. Threads may share one.

    A keyspace is "BUCKET" or "BUCKET.SCOPE.COLLECTION". Every refusal raises ClientError.
    """

    def __init__(self, url: str, user: str, password: str, tls: ssl.SSLContext | None = None) -> None:
        """Without `tls`, an https server's certificate must come from a public authority."""
        self.url, self.user, self.password = url, user, password
        self._handlers: list[Handler] = []
        self.http = httpx.Client(
            base_url=url,
            auth=(user, password),
            timeout=None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),  # each stream takes one
            trust_env=False,
            verify=tls or url.startswith("https:"),
        )

    def close(self) -> None:
        """Close its connections, as the end of a `with` block does."""
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful reply, with its body still to be read. The options are httpx's."""
        try:
            with self.http.stream(method, path, **options) as reply:
                if reply.is_error:
                    reply.read()
                    body = _body(reply)
                    raise ClientError(_reason(body) or reply.reason_phrase, reply.status_code, body)
                yield reply
        except httpx.TransportError as error:
            raise ClientError(f"No answer from {self.url} ({error}). {self._advice(error)}") from None

    def _advice(self, error: httpx.TransportError) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "Name its authority with --ca-cert."
        running = "Is `tidemill serve` running?"
        hung_up = isinstance(error, httpx.RemoteProtocolError | httpx.ReadError)
        return (
            f"{running} With TLS, it takes only https."
            if hung_up and self.url.startswith("http:")
            else running
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The body of a successful reply, parsed if it is JSON."""
        with self.stream(method, path, **options) as reply:
            reply.read()
            return _body(reply)

    def find(self, path: str, **options: Any) -> Any:
        """The body of a GET, or None if there is no such thing."""
        try:
            return self.call("GET", path, **options)
        except ClientError as error:
            if error.status == 404:
                return None
            raise

    def buckets(self) -> list[str]:
        """The names of the buckets that the user may see."""
        return [bucket["name"] for bucket in self.call("GET", BUCKETS)]

    def scopes(self, bucket: str) -> dict[str, list[str]]:
        """A bucket's scopes, each with its collections."""
        found = self.call("GET", f"{BUCKETS}/{path_segment(bucket)}/scopes")["scopes"]
        return {scope["name"]: [each["name"] for each in scope["collections"]] for scope in found}

    def ensure(self, keyspace: Keyspace | str) -> None:
        """Create whatever is missing of a collection, its scope and its bucket."""
        bucket, scope, collection = _parsed(keyspace)
        if bucket not in self.buckets():
            self.call("POST", BUCKETS, data={"name": bucket})
        scopes, path = self.scopes(bucket), f"{BUCKETS}/{path_segment(bucket)}/scopes"
        if scope not in scopes:
            self.call("POST", path, data={"name": scope})
        if collection not in scopes.get(scope, []):
            self.call("POST", f"{path}/{path_segment(scope)}/collections", data={"name": collection})

    def put(self, keyspace: Keyspace | str, key: str, value: Any, *, expiry: int = 0) -> None:
        """Store bytes as they are, and any other value as JSON.

        `expiry` is in seconds from now up to 30 days, and Unix time above that.
        """
        body = value if isinstance(value, bytes) else encode(value)
        form = f"expiry={expiry:d}&value={quote(body, safe='')}"
        self.call("POST", document_path(keyspace, key), content=form)

    def get(self, keyspace: Keyspace | str, key: str) -> Any:
        """The document's value (bytes if it is not JSON), or None if there is no such document."""
        try:
            found = self.call("GET", document_path(keyspace, key))
        except ClientError as error:
            if error.status == 404 and str(error).startswith("Document"):
                return None
            raise
        return (
            msgspec.json.decode(found["json"]) if "json" in found else msgspec.convert(found["base64"], bytes)
        )

    def delete(self, keyspace: Keyspace | str, key: str) -> None:
        """Raises ClientError, with status 404, if there is no such document."""
        self.call("DELETE", document_path(keyspace, key))

    def query(self, statement: str, /, *positional: Any, **named: Any) -> list[Any]:
        """The rows of a SQL++ statement. The arguments are its `$1`, `$2`… and its `$name`s."""
        return self.rows(statement_request(statement, positional, named))

    def transaction(
        self, logic: Callable[[Transaction], T], *, scope: str | None = None, timeout: float = 15
    ) -> T:
        """Commit what `logic` does, and return its result. If it raises, nothing is written.

        After a conflict it is called again, for up to `timeout` seconds, so it should have no other effects.
        `scope` is the BUCKET.SCOPE of collections that are named alone.
        """
        return run_transaction(self.rows, logic, scope, timeout)

    def changes(
        self,
        keyspace: Keyspace | str,
        *,
        since: str = "now",
        follow: bool = True,
        filter: str | None = None,
        subscription: str | None = None,
        patience: float = 600,
    ) -> ChangeStream:
        """Every change of a collection since "now", "start" or a cursor, in order for each key.

        `filter` is a SQL++ condition on `id`, `operation`, `document` and `previous`. A `subscription` keeps
        the place on the server. A lost connection is tried again for `patience` seconds.
        """
        given = {"follow": follow, "filter": filter, "subscription": subscription}
        options = {name: value for name, value in given.items() if value is not None}
        place = subscription_path(keyspace, subscription) if subscription else ""
        return ChangeStream(self, f"{collection_path(keyspace)}/changes", since, options, place, patience)

    @overload
    def on_change(  # type: ignore[overload-overlap]  # False is an int too
        self, keyspace: str, *, batch: Literal[False] = False, **options: Unpack[HandlerOptions]
    ) -> Callable[[OnChange], OnChange]: ...

    @overload
    def on_change(
        self, keyspace: str, *, batch: int, **options: Unpack[HandlerOptions]
    ) -> Callable[[OnChanges], OnChanges]: ...

    def on_change(
        self, keyspace: str, *, batch: int = False, **options: Unpack[HandlerOptions]
    ) -> Callable[[Any], Any]:
        """Declare `function(change, tx)` a handler of every change of a collection. `tidemill run` runs it.

        With `batch`, True or the most changes in a call, it takes a list of them. No request is sent yet.
        """

        def declare(function: Any) -> Any:
            size = USUAL_BATCH_CHANGES if batch is True else int(batch)
            named: dict[str, Any] = {"name": getattr(function, "__name__", ""), **options}
            handler = Handler(function, str(_parsed(keyspace)), size, **named)
            if loading := LOADING.get():
                loading.declared.append((self, handler))
            else:
                self.add_handler(handler)
            return function

        return declare

    def add_handler(self, handler: Handler) -> None:
        """What `on_change` does with each."""
        check_distinct([*self._handlers, handler])
        self._handlers.append(handler)

    def run(self, stop: threading.Event | None = None) -> None:
        """Run this client's handlers until the event is set or KeyboardInterrupt, as `tidemill run` does."""
        from tidemill.client.handlers.consumer import Consumer
        from tidemill.client.handlers.running import run_consumers

        if not self._handlers:
            raise ClientError(
                "There is no handler to run. A file for `tidemill run` does not call `run` itself"
            )
        run_consumers([Consumer(self, handler) for handler in self._handlers], stop or threading.Event())

    def rows(self, request: dict[str, Any]) -> list[Any]:
        """The results of any request to the query service."""
        headers = {"Content-Type": "application/json"}
        reply = self.call("POST", QUERY_SERVICE, content=encode(request), headers=headers)
        if reply["status"] != "success":
            raise ClientError(_reason(reply), body=reply)
        return list(reply["results"])


def _body(reply: httpx.Response) -> Any:
    is_json = "json" in reply.headers.get("Content-Type", "")
    return msgspec.json.decode(reply.content) if is_json and reply.content else reply.text


def _reason(body: Any) -> str:
    """The cause, from any of the APIs' error replies."""
    if isinstance(body, list):
        return "; ".join(map(_reason, body))
    if not isinstance(body, dict):
        return str(body)
    field = next((name for name in ("msg", "reason", "description", "errors", "error") if name in body), None)
    return _reason(body[field] if field else list(body.values()))

"""Subscriptions as the command line and the test fixture use them."""

from dataclasses import dataclass
from typing import Any, Self

from tidemill.client.errors import ClientError
from tidemill.client.functions import Function, HasDeadLetters
from tidemill.client.http import Client, subscription_path


def subscriptions_of(client: Client) -> list[dict[str, Any]]:
    """The status of each that the user may see."""
    return list(client.call("GET", "/tidemill/subscriptions")["subscriptions"])


@dataclass(frozen=True)
class Subscription(HasDeadLetters):
    """A subscription on the server, which may not exist yet."""

    client: Client
    keyspace: str
    name: str

    @classmethod
    def matching(cls, client: Client, text: str, *, handlers_only: bool = False) -> list[Self]:
        """Those that NAME or KEYSPACE/NAME could mean."""
        return [
            cls(client, it["keyspace"], it["name"])
            for it in subscriptions_of(client)
            if text in (it["name"], f"{it['keyspace']}/{it['name']}") and (it["handler"] or not handlers_only)
        ]

    @classmethod
    def find(cls, client: Client, text: str, *, handlers_only: bool = False) -> Self:
        found = cls.matching(client, text, handlers_only=handlers_only)
        if len(found) == 1:
            return found[0]
        if found:
            raise ClientError(f"Several subscriptions are called {text}: say {' or '.join(map(str, found))}")
        raise ClientError(
            f"There is no subscription {text!r}. `tidemill subscription list` shows those that exist."
        )

    def __str__(self) -> str:
        return f"{self.keyspace}/{self.name}"

    @property
    def path(self) -> str:
        return subscription_path(self.keyspace, self.name)

    def call(self, method: str, tail: str = "", *, json: Any = None, **query: Any) -> Any:
        return self.client.call(method, self.path + tail, json=json, params=query)

    def step(self, step: str) -> None:
        """Pause or resume a handler."""
        self.call("PUT", json={"paused": step == "pause"})


def function_or_handler(client: Client, text: str) -> Function | Subscription:
    """Where both have the name, the Python handler is KEYSPACE/NAME."""
    try:
        return Function.find(client, text)
    except ClientError:
        if not Subscription.matching(client, text, handlers_only=True):
            raise
    return Subscription.find(client, text, handlers_only=True)

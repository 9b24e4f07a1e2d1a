"""Python handlers in a test. They run on its own thread, whenever it waits for the server to be idle."""

import sys
from collections.abc import Callable
from pathlib import Path

from tidemill.client import Client, ClientError
from tidemill.client.handlers.consumer import Consumer
from tidemill.client.handlers.definition import Handler


class SteppingClient(Client):
    """A handler that is declared on it is subscribed at once."""

    def __init__(self, url: str, user: str, password: str) -> None:
        super().__init__(url, user, password)
        self.consumers: dict[tuple[str, str], Consumer] = {}

    def add_handler(self, handler: Handler) -> None:
        """It takes the place of an earlier one of its name, as new code does."""
        self.ensure(handler.keyspace)
        consumer = self.consumers[handler.keyspace, handler.name] = Consumer(self, handler)
        consumer.subscribe()

    def load(self, folder: Path, load: Callable[[], list[tuple[Client, Handler]]]) -> None:
        """The modules that it imports from the folder are forgotten, so that the next test gets its own."""
        path, modules, folder = sys.path.copy(), set(sys.modules), folder.resolve()
        try:
            for _, handler in load():
                self.add_handler(handler)
        finally:
            sys.path[:] = path
            for name in sys.modules.keys() - modules:
                module = vars(sys.modules[name])
                file = Path(module.get("__file__") or next(iter(module.get("__path__", ())), "/"))
                if (
                    file.is_relative_to(folder)
                    and "site-packages" not in file.parts
                    and not name.startswith("tidemill.")
                ):
                    del sys.modules[name]

    def step(self) -> bool:
        """Give each handler a batch, and say whether any had one."""
        had_work = False
        for name, consumer in list(self.consumers.items()):
            try:
                batch = consumer.take()
            except ClientError as error:
                if error.status != 404:
                    raise
                del self.consumers[name]  # The test has removed it, or its collection.
            else:
                if batch is not None:
                    consumer.handle(batch)
                    had_work = True
        return had_work

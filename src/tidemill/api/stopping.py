"""Stopping a long request with a second one, so that the first can still say how far it got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from tidemill.api.web import if_client_leaves, principal


class Stoppable:
    """The requests under way on this node, by their owners and the ids that those gave them."""

    def __init__(self) -> None:
        self._running: dict[object, tuple[web.Request, str | None, Callable[[], object]]] = {}

    @contextmanager
    def running(self, request: web.Request, name: str | None, stop: Callable[[], object]) -> Iterator[None]:
        """During the block, `stop` is called if the request's owner asks for that, or leaves."""
        self._running[entry := object()] = request, name, stop
        try:
            with if_client_leaves(request, stop):
                yield
        finally:
            del self._running[entry]

    async def stop(self, request: web.Request) -> web.Response:
        wanted, owner = request.match_info["id"], principal(request).identity
        stops = [
            stop
            for running, name, stop in self._running.values()
            if name == wanted and principal(running).identity == owner
        ]
        if not stops:
            raise web.HTTPNotFound(text="You have no request of that id under way on this node")
        for stop in stops:
            stop()
        return web.Response(status=202)

"""An endpoint for sends that fails now and then, and remembers what it accepted."""

import json
import random
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, groupby

FAILURE_RATE = 0.05

_receivers, _numbers = {}, count()


class Receiver:
    def __init__(self, seed):
        path = f"/{next(_numbers)}"
        self.url, _receivers[path] = f"http://127.0.0.1:{_server().server_port}{path}", self
        self._chance, self._accepted = random.Random(seed), defaultdict(list)

    def take(self, idempotency_key, message):
        if self._chance.random() < FAILURE_RATE:
            return 503
        self._accepted[message["id"]].append((idempotency_key, message["n"]))
        return 200

    def messages(self):
        """For each key, what a receiver has that skips the idempotency keys it knows."""
        return {key: [n for _, n in dict.fromkeys(all)] for key, all in self._accepted.items()}

    def late_repeats(self):
        """The keys of which a send came again after a later one."""
        return [key for key, all in self._accepted.items() if len(list(groupby(all))) > len(set(all))]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError, ValueError):  # The sender was killed.
            super().handle()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(_receivers[self.path].take(self.headers["Idempotency-Key"], message))
        self.send_header("Content-Length", "0")
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@cache
def _server():
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server

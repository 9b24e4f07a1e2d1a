import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from handlers import Project


@pytest.fixture
def project(client, bucket):
    return Project(client, bucket)


@pytest.fixture
def endpoint():
    """Starts HTTP servers on loopback. `answer(request)` returns a status, headers and a body."""
    servers = []

    def start(answer=lambda request: (200, {}, {})):
        received = []

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                received.append(
                    SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
                )
                status, headers, content = answer(received[-1])
                if not isinstance(content, bytes):
                    headers, content = (
                        {"Content-Type": "application/json", **headers},
                        json.dumps(content).encode(),
                    )
                self.send_response_only(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = respond

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return SimpleNamespace(url=f"http://127.0.0.1:{servers[-1].server_port}", received=received)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

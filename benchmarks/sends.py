"""How many sends a second reach an endpoint on loopback, from the deploy call to the last one's commit."""

import argparse
import asyncio
import base64
import multiprocessing
import socket
import time

from harness import cpu_seconds, load, show, tidemill

# isort: split
from handlers import Project

HANDLER = """function OnUpdate(order, meta) {
  for (let step = 0; step < SENDS; step++) {
    tidemill.send("POST", hook, { path: "/orders", body: { step, order } });
  }
}"""
SECRET = "whsec_" + base64.b64encode(bytes(32)).decode()


def accept_everything(listener, received):
    """The least that an HTTP server can do, so that it leaves the processors to the sender."""

    class Endpoint(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.unread = transport, b""

        def data_received(self, data):
            self.unread += data
            head, ended, body = self.unread.partition(b"\r\n\r\n")
            if ended and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
                self.unread = b""
                received.value += 1
                self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    async def serve():
        await (await asyncio.get_running_loop().create_server(Endpoint, sock=listener)).serve_forever()

    asyncio.run(serve())


def measure(server, name, hook, received, keys, each):
    project, total = Project(server.client, name), keys * each
    orders = ((f"o{n:08}", {"customer": f"c{n % 1000}", "cents": n, "status": "paid"}) for n in range(keys))
    load(server, project.keyspace("src"), orders)
    received.value, cpu, started = 0, cpu_seconds(server.process.pid), time.perf_counter()
    project.deploy(HANDLER, curl=[hook], constants={"SENDS": str(each)})
    while received.value < total or project.stats()["sends_accepted"] < total:
        time.sleep(0.01)
    seconds, cpu = time.perf_counter() - started, cpu_seconds(server.process.pid) - cpu
    assert received.value == total
    return f"{total:,}", f"{total / seconds:,.0f}/s", f"{cpu / total * 1e6:,.0f} µs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sends", type=int, default=30_000)
    count = parser.parse_args().sends
    listener, received = socket.create_server(("127.0.0.1", 0), backlog=1024), multiprocessing.RawValue("q")
    multiprocessing.Process(target=accept_everything, args=(listener, received), daemon=True).start()
    hook = {"value": "hook", "hostname": f"http://127.0.0.1:{listener.getsockname()[1]}"}
    cases = {
        "One for each key": (hook, count, 1),
        "The same, signed": (hook | {"signing_secret": SECRET}, count, 1),
        "Ten for each key": (hook, count // 10, 10),
        "All of one key": (hook, 1, count // 50),
    }
    with tidemill() as server:
        rows = [
            [name, *measure(server, f"b{number}", binding, received, keys, each)]
            for number, (name, (binding, keys, each)) in enumerate(cases.items())
        ]
    show("tidemill.send() to an endpoint on loopback", ["Case", "Sends", "Rate", "CPU time of each"], rows)


if __name__ == "__main__":
    main()

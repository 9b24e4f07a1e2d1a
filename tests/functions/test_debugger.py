import itertools
import json

import httpx
import pytest
from handlers import API
from websockets.sync.client import connect

from tidemill.client import ClientError
from tidemill.client.function_files import read_code
from tidemill.functions.source_map import SourceMap

CODE = """function OnUpdate(doc, meta) {
  const doubled = doc.n * 2;
  createTimer(Later, new Date(Date.now() + doc.wait), "r", {doubled});
  dst[meta.id] = doubled;
}
function Later(context) {
  const tripled = context.doubled * 3;
  dst.later = tripled;
}"""


class DevTools:
    def __init__(self, socket):
        self.socket, self.ids, self.pauses = socket, itertools.count(), []
        self.send("Debugger.enable")
        self.send("Runtime.runIfWaitingForDebugger")

    def receive(self):
        message = json.loads(self.socket.recv(30))
        if message.get("method") == "Debugger.paused":
            self.pauses.append(message["params"]["callFrames"][0])
        return message

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": (number := next(self.ids)), "method": method, "params": params}))
        while (message := self.receive()).get("id") != number:
            pass
        return message["result"]

    def paused(self):
        while not self.pauses:
            self.receive()
        return self.pauses.pop(0)

    def read_at(self, line, name):
        """From the halt at an invocation's start, run to a line and read a variable."""
        script = self.paused()["location"]["scriptId"]
        assert (
            "const doubled = doc.n * 2;"
            in self.send("Debugger.getScriptSource", scriptId=script)["scriptSource"]
        )
        self.send("Debugger.setBreakpoint", location={"scriptId": script, "lineNumber": line - 1})
        self.send("Debugger.resume")
        frame = self.paused()
        assert frame["location"]["lineNumber"] == line - 1
        found = self.send("Debugger.evaluateOnCallFrame", callFrameId=frame["callFrameId"], expression=name)
        self.socket.send(json.dumps({"id": next(self.ids), "method": "Debugger.resume"}))
        return found["result"]["value"]


@pytest.fixture
def start(project):
    project.deploy(CODE)
    request = {"params": {"name": project.name}}
    with pytest.raises(ClientError, match="debugger is off"):
        project.client.call("POST", "/_p/event/startDebugger/", **request)
    project.client.call("POST", f"{API}/config", json={"enable_debugger": True})
    yield lambda: project.client.call("POST", "/_p/event/startDebugger/", **request)["websocket"]
    project.client.call("POST", f"{API}/config", json={"enable_debugger": False})


def test_devtools_stops_at_a_breakpoint_and_reads_a_variable(project, start):
    address = start()
    assert address.startswith("ws://127.0.0.1:")
    listing = httpx.get(httpx.URL(address).copy_with(scheme="http", path="/json/list"), trust_env=False)
    assert address.rpartition("/")[2] not in listing.text
    project.put("src/k", {"n": 21, "wait": 1e7})
    with connect(address, proxy=None) as socket:
        assert DevTools(socket).read_at(4, "doubled") == 42
        project.expect("dst/k", 42)


def test_a_module_halts_at_a_line_of_its_own_file(project, start, tmp_path):
    (tmp_path / "main.ts").write_text('export { OnUpdate } from "./lib.ts";')
    (tmp_path / "lib.ts").write_text(
        "type A = 1;\n\nexport function OnUpdate() {\n  dst.url = new URL('a:b');\n}"
    )
    project.deploy(read_code(tmp_path / "main.ts")[0])
    address = start()
    project.put("src/k", {})
    with connect(address, proxy=None) as socket:
        tools = DevTools(socket)
        halt = tools.paused()["location"]
        source_map = SourceMap.of(
            tools.send("Debugger.getScriptSource", scriptId=halt["scriptId"])["scriptSource"]
        )
        origin = source_map.origin(halt["lineNumber"], halt["columnNumber"])
        assert (source_map.sources[origin.source], origin.line + 1) == ("lib.ts", 3)
        socket.send(json.dumps({"id": 99, "method": "Debugger.resume"}))
        project.expect("dst/url", "a:b")


def test_a_timer_can_be_debugged(project, start):
    project.deploy(
        CODE + "\nfunction OnDeploy() { createTimer(Later, new Date(Date.now() + 3000), 'r', {doubled: 2}); }"
    )
    with connect(start(), proxy=None) as socket:
        assert DevTools(socket).read_at(8, "tripled") == 6
        project.expect("dst/later", 6)


def test_stopping_the_debugger_lets_the_invocation_run(project, start):
    start()
    project.put("src/k", {"n": 1, "wait": 1e7})
    project.client.call("POST", "/_p/event/stopDebugger/", params={"name": project.name})
    project.expect("dst/k", 2)

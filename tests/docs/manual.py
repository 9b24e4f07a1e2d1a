"""The manual's pages, and the examples in them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from servers import PASSWORD, USER

from tidemill.api.ports import Ports

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^```\w*\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def page(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()


def example(name, holding):
    """The one code block of a page that holds a text."""
    [block] = [block for block in _BLOCK.findall(page(name)) if holding in block]
    return block


def prose(text):
    return _BLOCK.sub("", text)


def code(text):
    """All that is set as code, in blocks or within a line."""
    return "\n".join(_BLOCK.findall(text) + re.findall(r"`([^`\n]+)`", prose(text)))


def aimed_at(server, text):
    """The example with this server's ports in place of the usual ones."""
    usual = Ports.with_offset(0)
    for name in ("management", "query", "elastic"):
        address = rf"(localhost|127\.0\.0\.1):{getattr(usual, name)}"
        text = re.sub(address, f"127.0.0.1:{getattr(server.ports, name)}", text)
    return text


def shell(server, script):
    """Runs commands until one fails, and returns what they printed."""
    script = aimed_at(server, script).replace("uv run ", "").replace(f"-u {USER} ", f"-u {USER}:{PASSWORD} ")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = server.env | {"PATH": path, "no_proxy": "127.0.0.1"}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout

"""The tutorial, followed from its first block to its last."""

import json
import re
from pathlib import Path

from docs.manual import ROOT, page, shell
from servers import eventually

BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<text>.*?)^```\n", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"^(?:Add to )?`(?P<name>[\w./]+)`:\n\n\Z", re.MULTILINE)
OUTPUT = ("json", "text")


def steps():
    """Each block with the file that it goes into, or else the block that shows what it prints."""
    text = page("tutorial")
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block["language"] not in OUTPUT:
            file = FILE.search(text[: block.start()])
            output = following if following and following["language"] in OUTPUT else None
            yield block["text"], file and file["name"], output


def expect(server, commands, output):
    """Functions run after the write, so a reader who is too quick asks again."""
    if output["language"] == "json":
        eventually(lambda: json.loads(shell(server, commands)), json.loads(output["text"]))
    else:
        eventually(lambda: output["text"].strip() in shell(server, commands))


def test_following_it(own_server, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("tutorial"))
    monkeypatch.setitem(own_server.env, "COLUMNS", "200")
    for text, name, output in steps():
        if name:
            Path(name).parent.mkdir(exist_ok=True)
            with Path(name).open("a") as file:
                file.write(text)
        elif output:
            expect(own_server, text, output)
        else:
            shell(own_server, text)
    assert own_server.client.get("shop.sales.totals", "bob") == {"orders": 1, "cents": 2500}


def test_its_code_is_the_shops():
    code = {name: text for text, name, _ in steps() if name and name.endswith(".ts")}
    assert code
    assert code == {name: (ROOT / "examples/shop" / name).read_text() for name in code}

"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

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

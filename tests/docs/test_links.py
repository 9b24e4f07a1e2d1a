"""Every page can be found, and every link between files leads somewhere."""

import re

import pytest
from docs.manual import PAGES, ROOT, page, prose


def links(text):
    outside_code = re.sub(r"`[^`\n]*`", "", prose(text))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", outside_code) if "://" not in link]


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "path", [*PAGES, *sorted(ROOT.glob("examples/*/*.md"))], ids=lambda path: str(path.relative_to(ROOT))
)
def test_links_resolve(path):
    assert [link for link in links(path.read_text()) if not resolves(link, path)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(page("README").partition("## Manual")[2])}
    assert set(PAGES) - listed == {ROOT / "README.md"}

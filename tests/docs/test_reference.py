"""What the product offers is listed from the running code, and must be in the manual."""

import re

import msgspec
import typer
from docs.manual import PAGES, ROOT, code, page
from handlers import Project

from tidemill.cli.main import COMMANDS, app
from tidemill.functions.settings import Config, Settings

MANUAL = "\n".join(path.read_text() for path in PAGES)


def missing(names, text):
    """The names that the text does not set as code."""
    assert names
    written = code(text)
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", written)]


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield path, command
    if isinstance(command, typer.core.TyperGroup):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*path, name))


def test_every_command():
    assert missing(COMMANDS, page("command-line").partition("\n## ")[0]) == []
    pages = {"function": "command-line", "view": "views", "user": "security", "subscription": "changes"}
    pages["materialized"] = "materialized-views"
    for path, _ in commands():
        if len(path) > 1:
            assert missing(path[-1:], page(pages[path[0]])) == [], path


def test_every_option_and_its_variable():
    # The page on views sends its reader to --help for their options.
    options = [p for path, command in commands() for p in command.params]
    options = [option for option in options if option.opts[0].startswith("-")]
    assert [o.opts for o in options if (names := o.opts + o.secondary_opts) == missing(names, MANUAL)] == []
    assert missing([option.envvar for option in options if option.envvar], MANUAL) == []


def test_every_setting_with_an_effect():
    source = (ROOT / "src/tidemill/functions/settings.py").read_text()
    effective = source.partition("# Stored and returned")[0]
    names = [field.name for field in msgspec.structs.fields(Settings) if f" {field.name}:" in effective]
    assert missing(names, page("functions").partition("## Settings")[2]) == []
    assert missing(Config.__struct_fields__, page("functions-api")) == []


def test_every_built_in_of_a_handler(client, bucket):
    project = Project(client, bucket)
    # JavaScript's own globals are not enumerable.
    listing = """function OnUpdate() {
        const { MutateInSpec, LookupInSpec } = couchbase;
        dst.names = [globalThis, couchbase, MutateInSpec, LookupInSpec].flatMap(Object.keys);
    }"""
    trial = {"function": project.definition(listing), "id": "k", "doc": {}}
    [write] = client.call("POST", "/_p/event/api/v1/try", json=trial)["writes"]
    assert {"createTimer", "mutateIn", "arrayAppend"} < set(write["doc"])
    assert missing(write["doc"], page("functions")) == []

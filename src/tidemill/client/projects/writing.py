"""Writing a project's files: a starter, or what a server has."""

import re
from importlib.resources import files as package_files
from pathlib import Path

import tomli_w

from tidemill.client.errors import ClientError
from tidemill.client.files import PROJECT_FILE
from tidemill.client.http import Client
from tidemill.client.projects.kind import Files
from tidemill.client.projects.kinds import KINDS
from tidemill.client.projects.plan import INVENTORIES
from tidemill.values.json import Json

_STARTER = Path(__file__).with_name("starter")


def create(folder: Path) -> list[str]:
    """Returns the names of the files."""
    files = Files()
    for template in sorted(_STARTER.rglob("*.template")):
        text = template.read_text("utf-8").replace("PROJECT_NAME", _name_of(folder))
        files[str(template.relative_to(_STARTER).with_suffix(""))] = text
    files["tidemill.d.ts"] = package_files("tidemill").joinpath("functions/tidemill.d.ts").read_text("utf-8")
    return _write(folder, files, "Nothing was written.", overwrite=False)


def pull(client: Client, folder: Path, *, overwrite: bool = False) -> list[str]:
    """Write every definition that the server has. Returns the names of the files."""
    known = list(client.call("GET", INVENTORIES))
    files = Files()
    document: dict[str, Json] = {"name": known[0] if len(known) == 1 else _name_of(folder)}
    for kind in (kind(client) for kind in KINDS):
        for name, definition in sorted(kind.worth_pulling().items()):
            table = document.setdefault(kind.section, {})
            key = name
            if kind.in_collection:
                keyspace, _, key = name.partition("/")
                table = table.setdefault(keyspace, {})
            table[key] = kind.pulled(name, definition, files)
    files[PROJECT_FILE] = tomli_w.dumps(_escaped(document))
    return _write(folder, files, "Add --force to overwrite it.", overwrite=overwrite)


def _name_of(folder: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name).strip("-")[:100] or "project"


def _escaped(value: Json) -> Json:
    """So that nothing is taken for a variable when it is read again."""
    if isinstance(value, dict):
        return {_escaped(key): _escaped(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_escaped, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


def _write(folder: Path, files: Files, advice: str, *, overwrite: bool) -> list[str]:
    for name in files:
        if (folder / name).exists() and not overwrite:
            raise ClientError(f"{folder / name} exists already. {advice}")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return sorted(files)

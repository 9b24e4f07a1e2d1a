"""`tidemill.toml`, with the values of one environment filled in."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.files import PROJECT_FILE, project_folder, read_text
from tidemill.values.json import Json, JsonError, dumps, loads

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)\}")


class Environment(msgspec.Struct, forbid_unknown_fields=True):
    url: str | None = None
    user: str | None = None
    variables: dict[str, Any] = {}


class _Header(msgspec.Struct):
    name: str
    variables: dict[str, Any] = {}
    environments: dict[str, Environment] = {}


@dataclass
class Project:
    folder: Path
    locked: bool = False  # whether a package that the lock file lacks is an error
    name: str = ""
    url: str | None = None
    user: str | None = None
    sections: dict[str, Json] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)  # what came from environment variables, not to be shown
    files: set[Path] = field(default_factory=set)  # all that have been read, or looked for

    @classmethod
    def load(cls, start: Path, environment: str | None = None, *, locked: bool = False) -> Self:
        """The project in that folder, or in the nearest one above it."""
        if (folder := project_folder(start)) is None:
            raise ClientError(
                f"There is no {PROJECT_FILE} in {start} or above it. `tidemill init` makes one."
            )
        try:
            document = tomllib.loads(read_text(folder / PROJECT_FILE))
            header = msgspec.convert(document, _Header)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise ClientError(f"{PROJECT_FILE}: {error}") from None
        if environment is not None and environment not in header.environments:
            known = ", ".join(header.environments) or "none"
            raise ClientError(f"{PROJECT_FILE} has no environment {environment!r}. It has: {known}")
        chosen = header.environments[environment] if environment else Environment()
        project = cls(folder, locked, files={folder / PROJECT_FILE})
        variables = header.variables | chosen.variables
        project.name, project.url, project.user = project._filled(
            [header.name, chosen.url, chosen.user], variables
        )
        if not re.fullmatch(r"\w[\w.-]{0,99}", str(project.name)):
            raise ClientError(
                f"{PROJECT_FILE}: the name must be 1 to 100 letters, digits or the characters _ . -"
            )
        sections = {name: value for name, value in document.items() if name not in _Header.__struct_fields__}
        project.sections = project._filled(sections, variables)
        return project

    def path(self, name: str) -> Path:
        self.files.add(self.folder / name)
        return self.folder / name

    def inlined(self, value: Json) -> Json:
        """What `{ file = "NAME" }` stands for: the value in a .json file, or the text of any other."""
        if not (isinstance(value, dict) and list(value) == ["file"] and isinstance(value["file"], str)):
            return value
        text = read_text(self.path(value["file"]))
        try:
            return loads(text) if value["file"].lower().endswith(".json") else text
        except JsonError as error:
            raise ClientError(f"{value['file']} is not JSON: {error}") from None

    def _filled(self, value: Json, variables: dict[str, Any]) -> Json:
        if isinstance(value, dict):
            return {str(self._filled(k, variables)): self._filled(v, variables) for k, v in value.items()}
        if isinstance(value, list):
            return [self._filled(each, variables) for each in value]
        if not isinstance(value, str):
            return msgspec.to_builtins(value)  # a date becomes its text
        if (whole := _REFERENCE.fullmatch(value)) and whole[1] is not None:
            return self._variable(whole[1], variables)  # which keeps its type

        def text_of(reference: re.Match[str]) -> str:
            found = "${" if reference[1] is None else self._variable(reference[1], variables)
            return found if isinstance(found, str) else dumps(found).decode()

        return _REFERENCE.sub(text_of, value)

    def _variable(self, name: str, variables: dict[str, Any]) -> Json:
        if name.startswith("env:"):
            return self.secret(name.removeprefix("env:"))
        if name not in variables:
            raise ClientError(
                f"{PROJECT_FILE}: ${{{name}}} has no value. Give it one under [variables], "
                f"or write $${{{name}}} for the text itself"
            )
        return self._filled(variables[name], {other: v for other, v in variables.items() if other != name})

    def secret(self, variable: str) -> str:
        if not (value := os.environ.get(variable)):
            raise ClientError(f"The environment variable {variable} is not set")
        self.secrets.add(value)
        return value

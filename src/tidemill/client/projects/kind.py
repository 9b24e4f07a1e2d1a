"""What a project needs to know of one kind of definition."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, TypeVar

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.http import Client
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import DEFAULT, Keyspace
from tidemill.values.json import Json, dumps

T = TypeVar("T")

STAYS_PAUSED = "is paused, and stays so until `tidemill function resume`"

Reference = tuple[str, str]
"""A kind's section, and a definition's name."""


class Files(dict[str, str]):
    """The text of the files that `tidemill pull` will write, by their paths in the project."""

    def add(self, folder: str, name: str, extension: str, content: Json) -> dict[str, str]:
        """Returns the table that refers to the new file. Content that is not text is written as JSON."""
        stem = re.sub(r"[^\w-]+", "_", name)[:100]
        while any(path.lower() == f"{folder}/{stem}.{extension}".lower() for path in self):
            stem += "_"
        text = content if isinstance(content, str) else msgspec.json.format(dumps(content)).decode() + "\n"
        self[f"{folder}/{stem}.{extension}"] = text
        return {"file": f"{folder}/{stem}.{extension}"}


class Kind(ABC):
    """A definition is JSON, in the same form whether the project declares it or a server has it."""

    section: ClassVar[str]  # its table in tidemill.toml
    noun: ClassVar[str]
    in_collection: ClassVar[bool] = False  # it is declared as SECTION.KEYSPACE.NAME, and named KEYSPACE/NAME
    holds_documents: ClassVar[bool] = (
        False  # so it is removed only on request, and only if the project made it
    )
    goes_with_collection: ClassVar[bool] = False  # it does not keep its collection from being dropped
    removed_first: ClassVar[bool] = False  # because it could clash with what takes its place
    only_added_to: ClassVar[bool] = False  # so a project loses nothing of one that was made by hand

    def __init__(self, client: Client) -> None:
        self.client = client
        self.known: set[Reference] = set()  # all that the server has or the project declares, once planned

    def faults_of_container(self, *path: str) -> Iterator[str]:
        """Why that bucket or scope will not exist."""
        names = (Keyspace.parse(name) for section, name in self.known if section == "collections")
        if not any(path in (keyspace[: len(path)], (keyspace.bucket, DEFAULT)) for keyspace in names):
            yield f"Neither the server nor [collections] has a collection in {'.'.join(path)}"

    def named(self, key: str) -> str:
        """The one spelling of a name."""
        return key

    @abstractmethod
    def declared(self, project: Project, name: str, entry: Json) -> Json:
        """The definition that a table of tidemill.toml stands for. Raises if it is wrong in itself."""

    @abstractmethod
    def stored(self) -> dict[str, Json]:
        """All that the server has, by name."""

    @abstractmethod
    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        """Create or replace it. After an interruption, `current` may be what is wanted already."""

    @abstractmethod
    def remove(self, name: str, current: Json) -> None: ...

    def prepare(self, changed: dict[str, Json]) -> None:
        """Make way for definitions that the server would refuse one by one, in whatever order."""
        return

    def worth_pulling(self) -> dict[str, Json]:
        return self.stored()

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        """The opposite of `declared`."""
        return files.add(self.section, name, "json", definition)

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        return [("collections", name.partition("/")[0])] if self.in_collection else []

    def provides(self, name: str) -> Iterable[Reference]:
        """What else it is, for those that need that."""
        return []

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        """The two, such that they are equal if there is nothing to do."""
        return wanted, current

    def secrets(self, definition: Json) -> list[str]:
        """What the server keeps of it and does not show."""
        return []

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        """What is lost by a change or removal."""
        return None

    def notice(self, wanted: Json, current: Json) -> str | None:
        """A difference that is left as it is."""
        return None

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        """Each name, with why the server would refuse it. For checks that are costly, or need the server."""
        return []


def parsed(entry: Json, form: type[T]) -> T:
    try:
        return msgspec.convert(entry, form)
    except msgspec.ValidationError as error:
        raise ClientError(str(error)) from None


def split(name: str) -> tuple[Keyspace, str]:
    keyspace, _, rest = name.partition("/")
    return Keyspace.parse(keyspace), rest


def objects_in(value: Json) -> Iterator[dict[str, Json]]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value

"""The difference between a project and a server, and the steps that remove it.

The server keeps an inventory of what each project manages. A definition enters it before it is made and
leaves it after it is removed, so a run that stops anywhere leaves nothing that the next cannot account for.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from tidemill.client.errors import ClientError
from tidemill.client.files import PROJECT_FILE
from tidemill.client.http import Client, path_segment
from tidemill.client.projects.kind import Kind, Reference, parsed
from tidemill.client.projects.kinds import KINDS
from tidemill.client.projects.project import Project
from tidemill.documents.errors import DocumentError
from tidemill.documents.keyspace import Keyspace
from tidemill.functions.errors import FunctionError
from tidemill.painless.errors import ElasticError
from tidemill.query.errors import QueryError
from tidemill.values.json import Json, dumps
from tidemill.workers import ScriptError

INVENTORIES = "/tidemill/projects"
SHOWN_CHARACTERS = 60

_REFUSALS = (ClientError, DocumentError, ElasticError, FunctionError, QueryError, ScriptError, OSError)


@dataclass
class Change:
    action: Literal["create", "update", "remove"]
    kind: Kind
    name: str
    wanted: Json = field(repr=False)
    current: Json = field(repr=False)
    details: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.action} {self.kind.noun} {self.name}"


class Plan:
    """Making one checks the whole project and changes nothing. It raises ClientError with the faults."""

    def __init__(
        self, client: Client, project: Project, *, drop_collections: bool = False, adopt: bool = False
    ) -> None:
        self.changes: list[Change] = []
        self.kept: list[Change] = []  # removals that would delete documents, and were not asked for
        self.notices: list[str] = []
        self._client, self._project, self._adopt = client, project, adopt
        self._kinds = {kind.section: kind(client) for kind in KINDS}
        self._faults: list[str] = []
        self._wanted = dict(self._declarations())
        self._raise_faults()
        self._others = client.call("GET", INVENTORIES)
        self._saved = self._others.pop(project.name, {"revision": 0, "definitions": {}})
        self._inventory: dict[Reference, Json] = {
            (section, name): entry
            for section, entries in self._saved["definitions"].items()
            for name, entry in entries.items()
        }
        self._stored = {
            (section, name): definition
            for section, kind in self._kinds.items()
            for name, definition in kind.stored().items()
        }
        known = {it for reference in self._stored | self._wanted for it in self._standing_for(reference)}
        for kind in self._kinds.values():
            kind.known = known
        removals = self._removals(drop_collections)
        self.changes += [change for change in removals if change.kind.removed_first]
        self.changes += self._creations_and_updates()
        self.changes += [change for change in removals if not change.kind.removed_first]
        self._check_references({(change.kind.section, change.name) for change in removals})
        self._ask_kinds()
        self._raise_faults()

    def apply(self) -> Iterator[Change]:
        """Make the changes. Each is yielded as it begins."""
        for reference in self._inventory.keys() - self._stored.keys() - self._wanted.keys():
            if reference[0] in self._kinds:
                del self._inventory[reference]  # someone else has removed it
        for reference in self._wanted.keys() - {(c.kind.section, c.name) for c in self.changes}:
            self._note(reference, applied=True)
        begun: set[Kind] = set()
        for change in self.changes:
            reference = change.kind.section, change.name
            yield change
            together: dict[str, Json] = {}
            if change.action != "remove" and change.kind not in begun:
                begun.add(change.kind)
                together = self._changed(change.kind)
            # A collection is claimed only as it is made, so that one made by others is never dropped.
            for name in together if not change.kind.holds_documents else ():
                self._note((change.kind.section, name), applied=False)
            if change.action != "remove":
                self._note(reference, applied=False)
            self._save_inventory()
            try:
                if together:
                    change.kind.prepare(together)
                if change.action == "remove":
                    change.kind.remove(change.name, change.current)
                    del self._inventory[reference]
                else:
                    change.kind.put(change.name, change.wanted, change.current)
                    self._note(reference, applied=True)
            except ClientError as error:
                message = (
                    f"Could not {change}: {error}\nThe changes before it were made. Apply again to go on."
                )
                raise ClientError(message, error.status, error.body) from None
        self._save_inventory()

    def _declarations(self) -> Iterator[tuple[Reference, Json]]:
        for section in self._project.sections.keys() - self._kinds.keys():
            self._faults.append(
                f"{PROJECT_FILE} cannot have [{section}]. It may have: {', '.join(self._kinds)}"
            )
        for section, kind in self._kinds.items():
            entries: dict[str, Json] = {}
            with self._noting_faults(f"[{section}]"):
                for name, entry in _entries(kind, self._project.sections.get(section, {})):
                    if name in entries:
                        raise ClientError(f"{name} is declared twice")
                    entries[name] = entry
            for name, entry in entries.items():
                with self._noting_faults(f"{kind.noun} {name}"):
                    yield (section, name), kind.declared(self._project, name, entry)

    def _removals(self, drop_collections: bool) -> list[Change]:
        left = [
            r for r in self._inventory if r in self._stored and r not in self._wanted and not self._owner(r)
        ]
        removals: list[Change] = []
        for section, name in reversed(self._in_order(left, self._stored)):
            kind, current = self._kinds[section], self._stored[section, name]
            warning = kind.warning(None, current)
            change = Change("remove", kind, name, None, current, [warning] if warning else [])
            (self.kept if kind.holds_documents and not drop_collections else removals).append(change)
        return removals

    def _creations_and_updates(self) -> Iterator[Change]:
        for reference in self._in_order(list(self._wanted), self._wanted):
            kind, name, wanted = self._kinds[reference[0]], reference[1], self._wanted[reference]
            with self._noting_faults(f"{kind.noun} {name}"):
                details = self._differences(reference) if reference in self._stored else []
                if (owner := self._owner(reference)) and (details or not kind.holds_documents):
                    raise ClientError(f"It belongs to the project {owner}")
                for other in kind.provides(name):
                    if other in self._wanted or (other in self._stored and reference not in self._stored):
                        raise ClientError(f"A {self._kinds[other[0]].noun} has that name")
                if reference not in self._stored:
                    yield Change("create", kind, name, wanted, None)
                    continue
                current = self._stored[reference]
                if reference not in self._inventory and not kind.only_added_to:
                    self._take_over(kind, name, details)
                if notice := kind.notice(wanted, current):
                    self.notices.append(f"The {kind.noun} {name} {notice}.")
                if details:
                    warning = kind.warning(wanted, current)
                    yield Change(
                        "update", kind, name, wanted, current, [*details, warning] if warning else details
                    )

    def _take_over(self, kind: Kind, name: str, details: list[str]) -> None:
        if details and not self._adopt:
            raise ClientError(
                f"The server has one that this project did not make, and it differs ({'; '.join(details)}). "
                "Choose another name, or add --adopt to replace it"
            )
        if not kind.holds_documents:
            self.notices.append(f"The project takes over the {kind.noun} {name}, which it did not make.")

    def _differences(self, reference: Reference) -> list[str]:
        kind, entry = (
            self._kinds[reference[0]],
            self._inventory.get(reference, {"applied": True, "secrets": ""}),
        )
        wanted, current = kind.comparable(self._wanted[reference], self._stored[reference])
        details = list(self._changed_fields("", wanted, current))
        if not entry["applied"]:
            return details or ["an earlier run did not finish it"]
        if entry["secrets"] != self._digest_of_secrets(reference):
            details.append("secrets")
        return details

    def _changed_fields(self, path: str, wanted: Json, current: Json) -> Iterator[str]:
        if isinstance(wanted, dict) and isinstance(current, dict):
            for name in wanted | current:
                if (name in wanted, wanted.get(name)) != (name in current, current.get(name)):
                    inner = f"{path}.{name}" if path else name
                    yield from list(self._changed_fields(inner, wanted.get(name), current.get(name))) or [
                        inner
                    ]
        elif wanted != current:
            old, new = ("none" if value is None else dumps(value).decode() for value in (current, wanted))
            # What the project does not give now may have been a secret, and so may what it gives from one.
            hidden = wanted is None or any(
                dumps(secret).decode()[1:-1] in new for secret in self._project.secrets
            )
            yield path if hidden or max(len(old), len(new)) > SHOWN_CHARACTERS else f"{path}: {old} -> {new}"

    def _in_order(self, references: list[Reference], definitions: dict[Reference, Json]) -> list[Reference]:
        """By kind, but each after those that it needs. `Kind.prepare` sees to those that need each other."""
        meeting = {need: reference for reference in references for need in self._standing_for(reference)}
        ordered: list[Reference] = []
        seen: set[Reference] = set()

        def visit(reference: Reference) -> None:
            if reference not in seen:
                seen.add(reference)
                for need in self._kinds[reference[0]].needs(reference[1], definitions[reference]):
                    visit(meeting.get(need, reference))
                ordered.append(reference)

        for reference in sorted(references, key=lambda it: list(self._kinds).index(it[0])):
            visit(reference)
        return ordered

    def _standing_for(self, reference: Reference) -> list[Reference]:
        return [reference, *self._kinds[reference[0]].provides(reference[1])]

    def _check_references(self, removed: set[Reference]) -> None:
        after = {r: d for r, d in (self._stored | self._wanted).items() if r not in removed}
        provided = {need for reference in after for need in self._standing_for(reference)}
        removed = {need for reference in removed for need in self._standing_for(reference)}
        for (section, name), definition in after.items():
            kind, is_ours = self._kinds[section], (section, name) in self._wanted
            for need in dict.fromkeys(kind.needs(name, definition) if is_ours or removed else ()):
                needed = f"{kind.noun} {name}: It needs the {self._kinds[need[0]].noun} {need[1]}"
                if need in removed and (is_ours or need[0] != "collections" or not kind.goes_with_collection):
                    self._faults.append(f"{needed}, which would be removed")
                elif is_ours and need not in provided:
                    self._faults.append(f"{needed}, which neither the server nor [{need[0]}] has")

    def _ask_kinds(self) -> None:
        for kind in self._kinds.values():
            if changed := self._changed(kind):
                removed = [it.name for it in self.changes if it.kind is kind and it.action == "remove"]
                self._faults += [f"{kind.noun} {name}: {why}" for name, why in kind.faults(changed, removed)]

    def _changed(self, kind: Kind) -> dict[str, Json]:
        return {it.name: it.wanted for it in self.changes if it.kind is kind and it.action != "remove"}

    def _owner(self, reference: Reference) -> str | None:
        section, name = reference
        return next(
            (p for p, other in self._others.items() if name in other["definitions"].get(section, {})), None
        )

    def _note(self, reference: Reference, *, applied: bool) -> None:
        was_there = reference in self._stored and reference not in self._inventory
        if not (was_there and self._kinds[reference[0]].holds_documents):
            self._inventory[reference] = {"applied": applied, "secrets": self._digest_of_secrets(reference)}

    def _digest_of_secrets(self, reference: Reference) -> str:
        if not (secrets := self._kinds[reference[0]].secrets(self._wanted[reference])):
            return ""
        return hashlib.pbkdf2_hmac(
            "sha256", dumps(secrets), dumps([self._project.name, reference]), 50_000
        ).hex()

    def _save_inventory(self) -> None:
        definitions: dict[str, dict[str, Json]] = {}
        for (section, name), entry in self._inventory.items():
            definitions.setdefault(section, {})[name] = entry
        if definitions != self._saved["definitions"]:
            self._saved = {"revision": self._saved["revision"] + 1, "definitions": definitions}
            self._client.call("PUT", f"{INVENTORIES}/{path_segment(self._project.name)}", json=self._saved)

    @contextmanager
    def _noting_faults(self, subject: str) -> Iterator[None]:
        try:
            yield
        except _REFUSALS as error:
            reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            self._faults.append(f"{subject}: {reason}")

    def _raise_faults(self) -> None:
        if self._faults:
            raise ClientError("\n".join(["Nothing was changed, because of these faults:", *self._faults]))


def _entries(kind: Kind, section: Json) -> Iterator[tuple[str, Json]]:
    for key, entry in parsed(section, dict[str, dict[str, Json]]).items():
        if kind.in_collection:
            yield from ((f"{Keyspace.parse(key)}/{name}", inner) for name, inner in entry.items())
        else:
            yield kind.named(key), entry

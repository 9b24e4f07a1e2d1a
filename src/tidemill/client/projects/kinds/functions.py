"""JavaScript functions. A definition is in the Eventing API's format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.files import BUNDLE_HEADER, LOCK_FILE
from tidemill.client.function_files import Manifest, UrlBinding, files_of, read_definitions, read_manifest
from tidemill.client.functions import EVENTING, Function, check_secrets, keyspace_in, secret_field
from tidemill.client.locks import Lock
from tidemill.client.projects.kind import STAYS_PAUSED, Files, Kind, Reference, parsed
from tidemill.client.projects.project import Project
from tidemill.documents.keyspace import Keyspace
from tidemill.functions.definition import ANY, Definition
from tidemill.functions.settings import Settings
from tidemill.functions.source_map import SourceMap, without_source_map
from tidemill.values.json import Json, JsonError, dumps, loads

# A server names the files of a bundle, so it could otherwise have any file written.
_SAFE_PATH = re.compile(r"(?:[\w@+-][\w@+. -]*/)*[\w@+-][\w@+. -]*\.(?:m?js|m?ts|json)")


class _Entry(Manifest, kw_only=True, forbid_unknown_fields=True):
    file: str
    deployed: bool = True


class Functions(Kind):
    section, noun, removed_first = "functions", "function", True

    def declared(self, project: Project, name: str, entry: Json) -> Json:
        entry = parsed(entry, _Entry)
        file = project.path(entry.file)
        project.files |= files_of(file)
        manifest = read_manifest(file) | entry
        if not manifest.source or file.suffix.lower() == ".json":
            raise ClientError("It needs a `source`, and a `file` that is a .js or .ts handler")
        for url in manifest.urls.values():
            if isinstance(url, UrlBinding):
                for variable in filter(None, (url.secret_env, url.signing_secret_env)):
                    project.secret(variable)
        [definition] = read_definitions(self.client, file, entry | Manifest(name), locked=project.locked)
        definition["settings"] |= {"deployment_status": entry.deployed, "processing_status": entry.deployed}
        Definition.parse(definition)
        return definition

    def stored(self) -> dict[str, Json]:
        listed = self.client.call("GET", f"{EVENTING}/api/v1/functions")
        return {str(Function.of(self.client, definition)): definition for definition in listed}

    def comparable(self, wanted: Json, current: Json) -> tuple[Json, Json]:
        return _described(_staying_paused(wanted, current)), _described(current)

    def notice(self, wanted: Json, current: Json) -> str | None:
        if _state(_staying_paused(wanted, current)) != "paused":
            return None
        if _must_stop(wanted, current):
            raise ClientError("It is paused, and another source would start it. Resume or undeploy it first")
        return STAYS_PAUSED

    def secrets(self, definition: Json) -> list[str]:
        urls = definition["depcfg"].get("curl", [])
        return [it for url in urls for it in (url.get(secret_field(url)), url.get("signing_secret")) if it]

    def needs(self, name: str, definition: Json) -> Iterable[Reference]:
        return [("collections", str(keyspace)) for keyspace in _keyspaces(definition) if ANY not in keyspace]

    def warning(self, wanted: Json | None, current: Json) -> str | None:
        if wanted is None:
            return "its timers, log and dead letters are deleted"
        return (
            "its timers and its position in the feed are forgotten" if _must_stop(wanted, current) else None
        )

    def faults(self, changed: dict[str, Json], removed: list[str]) -> Iterable[tuple[str, str]]:
        for name, wanted in changed.items():
            yield from ((name, fault) for fault in self._faults_of(wanted))
        stopping = [*removed, *(name for name, wanted in changed.items() if _state(wanted) == "undeployed")]
        proposal = {"deploying": changed, "stopping": stopping}
        yield from self.client.call("POST", "/tidemill/function-check", json=proposal).items()

    def _faults_of(self, wanted: Json) -> Iterator[str]:
        function = Function.of(self.client, wanted)
        for keyspace in (*_keyspaces(wanted), (function.bucket, function.scope, ANY)):
            if ANY in keyspace and keyspace[0] != ANY:
                yield from self.faults_of_container(*keyspace[: keyspace.index(ANY)])
        try:
            if _state(wanted) == "deployed":
                check_secrets(wanted, None)
        except ClientError as error:
            yield str(error)

    def put(self, name: str, wanted: Json, current: Json | None) -> None:
        function = Function.of(self.client, wanted)
        if current := function.stored():  # it may have been paused since the plan was made
            if _must_stop(wanted, current):
                function.step("undeploy")
            else:
                wanted = _staying_paused(wanted, current)
        if _state(wanted) == "deployed":
            function.deploy(wanted)
        else:
            function.call("POST", json=wanted)

    def remove(self, name: str, current: Json) -> None:
        function = Function.of(self.client, current)
        if function.status()["deployment_status"]:
            function.step("undeploy")
        function.call("DELETE")

    def pulled(self, name: str, definition: Json, files: Files) -> Json:
        described = _described(definition)
        entry = _pulled_code(name, definition, files) | {"source": described["source"]}
        if described["state"] == "undeployed":
            entry["deployed"] = False
        for alias, url in described["urls"].items():
            if "auth" in url:
                url["secret_env"] = re.sub(r"\W", "_", f"{name}_{alias}_SECRET").upper()
            if url.pop("signed", False):
                url["signing_secret_env"] = re.sub(r"\W", "_", f"{name}_{alias}_SIGNING_SECRET").upper()
        entry |= {part: described[part] for part in ("buckets", "urls", "constants", "literals", "settings")}
        return {field: value for field, value in entry.items() if value != {}}


def _state(definition: Json) -> str:
    if not definition["settings"]["deployment_status"]:
        return "undeployed"
    return "deployed" if definition["settings"]["processing_status"] else "paused"


def _staying_paused(wanted: Json, current: Json) -> Json:
    if (_state(wanted), _state(current)) != ("deployed", "paused"):
        return wanted
    return wanted | {"settings": wanted["settings"] | {"processing_status": False}}


def _keyspaces(definition: Json) -> list[Keyspace]:
    """Those that must exist."""
    wiring = definition["depcfg"]
    bindings = [] if _state(definition) == "undeployed" else wiring.get("buckets", [])
    return [keyspace_in(wiring, "source_{}"), *(keyspace_in(binding, "{}_name") for binding in bindings)]


def _must_stop(wanted: Json, current: Json) -> bool:
    moves = keyspace_in(wanted["depcfg"], "source_{}") != keyspace_in(current["depcfg"], "source_{}")
    return _state(current) != "undeployed" and (moves or _state(wanted) == "undeployed")


def _described(raw: Json) -> dict[str, Json]:
    """In the terms of tidemill.toml, without defaults and secrets."""
    definition, usual = Definition.parse(raw), msgspec.to_builtins(Settings())
    wiring, settings = definition.wiring, msgspec.to_builtins(definition.settings)
    urls = {}
    for url in wiring.curl:
        auth = None if url.auth_type == "no-auth" else url.auth_type
        binding = UrlBinding(
            url.url, auth, url.username, None, url.allow_cookies, url.validate_ssl_certificate
        )
        urls[url.alias] = msgspec.to_builtins(binding) | ({"signed": True} if url.signing_secret else {})
    constants, literals = {}, {}
    for constant in wiring.constants:
        literals[constant.alias] = constant.literal
        with suppress(JsonError):
            if b"null" not in dumps(value := loads(constant.literal)):  # which TOML lacks
                constants[constant.alias] = value
                del literals[constant.alias]
    return {
        "state": _state(raw),
        "code": _without_lock(definition.code).replace("\r\n", "\n"),
        "language": settings.pop("language"),
        "source": str(wiring.source),
        "buckets": {
            b.alias: str(b.keyspace) if b.writable else {"keyspace": str(b.keyspace), "read_only": True}
            for b in wiring.buckets
        },
        "urls": urls,
        "constants": constants,
        "literals": literals,
        "settings": {
            setting: value
            for setting, given in settings.items()
            if (value := () if given is None else given) != usual.get(setting)
        },
    }


def _without_lock(code: str) -> str:
    """What a bundle has of the lock file can change with other functions, while its code stays the same."""
    if code.startswith(BUNDLE_HEADER) and (source_map := SourceMap.of(code)):
        return without_source_map(code) + msgspec.structs.replace(source_map, lock=None).as_comment()
    return code


def _pulled_code(name: str, definition: Json, files: Files) -> dict[str, Json]:
    """A bundle becomes the files that it was made of again, where they were if that is possible."""
    code = definition["appcode"]
    if code.startswith(BUNDLE_HEADER) and (source_map := SourceMap.of(code)):
        own = {source_map.sources[source]: text for source, text in source_map.own_files.items()}
        if source_map.file in own and all(map(_SAFE_PATH.fullmatch, own)):
            clashes = any(files.get(path, text) != text for path, text in own.items())
            folder = PurePosixPath("functions", re.sub(r"[^\w-]", "_", name)) if clashes else PurePosixPath()
            files |= {str(folder / path): text for path, text in own.items()}
            if source_map.lock:
                lock = parsed(source_map.lock, Lock)
                if LOCK_FILE in files:
                    lock |= Lock.parse(files[LOCK_FILE])
                files[LOCK_FILE] = lock.text()
            return {"file": str(folder / source_map.file)}
    extension = "ts" if definition["settings"]["language"] == "typescript" else "js"
    return files.add("functions", name, extension, code)

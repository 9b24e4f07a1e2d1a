"""A function's definition, from its handler's file, the TOML file beside it and overrides."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.files import BUNDLE_HEADER, read_text
from tidemill.client.functions import (
    HIDDEN_SECRET,
    KEYSPACE_PARTS,
    Definition,
    Function,
    alias_of,
    secret_field,
)
from tidemill.client.http import Client
from tidemill.documents.keyspace import Keyspace
from tidemill.values.json import JsonError, dumps

_LANGUAGES = {".js": "javascript", ".mjs": "javascript", ".ts": "typescript", ".mts": "typescript"}


class BucketBinding(msgspec.Struct, forbid_unknown_fields=True):
    keyspace: str
    read_only: bool = False


class UrlBinding(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    url: str
    auth: Literal["basic", "bearer", "digest"] | None = None
    username: str = ""
    secret_env: str | None = None
    allow_cookies: bool = False
    validate_ssl_certificate: bool = True
    signing_secret_env: str | None = None


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    """What the TOML file holds."""

    name: str | None = None
    source: str | None = None
    buckets: dict[str, str | BucketBinding] = {}
    urls: dict[str, str | UrlBinding] = {}
    constants: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    literals: dict[str, str] = {}  # constants that are given as JavaScript

    def __or__(self, other: "Manifest") -> "Manifest":
        return Manifest(
            other.name or self.name,
            other.source or self.source,
            self.buckets | other.buckets,
            self.urls | other.urls,
            self.constants | other.constants,
            self.settings | other.settings,
            self.literals | other.literals,
        )


def manifest_path(file: Path) -> Path:
    return file.with_suffix(".toml")


def read_manifest(file: Path) -> Manifest:
    path = manifest_path(file)
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), Manifest) if path.exists() else Manifest()
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise ClientError(f"{path}: {error}") from None


def read_definitions(
    client: Client,
    file: Path,
    overrides: Manifest | None = None,
    secrets: dict[str, str] | None = None,
    *,
    locked: bool = False,
) -> list[Definition]:
    """The function in a handler's file, or those in an export. `secrets` names variables by URL alias."""
    overrides = overrides or Manifest()
    # An address alone moves a binding, which keeps its login and its other options.
    addresses = {alias: url for alias, url in overrides.urls.items() if isinstance(url, str)}
    whole = {alias: url for alias, url in overrides.urls.items() if alias not in addresses}
    manifest = read_manifest(file) | msgspec.structs.replace(overrides, urls=whole)
    is_export = file.suffix.lower() == ".json"
    definitions = _exported(file, manifest.name) if is_export else [_handler(client, file, manifest, locked)]
    for definition in definitions:
        _apply(manifest, definition)
        _move_urls(addresses, definition)
    variables = {alias: url.secret_env for alias, url in manifest.urls.items() if isinstance(url, UrlBinding)}
    urls = [url for definition in definitions for url in definition["depcfg"]["curl"]]
    for alias, variable in (variables | (secrets or {})).items():
        if variable:
            _set_secret([url for url in urls if url.get("value") == alias], alias, variable)
    return definitions


def files_of(file: Path) -> set[Path]:
    """Every file that the definition is read from, as far as their faults let that be known."""
    from tidemill.client.bundling import read_sources

    seen = {file, manifest_path(file)}
    with suppress(ClientError, OSError):
        read_sources(file, seen)
    return seen


def read_code(file: Path, *, locked: bool = False) -> tuple[str, str]:
    """What a server stores for a handler's file, and its language. A module is bundled with its imports."""
    if file.suffix.lower() not in _LANGUAGES:
        raise ClientError(f"{file} is not a .js or .ts handler, nor a .json export")
    code = read_text(file)
    if re.search(r"\b(?:import|export)\b", code) and not code.startswith(BUNDLE_HEADER):
        from tidemill.client.bundling import bundle, read_sources

        if (sources := read_sources(file)).needs_bundling:
            return bundle(sources, locked=locked), "javascript"
    return code, _LANGUAGES[file.suffix.lower()]


def _handler(client: Client, file: Path, manifest: Manifest, locked: bool) -> Definition:
    code, language = read_code(file, locked=locked)
    function = Function.named(client, manifest.name or file.stem)
    stored = function.stored()
    if manifest.source:
        # The metadata keyspace has no use here, but may not change while a function is deployed.
        wiring = {k: v for k, v in stored["depcfg"].items() if k.startswith("metadata_")} if stored else {}
        definition = {"depcfg": wiring, "settings": {}}
    elif stored:
        definition = stored
    else:
        raise ClientError(
            f"Say which collection {function} follows: give --source KEYSPACE, "
            f'or put source = "KEYSPACE" in {manifest_path(file)}'
        )
    definition["settings"]["language"] = language
    scope = {"bucket": function.bucket, "scope": function.scope}
    return definition | {"appname": function.name, "appcode": code, "function_scope": scope}


class _Exported(msgspec.Struct):
    """As much of an exported function as has to be sound before the server sees it."""

    appname: str
    appcode: str
    depcfg: dict[str, str | list[dict[str, Any]] | None]
    settings: dict[str, Any] | None = None
    function_scope: dict[str, str] | None = None


def _exported(file: Path, name: str | None) -> list[Definition]:
    try:
        found = msgspec.json.decode(read_text(file), type=list[_Exported] | _Exported)
    except JsonError as error:
        raise ClientError(f"{file} is not an export of functions: {error}") from None
    functions = found if isinstance(found, list) else [found]
    if name and len(functions) == 1:
        functions[0].appname = name
    chosen = [msgspec.structs.asdict(function) for function in functions if name in (None, function.appname)]
    if not chosen:
        raise ClientError(f"{file} has no function" + (f" called {name}" if name else "s"))
    return chosen


def _apply(manifest: Manifest, definition: Definition) -> None:
    from tidemill.functions.settings import Settings

    # The API ignores a setting that it does not know, which would hide a misspelling.
    if unknown := set(manifest.settings) - set(Settings.__struct_fields__):
        raise ClientError(
            f"There is no setting {min(unknown)!r}. There are: {', '.join(Settings.__struct_fields__)}"
        )
    definition["settings"] = (definition["settings"] or {}) | manifest.settings
    wiring = definition["depcfg"]
    if manifest.source:
        wiring |= _fields(manifest.source, "source_{}")
    constants = {name: dumps(value).decode() for name, value in manifest.constants.items()}
    literals = manifest.literals | constants
    added = {
        "buckets": [_bucket_binding(alias, bucket) for alias, bucket in manifest.buckets.items()],
        "curl": [_url_binding(alias, url) for alias, url in manifest.urls.items()],
        "constants": [{"value": name, "literal": literal} for name, literal in literals.items()],
    }
    redefined = {*manifest.buckets, *manifest.urls, *literals}
    for kind, bindings in added.items():
        kept = [old for old in wiring.get(kind) or [] if alias_of(old) not in redefined]
        wiring[kind] = kept + bindings


def _move_urls(addresses: dict[str, str], definition: Definition) -> None:
    bindings = {alias_of(binding): binding for binding in definition["depcfg"]["curl"]}
    new = {alias: url for alias, url in addresses.items() if alias not in bindings}
    for alias in addresses.keys() - new.keys():
        bindings[alias]["hostname"] = addresses[alias]
    _apply(Manifest(urls={**new}), definition)


def _fields(keyspace: str, pattern: str) -> dict[str, str]:
    return dict(zip(map(pattern.format, KEYSPACE_PARTS), Keyspace.parse(keyspace), strict=True))


def _bucket_binding(alias: str, given: str | BucketBinding) -> dict[str, str]:
    bucket = BucketBinding(given) if isinstance(given, str) else given
    return {
        "alias": alias,
        **_fields(bucket.keyspace, "{}_name"),
        "access": "r" if bucket.read_only else "rw",
    }


def _url_binding(alias: str, given: str | UrlBinding) -> dict[str, Any]:
    url = UrlBinding(given) if isinstance(given, str) else given
    # Without the variable, the stored secret stays, or the deployment is refused.
    signing = (os.environ.get(url.signing_secret_env) or HIDDEN_SECRET) if url.signing_secret_env else ""
    return {
        "value": alias,
        "hostname": url.url,
        "auth_type": url.auth or ("basic" if url.username else "no-auth"),
        "username": url.username,
        "allow_cookies": url.allow_cookies,
        "validate_ssl_certificate": url.validate_ssl_certificate,
        "signing_secret": signing,
    }


def _set_secret(urls: list[dict[str, Any]], alias: str, variable: str) -> None:
    if not urls:
        raise ClientError(f"There is no URL binding {alias!r} to take a secret")
    for url in urls:
        if url.get("auth_type", "no-auth") == "no-auth":
            url["auth_type"] = "bearer"
        url[secret_field(url)] = os.environ.get(variable, "")

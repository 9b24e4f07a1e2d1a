"""Processors for URIs, domain names and user agents."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote

from tidemill.painless.errors import IllegalArgumentError
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.processors.strings import BAD_ESCAPE
from tidemill.values.json import dumps, loads

REMEMBERED_AGENTS = 4096
MAX_AGENT_LENGTH = 2048
"""Only this much of a user agent is matched against the rules."""

_URI = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+):)?"
    r"(?://(?:(?P<user_info>[^/?#@]*+)@)?(?P<domain>\[[^\]/]*+\]|[^/?#:]*+)(?::(?P<port>[0-9]{0,9}))?(?![^/?#]))?"
    r"(?P<path>[^?#]*+)(?:\?(?P<query>[^#]*+))?(?:#(?P<fragment>.*))?",
    re.DOTALL,
)
_ILLEGAL_IN_URI = re.compile(r'[\x00-\x20"<>\\^`{|}\x7f-\xa0]|#[^#]*+#')
_ILLEGAL_IN_PATH = re.compile(r"[\[\]]")
_ILLEGAL_IN_RELATIVE_PATH = re.compile(r"[\[\]]|\A[^/]*:")
_URL_SCHEMES = ("http", "https", "ftp", "file", "jar", "mailto")
_DOMAIN_PARTS = ("domain", "registered_domain", "top_level_domain", "subdomain")
_AGENT_PROPERTIES = ("name", "os", "device", "original", "version")
_DEVICE_TYPES = {
    "Robot": re.compile(r"bot\b|spider|crawl|slurp", re.IGNORECASE),
    "Tablet": re.compile(r"iPad|Tablet|Kindle|Silk/|PlayBook|Android(?!.*Mobi)"),
    "Phone": re.compile(r"Mobi|iPhone|iPod|Windows Phone|BlackBerry|Symbian"),
    "Desktop": re.compile(r"Windows|Macintosh|X11|CrOS|Linux"),
}


def _uri_parts(text: str) -> dict[str, Any]:
    match = _URI.fullmatch(text)
    parts: dict[str, Any] = match.groupdict() if match else {}
    scheme = parts.get("scheme")
    # What is not a proper URI may still be a URL of a well-known kind. That is taken as it is written.
    is_proper = match and not (
        _ILLEGAL_IN_URI.search(text)
        or BAD_ESCAPE.search(text)
        or (_ILLEGAL_IN_PATH if scheme else _ILLEGAL_IN_RELATIVE_PATH).search(match["path"])
    )
    if not (is_proper or (scheme and scheme.lower() in _URL_SCHEMES)):
        raise IllegalArgumentError(f"unable to parse URI [{text}]")
    if is_proper and scheme and not text.startswith("/", len(scheme) + 1):  # opaque, such as mailto:
        parts["path"] = parts["query"] = None
    found = {name: unquote(part) if is_proper else part for name, part in parts.items() if part is not None}
    found |= {"scheme": scheme, "domain": parts["domain"] or None}
    if found.pop("port", None):
        found["port"] = int(parts["port"])
    if "." in (last_segment := found.get("path", "").rpartition("/")[2]):
        found["extension"] = last_segment.rpartition(".")[2]
    if ":" in found.get("user_info", ""):
        found["username"], _, found["password"] = found["user_info"].partition(":")
    return found


def build_uri_parts(options: Options) -> Step:
    source, target = options.source_and_target("url")
    keep_original, remove = options.flag("keep_original", True), options.flag("remove_if_successful")

    def split(document: Document, text: str) -> None:
        parts = _uri_parts(text)
        if keep_original:
            parts["original"] = text
        if remove:
            source.pop(document)
        target.set(document, parts)

    return options.reading(str, split, source)


@cache
def _public_suffix() -> Callable[[str], str | None]:
    from publicsuffixlist import PublicSuffixList

    find: Callable[[str], str | None] = PublicSuffixList(accept_unknown=False, only_icann=True).publicsuffix
    return find


def build_registered_domain(options: Options) -> Step:
    parent, public_suffix = options.text("target_field", ""), _public_suffix()
    ignore_missing = options.flag("ignore_missing", True)
    setters = [options.field_at(f"{parent}.{part}" if parent else part).set for part in _DOMAIN_PARTS]

    def split(document: Document, domain: str) -> None:
        suffix = public_suffix(domain)
        if suffix is None:
            if ignore_missing:
                return
            raise IllegalArgumentError(f"[{domain}] does not end in a public suffix")
        labels, size = domain.rstrip(".").split("."), suffix.count(".") + 1
        registered = labels[-size - 1 :] if len(labels) > size else []
        for put, part in zip(
            setters, ([domain], registered, labels[-size:], labels[: -size - 1]), strict=True
        ):
            if part:
                put(document, ".".join(part))

    return options.reading(str, split, options.field(), ignore_missing=ignore_missing)


@cache
def _agent_parser() -> Any:
    import ua_parser.re2

    # RE2 picks the few rules that could fit, which is twenty times quicker than trying each.
    return ua_parser.Parser(ua_parser.re2.Resolver(ua_parser.load_builtins()))


def _version(*numbers: str | None) -> str:
    return ".".join(filter(None, numbers))


@lru_cache(maxsize=REMEMBERED_AGENTS)
def _describe_agent(text: str, with_device_type: bool, properties: tuple[str, ...]) -> bytes:
    """As JSON, which is the quickest to copy from."""
    result = _agent_parser().parse(text)
    agent, system, device = result.user_agent, result.os, result.device
    facts: dict[str, Any] = {"name": agent.family if agent else "Other"}
    if agent and (version := _version(agent.major, agent.minor, agent.patch, agent.patch_minor)):
        facts["version"] = version
    if system:
        facts["os"] = {"name": system.family}
        if version := _version(system.major, system.minor, system.patch, system.patch_minor):
            facts["os"] |= {"version": version, "full": f"{system.family} {version}"}
    facts["device"] = {"name": device.family if device else "Other"}
    if with_device_type:
        facts["device"]["type"] = next(
            (kind for kind, sign in _DEVICE_TYPES.items() if sign.search(text)), "Other"
        )
    facts["original"] = None  # which keeps its place
    return dumps({name: facts[name] for name in properties if name in facts})


def build_user_agent(options: Options) -> Step:
    source, target = options.source_and_target("user_agent")
    properties = tuple(options.choices("properties", _AGENT_PROPERTIES)) or _AGENT_PROPERTIES
    with_device_type = options.flag("extract_device_type")
    options.flag("ecs")  # older pipelines ask for what is now the only layout
    _agent_parser()

    @inline
    def describe(document: Document, text: str) -> None:
        facts = loads(_describe_agent(text[:MAX_AGENT_LENGTH], with_device_type, properties))
        if "original" in facts:
            facts["original"] = text
        target.set(document, facts)

    return options.reading(str, describe, source)

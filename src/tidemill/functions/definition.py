"""What a user defines: code, a source, bindings and settings, in Couchbase's export format."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from tidemill.documents.catalog import DEFAULT, Keyspace
from tidemill.functions.errors import FunctionError, Refusal, invalid
from tidemill.functions.lexer import JAVASCRIPT_WORDS, QUERY_WORDS
from tidemill.functions.settings import Settings, merged
from tidemill.functions.signing import signing_keys

ANY = "*"
HIDDEN_SECRET = "*****"
_SECRETS = ("password", "bearer_key", "signing_secret")


class Identity(NamedTuple):
    name: str
    bucket: str = ANY
    scope: str = ANY

    def __str__(self) -> str:
        return self.name if self.bucket == ANY else f"{self.bucket}/{self.scope}/{self.name}"


def covers(pattern: Keyspace, keyspace: Keyspace) -> bool:
    return all(part in (ANY, name) for part, name in zip(pattern, keyspace, strict=True))


def overlap(one: Keyspace, other: Keyspace) -> bool:
    return all(a == b or ANY in (a, b) for a, b in zip(one, other, strict=True))


@lru_cache(1024)
def _keyspace(bucket: str, scope: str, collection: str) -> Keyspace:
    return Keyspace(bucket, scope or DEFAULT, collection or DEFAULT)


class BucketBinding(msgspec.Struct, frozen=True):
    alias: str
    bucket_name: str
    scope_name: str = DEFAULT
    collection_name: str = DEFAULT
    access: Any = "rw"  # anything but "r" means that

    @property
    def keyspace(self) -> Keyspace:
        return _keyspace(self.bucket_name, self.scope_name, self.collection_name)

    @property
    def writable(self) -> bool:
        return bool(self.access != "r")


class UrlBinding(msgspec.Struct, frozen=True):
    alias: str = msgspec.field(name="value")
    url: str = msgspec.field(name="hostname")
    auth_type: Literal["no-auth", "basic", "bearer", "digest"] = "no-auth"
    username: str = ""
    password: str = ""
    bearer_key: str = ""
    allow_cookies: bool = False
    validate_ssl_certificate: bool = True
    signing_secret: str = ""  # for sends; see signing.py


class Constant(msgspec.Struct, frozen=True):
    alias: str = msgspec.field(name="value")
    literal: str


class Wiring(msgspec.Struct, frozen=True):
    """The `depcfg` of the format. The metadata keyspace is optional, since nothing is kept in it."""

    source_bucket: str
    source_scope: str = DEFAULT
    source_collection: str = DEFAULT
    metadata_bucket: str = ""
    metadata_scope: str = DEFAULT
    metadata_collection: str = DEFAULT
    buckets: tuple[BucketBinding, ...] = ()
    curl: tuple[UrlBinding, ...] = ()
    constants: tuple[Constant, ...] = ()

    @property
    def source(self) -> Keyspace:
        return _keyspace(self.source_bucket, self.source_scope, self.source_collection)

    @property
    def metadata(self) -> Keyspace | None:
        keyspace = _keyspace(self.metadata_bucket, self.metadata_scope, self.metadata_collection)
        return keyspace if keyspace.bucket else None

    @classmethod
    def parse(cls, raw: Any) -> Self:
        if isinstance(raw, dict):
            raw = {name: value for name, value in raw.items() if value is not None}
        wiring: Self = _convert(raw, cls, "depcfg")
        wiring._check()
        buckets = tuple(
            replace(
                binding,
                scope_name=binding.keyspace.scope,
                collection_name=binding.keyspace.collection,
                access="rw" if binding.writable else "r",
            )
            for binding in wiring.buckets
        )
        names = ("source_scope", "source_collection", "metadata_scope", "metadata_collection")
        return replace(wiring, buckets=buckets, **{name: getattr(wiring, name) or DEFAULT for name in names})

    def _check(self) -> None:
        for keyspace in (self.source, *(binding.keyspace for binding in self.buckets)):
            if keyspace.bucket in ("", ANY) or (keyspace.scope == ANY and keyspace.collection != ANY):
                raise invalid(
                    f"{keyspace} is not valid: name a bucket, and a scope unless the collection is *"
                )
        if self.metadata is not None and ANY in self.metadata:
            raise invalid("The metadata keyspace cannot have a wildcard")
        if self.metadata is not None and covers(self.source, self.metadata):
            raise FunctionError(
                Refusal.ERR_SRC_MB_SAME, "The source keyspace must not cover the metadata keyspace"
            )
        aliases = Counter(it.alias for kind in (self.buckets, self.curl, self.constants) for it in kind)
        for alias, uses in aliases.items():
            _check_alias(alias)
            if uses > 1:
                raise invalid(f"The alias {alias} is used more than once")
        for binding in self.curl:
            _check_url(binding)

    def with_secrets_of(self, stored: "Wiring") -> Self:
        """Put back the secrets that an export hid. They never move to another address."""
        known = {(binding.alias, urlsplit(binding.url)[:2]): binding for binding in stored.curl}

        def restored(binding: UrlBinding) -> UrlBinding:
            old = known.get((binding.alias, urlsplit(binding.url)[:2]), binding)
            hidden = [name for name in _SECRETS if getattr(binding, name) == HIDDEN_SECRET]
            return replace(binding, **{name: getattr(old, name) for name in hidden})

        return replace(self, curl=tuple(map(restored, self.curl)))

    def check_secrets(self) -> None:
        for binding in self.curl:
            if HIDDEN_SECRET in {"bearer": [binding.bearer_key], "no-auth": []}.get(
                binding.auth_type, [binding.password]
            ):
                raise invalid(
                    f"The URL binding {binding.alias} has ***** for its secret: give the secret to deploy"
                )
            if binding.signing_secret == HIDDEN_SECRET:
                raise invalid(
                    f"The URL binding {binding.alias} lacks its signing secret: give it as signing_secret, "
                    "or set the environment variable that signing_secret_env names"
                )

    def exported(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        for binding in fields["curl"]:
            binding.update({name: HIDDEN_SECRET for name in _SECRETS if binding[name]})
            if not binding["signing_secret"]:
                del binding["signing_secret"]  # Couchbase's format has no such field
        return {name: value for name, value in fields.items() if isinstance(value, str) or value}


class Definition(msgspec.Struct, frozen=True):
    identity: Identity
    code: str
    wiring: Wiring
    settings: Settings

    @classmethod
    def parse(cls, raw: Any, identity: Identity | None = None) -> Self:
        """`identity` is the one that the request's address named, if any."""
        if not isinstance(raw, dict):
            raise invalid("A function's definition must be a JSON object")
        name = _convert(raw.get("appname", identity and identity.name), str, "appname")
        if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_-]{0,99}", name):
            raise invalid("A function's name must be 1 to 100 of A-Z a-z 0-9 _ -, and not start with _ or -")
        owner = _convert(raw.get("function_scope") or {}, dict[str, str], "function_scope")
        named = Identity(name, owner.get("bucket") or ANY, owner.get("scope") or ANY)
        if identity is not None and identity.bucket != ANY and named.bucket == ANY:
            named = identity._replace(name=name)
        if identity is not None and (identity.name != name or (identity.bucket != ANY and identity != named)):
            raise invalid(f"The address names function {identity}, but the definition names {named}")
        if named.bucket == ANY and named.scope != ANY:
            raise invalid("function_scope names a scope, so it needs a bucket too")
        return cls(
            named,
            _convert(raw.get("appcode"), str, "appcode"),
            Wiring.parse(raw.get("depcfg")),
            merged(Settings(), raw.get("settings") or {}),
        )


def _convert(raw: Any, kind: Any, field: str) -> Any:
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError as error:
        raise invalid(f"{field} is not valid: {error}") from None


def _check_alias(alias: str) -> None:
    if not re.fullmatch(r"[a-zA-Z_$][a-zA-Z0-9_$]{0,63}", alias):
        raise invalid(f"The alias {alias[:100]!r} must be a JavaScript identifier of up to 64 characters")
    if alias.lower() in QUERY_WORDS | {"from"}:
        raise invalid(f"Alias must not be a N1QL reserved word: {alias} is a reserved name in N1QLJs")
    if alias in JAVASCRIPT_WORDS or alias in (
        "couchbase",
        "Error",
        "JSON",
        "Date",
        "__proto__",
        "__tidemill",
        "__tidemill_module",
    ):
        raise invalid(f"Alias must not be a JavaScript reserved word or a name that handlers need: {alias}")


def _check_url(binding: UrlBinding) -> None:
    try:
        url = urlsplit(binding.url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise invalid(f"The URL binding {binding.alias} needs a whole http:// or https:// address")
    if "@" in url.netloc:
        raise invalid(f"The URL binding {binding.alias} has a login in its address: use auth_type instead")
    if not (binding.username + binding.password + binding.bearer_key).isprintable():
        raise invalid(f"The credentials of the URL binding {binding.alias} have a control character in them")
    if binding.signing_secret not in ("", HIDDEN_SECRET):
        try:
            signing_keys(binding.signing_secret)
        except ValueError as error:
            raise invalid(f"The signing secret of the URL binding {binding.alias} {error}") from None

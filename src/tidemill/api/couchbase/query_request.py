"""Reads the query service's request parameters, from a JSON body, a form or a URL."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web

from tidemill.api.web import principal, read_form, read_json
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.functions import functions
from tidemill.query.request import QueryContext, Request, named_parameters
from tidemill.query.run import MEMORY_QUOTA_BYTES
from tidemill.query.syntax.statements import Execute
from tidemill.values.json import Json, JsonError, loads

MAX_CLIENT_ID_BYTES = 64

_USED = """statement prepared args query_context client_context_id timeout readonly metrics signature pretty
    controls profile preserve_expiry auto_execute memory_quota scan_consistency format namespace"""
# Reads are always current and writes always durable, so these cannot change a result.
_WITHOUT_EFFECT = """scan_wait scan_vector scan_vectors auto_prepare encoded_plan max_parallelism scan_cap
    pipeline_cap pipeline_batch use_replica use_fts use_cbo max_index_api kvtimeout durability_level
    durability_timeout error_limit sort_projection loglevel duration_style encoding compression creds
    txtimeout atrcollection numatrs"""
_TRANSACTIONAL = ("txid", "tximplicit", "txstmtnum", "txdata")
_KNOWN = frozenset([*_USED.split(), *_WITHOUT_EFFECT.split(), *_TRANSACTIONAL])
_CHOICES = {
    "scan_consistency": ("not_bounded", "request_plus", "statement_plus", "at_plus"),
    "profile": ("off", "phases", "timings"),
    "format": ("json",),
    "namespace": ("default",),
}

T = TypeVar("T")


@dataclass
class Envelope:
    """What the reply holds besides the rows."""

    client_context_id: str | None = None
    signature: bool = True
    metrics: bool = True
    pretty: bool = False
    profile: bool = False
    controls: Json = None


class Fields:
    """Values are JSON from a JSON body, and text from anywhere else."""

    def __init__(self, pairs: Iterable[tuple[str, Json]], are_text: bool) -> None:
        self._are_text = are_text
        self._values: dict[str, Json] = {}
        self.parameters: dict[str, Json] = {}
        for name, value in pairs:
            if name.startswith(("$", "@")):
                self.parameters[name[1:]] = self._decoded(name, value)
            elif name.lower() in self._values:
                raise QueryError(Code.REPEATED_VALUE, f"Multiple values for {name}.")
            elif name.lower() in _KNOWN:
                self._values[name.lower()] = value
            else:
                raise QueryError(Code.UNKNOWN_PARAMETER, f"Unrecognized parameter in request: {name[:100]}")

    def _decoded(self, name: str, value: Json) -> Json:
        try:
            return loads(value) if self._are_text else value
        except (JsonError, RecursionError):
            raise QueryError(
                Code.BAD_VALUE, f"{name} must be JSON; a string goes in double quotes."
            ) from None

    def has(self, name: str) -> bool:
        return self._values.get(name) not in (None, False, "false", "")

    def text(self, name: str) -> str | None:
        value = self._values.get(name)
        if value is not None and not isinstance(value, str):
            raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type string.")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        text = str(self._values.get(name, default)).lower()
        if text not in ("true", "false"):
            raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type boolean.")
        return text == "true"

    def whole_number(self, name: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text := str(self._values.get(name, 0))):
            raise QueryError(Code.WRONG_TYPE, f"{name} has to be a whole number.")
        return int(text)

    def array(self, name: str) -> list[Json]:
        value = self._decoded(name, self._values[name]) if self._values.get(name) is not None else []
        if not isinstance(value, list):
            raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type array.")
        return value


async def read_fields(http: web.Request) -> Fields:
    if http.method == "GET":
        return Fields(http.query.items(), are_text=True)
    if (await http.read()).startswith(b"{") or http.content_type == "application/json":
        if not isinstance(body := await read_json(http), dict):
            raise QueryError(Code.WRONG_TYPE, "The request's body has to be a JSON object.")
        return Fields(body.items(), are_text=False)
    form = [(name, value.decode()) for name, value in (await read_form(http)).items()]
    return Fields([*http.query.items(), *form], are_text=True)


def envelope_from(fields: Fields) -> Envelope:
    client_id = fields.text("client_context_id")
    if client_id and ('"' in client_id or "\\" in client_id):
        raise QueryError(Code.BAD_CLIENT_ID, "client_context_id cannot hold a double quote or a backslash.")
    named = {f"${name}": value for name, value in fields.parameters.items()}
    return Envelope(
        client_id and client_id.encode()[:MAX_CLIENT_ID_BYTES].decode(errors="ignore"),
        fields.flag("signature", True),
        fields.flag("metrics", True),
        fields.flag("pretty"),
        (fields.text("profile") or "off").lower() != "off",
        {"namedArgs": named, "positionalArgs": fields.array("args")} if fields.flag("controls") else None,
    )


def request_from(fields: Fields, http: web.Request) -> Request:
    for name, choices in _CHOICES.items():
        if (value := fields.text(name)) and value.lower() not in choices:
            raise QueryError(
                Code.UNKNOWN_VALUE, f"Unknown {name} value: it must be one of {', '.join(choices)}."
            )
    if any(map(fields.has, _TRANSACTIONAL)):
        raise unsupported("A multi-statement transaction")
    statement, prepared = fields.text("statement"), fields.text("prepared")
    if statement and prepared:
        raise QueryError(Code.REPEATED_VALUE, "Give either statement or prepared, not both.")
    if not statement and not prepared:
        raise QueryError(Code.MISSING_VALUE, "No statement or prepared value.")
    user = principal(http)
    return Request(
        statement or Execute(prepared or "", None),
        user.may,
        fields.parameters | named_parameters(fields.array("args")),
        user.name,
        _context(fields.text("query_context")),
        _seconds(fields.text("timeout")),
        read_only=fields.flag("readonly") or http.method == "GET",
        preserve_expiry=fields.flag("preserve_expiry"),
        auto_execute=fields.flag("auto_execute"),
        memory_quota=min(fields.whole_number("memory_quota") << 20 or MEMORY_QUOTA_BYTES, MEMORY_QUOTA_BYTES),
    )


def _seconds(duration: str | None) -> float | None:
    if not duration:
        return None
    nanoseconds = functions()["str_to_duration"].call(duration)
    if nanoseconds is None:
        raise QueryError(Code.BAD_VALUE, 'timeout must be a duration, such as "500ms" or "1m30s".')
    return nanoseconds / 1e9 if nanoseconds > 0 else None


def _context(text: str | None) -> QueryContext | None:
    if not text or text in ("default", "default:"):
        return None
    if match := re.fullmatch(r"(?:(?:default|`default`):)?(`[^`]+`|[^.`:]+)\.(`[^`]+`|[^.`]+)", text):
        return match[1].strip("`"), match[2].strip("`")
    raise QueryError(
        Code.BAD_VALUE, "query_context must be BUCKET.SCOPE, with backticks round a name that has a dot."
    )

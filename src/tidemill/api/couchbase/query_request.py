"""Reads the query service's request parameters, from a JSON body, a form or a URL."""

import re
from collections.abc import Callable, Iterable

import msgspec
from aiohttp import web

from tidemill.api.web import parse_json, principal, read_form
from tidemill.documents.errors import detached
from tidemill.query import sdk_statements
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import functions
from tidemill.query.request import QueryContext, Request, named_parameters
from tidemill.query.run import MEMORY_QUOTA_BYTES
from tidemill.query.sdk_statements import SdkData
from tidemill.query.syntax.statements import Execute
from tidemill.query.transactions import TransactionFields
from tidemill.values.json import Json, JsonError, loads

MAX_CLIENT_ID_BYTES = 64

# Reads are always current and writes always durable, so these cannot change a result.
_WITHOUT_EFFECT = frozenset(
    """scan_wait scan_vector scan_vectors auto_prepare encoded_plan max_parallelism scan_cap
    pipeline_cap pipeline_batch use_replica use_fts use_cbo max_index_api kvtimeout durability_level
    durability_timeout error_limit sort_projection loglevel duration_style encoding compression creds
    atrcollection numatrs""".split()  # noqa: SIM905
)
_SENT_AS_JSON = ("args", "txdata")


class Fields(TransactionFields):
    """The parameters that have an effect."""

    statement: str | None = None
    prepared: str | None = None
    args: list[Json] = msgspec.field(default_factory=list)
    named: dict[str, Json] = msgspec.field(default_factory=dict)
    query_context: QueryContext | None = None
    timeout: float | None = None
    readonly: bool = False
    preserve_expiry: bool = False
    auto_execute: bool = False
    memory_quota: int = MEMORY_QUOTA_BYTES
    client_context_id: str | None = None
    signature: bool = True
    metrics: bool = True
    pretty: bool = False
    controls: bool = False
    profile: str = "off"
    scan_consistency: str = "request_plus"
    format: str = "json"
    namespace: str = "default"
    fault: QueryError | None = None
    """The first one found. The other parameters are read all the same, since they shape the refusal."""


class _Arguments(msgspec.Struct):
    """As they were written, so that the document in an SDK's write keeps its text."""

    args: list[msgspec.Raw]


_decode_arguments = msgspec.json.Decoder(_Arguments).decode


async def read_fields(http: web.Request) -> Fields:
    if http.method == "GET":
        return _fields(http.query.items(), are_text=True)
    if (sent := await http.read()).startswith(b"{") or http.content_type == "application/json":
        if not isinstance(body := parse_json(sent), dict):
            raise QueryError(Code.WRONG_TYPE, "The request's body has to be a JSON object.")
        fields = _fields(body.items(), are_text=False)
        is_sdk_write = sdk_statements.includes(fields.statement) and len(fields.args) > 2
        if is_sdk_write and body.get("args") is fields.args:
            fields.args[2] = _decode_arguments(sent).args[2]
        return fields
    form = [(name, value.decode()) for name, value in (await read_form(http)).items()]
    return _fields([*http.query.items(), *form], are_text=True)


def request_from(fields: Fields, http: web.Request) -> Request:
    if fields.fault:
        raise fields.fault
    if fields.statement and fields.prepared:
        raise QueryError(Code.REPEATED_VALUE, "Give either statement or prepared, not both.")
    if not fields.statement and not fields.prepared:
        raise QueryError(Code.MISSING_VALUE, "No statement or prepared value.")
    user = principal(http)
    return Request(
        fields.statement or Execute(fields.prepared or "", None),
        user.may,
        fields.named | named_parameters(fields.args),
        user.name,
        fields.query_context,
        fields.timeout,
        fields.readonly or http.method == "GET",
        fields.preserve_expiry,
        fields.auto_execute,
        fields.memory_quota,
        owner=user.identity,
        allows_stale=fields.scan_consistency == "not_bounded",
    )


def _fields(pairs: Iterable[tuple[str, Json]], are_text: bool) -> Fields:
    """Values are JSON from a JSON body, and text from anywhere else."""
    fields = Fields()
    seen: set[str] = set()
    for written, value in pairs:
        try:
            _read_into(fields, written, value, are_text, seen)
        except QueryError as error:
            fields.fault = fields.fault or detached(error)
    return fields


def _read_into(fields: Fields, written: str, value: Json, is_text: bool, seen: set[str]) -> None:
    if written.startswith(("$", "@")):
        fields.named[written[1:]] = _decoded(written, value) if is_text else value
        return
    if (name := written.lower()) in seen:
        raise QueryError(Code.REPEATED_VALUE, f"Multiple values for {written}.")
    seen.add(name)
    if read := _READERS.get(name):
        setattr(
            fields, name, read(name, _decoded(name, value) if is_text and name in _SENT_AS_JSON else value)
        )
    elif name not in _WITHOUT_EFFECT:
        raise QueryError(Code.UNKNOWN_PARAMETER, f"Unrecognized parameter in request: {written[:100]}")


def _decoded(name: str, text: str) -> Json:
    try:
        return loads(text)
    except (JsonError, RecursionError):
        raise QueryError(Code.BAD_VALUE, f"{name} must be JSON; a string goes in double quotes.") from None


def _text(name: str, value: Json) -> str | None:
    if value is not None and not isinstance(value, str):
        raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type string.")
    return value


def _flag(name: str, value: Json) -> bool:
    if (text := str(value).lower()) not in ("true", "false"):
        raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type boolean.")
    return text == "true"


def _array(name: str, value: Json) -> list[Json]:
    if value is not None and not isinstance(value, list):
        raise QueryError(Code.WRONG_TYPE, f"{name} has to be of type array.")
    return value or []


def _one_of(*choices: str) -> Callable[[str, Json], str]:
    def read(name: str, value: Json) -> str:
        if (text := (_text(name, value) or choices[0]).lower()) not in choices:
            problem = f"Unknown {name} value: it must be one of {', '.join(choices)}."
            raise QueryError(Code.UNKNOWN_VALUE, problem)
        return text

    return read


def _whole_number(name: str, value: Json) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", str(value)):
        raise QueryError(Code.WRONG_TYPE, f"{name} has to be a whole number.")
    return int(value)


def _sdk_data(name: str, value: Json) -> SdkData | None:
    try:
        return None if value is None else msgspec.convert(value, SdkData, strict=False)
    except msgspec.ValidationError as error:
        raise QueryError(Code.BAD_VALUE, f"{name} is not as an SDK sends it: {error}.") from None


def _quota(name: str, megabytes: Json) -> int:
    return min(_whole_number(name, megabytes) << 20 or MEMORY_QUOTA_BYTES, MEMORY_QUOTA_BYTES)


def _client_id(name: str, value: Json) -> str | None:
    if (text := _text(name, value)) and ('"' in text or "\\" in text):
        raise QueryError(Code.BAD_CLIENT_ID, f"{name} cannot hold a double quote or a backslash.")
    return text and text.encode()[:MAX_CLIENT_ID_BYTES].decode(errors="ignore")


def _seconds(name: str, value: Json) -> float | None:
    if not (duration := _text(name, value)):
        return None
    nanoseconds = functions()["str_to_duration"].call(duration)
    if nanoseconds is None:
        raise QueryError(Code.BAD_VALUE, f'{name} must be a duration, such as "500ms" or "1m30s".')
    return nanoseconds / 1e9 if nanoseconds > 0 else None


def _context(name: str, value: Json) -> QueryContext | None:
    if not (text := _text(name, value)) or text in ("default", "default:"):
        return None
    if match := re.fullmatch(r"(?:(?:default|`default`):)?(`[^`]+`|[^.`:]+)\.(`[^`]+`|[^.`]+)", text):
        return match[1].strip("`"), match[2].strip("`")
    raise QueryError(
        Code.BAD_VALUE, "query_context must be BUCKET.SCOPE, with backticks round a name that has a dot."
    )


_READERS: dict[str, Callable[[str, Json], object]] = {
    "statement": _text,
    "prepared": _text,
    "args": _array,
    "query_context": _context,
    "timeout": _seconds,
    "txid": _text,
    "txtimeout": _seconds,
    "txstmtnum": _whole_number,
    "txdata": _sdk_data,
    "memory_quota": _quota,
    "client_context_id": _client_id,
    "profile": _one_of("off", "phases", "timings"),
    "scan_consistency": _one_of("not_bounded", "request_plus", "statement_plus", "at_plus"),
    "format": _one_of("json"),
    "namespace": _one_of("default"),
    **dict.fromkeys(("readonly", "preserve_expiry", "auto_execute", "tximplicit"), _flag),
    **dict.fromkeys(("signature", "metrics", "pretty", "controls"), _flag),
}

"""The HTTP request that the arguments of `curl()` or `tidemill.send()` describe."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote, urlencode

import msgspec
from yarl import URL

from tidemill.values.json import dumps, loads

FORM = "application/x-www-form-urlencoded"
_CONTENT_TYPES = {
    "JSON": "application/json",
    "FORM": FORM,
    "TEXT": "text/plain",
    "BINARY": "application/octet-stream",
}
# For each type of body: the encodings that it can take, the default first.
_ENCODINGS = {"text": ("TEXT", "JSON", "FORM", "BINARY"), "object": ("JSON", "FORM"), "binary": ("BINARY",)}
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\n-\x1f\x7f]")


class CurlError(Exception):
    pass


class _Question(msgspec.Struct):
    alias: str
    method: Literal["GET", "POST", "PUT", "PATCH", "HEAD", "DELETE"]
    body_type: Literal["none", "text", "object", "binary"]
    path: str = ""
    params: dict[str, Any] | str = {}
    headers: dict[str, str | int | float | bool] = {}
    encoding: Literal["JSON", "FORM", "TEXT", "BINARY"] | None = None
    redirect: bool = True
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None


class Request(msgspec.Struct, array_like=True, gc=False):
    """It has neither the binding's address nor its credentials, so a stored one follows when they change."""

    alias: str
    method: str
    target: str  # the encoded path and query, below the binding's URL
    headers: list[tuple[str, str]]
    body: bytes | None
    redirect: bool
    timeout: float | None

    def url_below(self, base: str) -> URL:
        return _address(base, self.target)

    def header(self, name: str) -> str | None:
        return next((value for its_name, value in self.headers if its_name.lower() == name.lower()), None)

    def set_default_header(self, name: str, value: str) -> None:
        if self.header(name) is None:
            self.headers.append((name, value))


_decode_question = msgspec.json.Decoder(_Question).decode


def build_request(text: bytes, body: bytes) -> Request:
    """From what runtime/curl.js makes of the arguments. Raises CurlError."""
    try:
        question = _decode_question(text)
    except msgspec.ValidationError as error:
        raise CurlError(f"The request is not valid: {error}") from None
    headers = [(name, _text(value).strip()) for name, value in question.headers.items()]
    for name, value in headers:
        if name.lower() in _RESERVED_HEADERS or not _HEADER_NAME.fullmatch(name):
            raise CurlError(f"The header {name!r} cannot be set")
        if _CONTROL_CHARACTER.search(value):
            raise CurlError(f"The value of the header {name} has a control character in it")
    request = Request(
        question.alias, question.method, _target(question), headers, None, question.redirect, question.timeout
    )
    if question.body_type != "none":
        encoding = question.encoding or _ENCODINGS[question.body_type][0]
        if encoding not in _ENCODINGS[question.body_type]:
            raise CurlError(f"A body of type {question.body_type} cannot be encoded as {encoding}")
        request.set_default_header("Content-Type", _CONTENT_TYPES[encoding])
        request.body = bytes.fromhex(body.decode()) if question.body_type == "binary" else body
        if question.body_type == "object" and encoding == "FORM":
            request.body = _query(loads(body)).encode()
    return request


def _target(question: _Question) -> str:
    path, _, own_query = question.path.partition("?")
    if not (own_query or question.params):
        return _path(path)
    queries = quote(own_query, safe="%:@!$&'()*+,;=/?"), _query(question.params)
    return f"{_path(path)}?{'&'.join(filter(None, queries))}"


@lru_cache(64)
def _path(path: str) -> str:
    if not path:
        return ""
    segments: list[str] = []
    for segment in path.removeprefix("/").split("/"):
        # Servers differ in what they take for a step up, so whatever might be one is treated as one.
        steps = [step.partition(";")[0] for step in re.split(r"[/\\]", unquote(segment))]
        if ".." in steps:
            del segments[-1:]
        elif segment != ".":
            segments.append(quote(segment, safe="%:@!$&'()*+,;="))
    return "".join(f"/{segment}" for segment in segments)


@lru_cache(64)
def _address(binding_url: str, target: str) -> URL:
    base, (path, _, query) = URL(binding_url), target.partition("?")
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=base.raw_path.rstrip("/") + path if path else base.raw_path,
        query_string="&".join(filter(None, (base.raw_query_string, query))),
        encoded=True,
    )


def _query(fields: object) -> str:
    if isinstance(fields, str):
        return quote(fields, safe="%&=+")
    if not isinstance(fields, dict):
        raise CurlError("A form must be an object")
    return urlencode({name: _text(value) for name, value in fields.items()}, quote_via=quote)


def _text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()

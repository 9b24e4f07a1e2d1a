"""`Processors`: what some processors do, as functions for scripts."""

from functools import lru_cache
from typing import Any

from tidemill.painless.errors import ElasticError
from tidemill.painless.exceptions import Thrown
from tidemill.painless.library.registry import Function, define_type
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.environment import Environment
from tidemill.pipelines.options import Compilation, Options
from tidemill.pipelines.processors import factory

_FLOW_FIELDS = (
    *("source_ip", "destination_ip", "iana_number", "transport"),
    *("source_port", "destination_port", "icmp_type", "icmp_code"),
)


@lru_cache(maxsize=64)
def _step(kind: str, **options: Any) -> Step:
    return factory(kind)(
        Options(options | {"target_field": "result"}, Compilation(Environment(), lambda *_: []))
    )


def _run(kind: str, source: dict[str, Any], **options: Any) -> Any:
    try:
        _step(kind, **options)(Document(source, {}))
    except ElasticError as error:  # a script may catch it
        raise Thrown("IllegalArgumentException", error.reason) from None
    return source["result"]


def _of_value(kind: str, **options: Any) -> Function:
    return lambda value: _run(kind, {"value": value}, field="value", **options)


def _json(*, strict: bool) -> Function:
    parse = _of_value("json", strict_json_parsing=strict)

    def apply(value: Any, key: str | None = None) -> Any:
        """With a key, that member of the map is parsed, and its members are added to the map."""
        if key is None:
            return parse(value)
        if not isinstance(parsed := parse(value.get(key)), dict):
            raise Thrown("IllegalArgumentException", "cannot add non-map fields to root of document")
        value.update(parsed)
        return None

    return apply


def _community_id(*arguments: Any) -> Any:
    source = dict(zip(_FLOW_FIELDS, arguments[:8], strict=True))
    seed = arguments[8] if len(arguments) > 8 else 0
    return _run(
        "community_id", source, seed=seed, ignore_missing=False, **{name: name for name in _FLOW_FIELDS}
    )


def offer_to_scripts() -> None:
    define_type(
        "Processors",
        bytes=_of_value("bytes"),
        lowercase=_of_value("lowercase"),
        uppercase=_of_value("uppercase"),
        urlDecode=_of_value("urldecode"),
        uriParts=_of_value("uri_parts", keep_original=False),
        json=_json(strict=True),
        jsonLenient=_json(strict=False),
        communityId=_community_id,
    )

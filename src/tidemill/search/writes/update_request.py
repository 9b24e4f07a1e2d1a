"""The body of an update, and the script that it or a reindex may carry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.refusals import flag, invalid_request, malformed, members
from tidemill.values.json import Json, JsonError, fault_in, loads

_MEMBERS = ("doc", "script", "upsert", "doc_as_upsert", "scripted_upsert", "detect_noop", "_source")


class ScriptCall(NamedTuple):
    """Has a source, or the id of a stored script."""

    source: str | None
    id: str | None
    params: dict[str, Json]

    @classmethod
    def parse(cls, written: Json) -> Self:
        script = {"source": written} if isinstance(written, str) else written
        members(script, "script", ("source", "inline", "id", "params", "lang", "options"))
        if script.get("lang", "painless") != "painless":
            raise IllegalArgumentError(f"script_lang not supported [{script['lang']}]")
        source, name = script.get("source", script.get("inline")), script.get("id")
        if {type(source), type(name)} != {str, type(None)}:
            raise malformed("[script] must have either [source] or [id], as a string")
        return cls(source, name, members(script.get("params", {}), "params"))


@dataclass
class UpdateRequest:
    doc: dict[str, Json] | None
    script: ScriptCall | None
    upsert: dict[str, Json] | None
    scripted_upsert: bool
    detect_noop: bool
    source_option: Json

    @classmethod
    def parse(cls, text: bytes, loads: Callable[[bytes], Json] = loads) -> Self:
        try:
            body = members(loads(text), "UpdateRequest", _MEMBERS)
        except (JsonError, UnicodeError, RecursionError) as error:
            raise malformed(f"the update is not valid JSON: {fault_in(error)}") from None
        doc, upsert = (None if body.get(n) is None else members(body[n], n) for n in ("doc", "upsert"))
        script = None if body.get("script") is None else ScriptCall.parse(body["script"])
        if (doc is None) == (script is None):
            raise invalid_request(
                "script or doc is missing" if doc is None else "can't provide both script and doc"
            )
        if flag(body.get("doc_as_upsert", False), "doc_as_upsert"):
            if doc is None:
                raise invalid_request("doc must be specified if doc_as_upsert is enabled")
            upsert = doc
        scripted_upsert = flag(body.get("scripted_upsert", False), "scripted_upsert")
        detect_noop = flag(body.get("detect_noop", True), "detect_noop")
        return cls(doc, script, upsert, scripted_upsert, detect_noop, body.get("_source", False))

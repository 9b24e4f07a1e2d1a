"""The body of a bulk request: lines that each name an action, most of them followed by a document."""

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Annotated

import msgspec
from msgspec import Meta

from tidemill.documents.rules import MAX_ELASTIC_KEY_BYTES
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.refusals import invalid_request
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.search.writes.model import Action, Condition, Requirement, Write
from tidemill.search.writes.update_request import UpdateRequest
from tidemill.values.json import Json


class _Target(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    index: str | None = msgspec.field(default=None, name="_index")
    id: str | int | None = msgspec.field(default=None, name="_id")
    source: Json = msgspec.field(default=None, name="_source")
    pipeline: str | None = None
    routing: str | int | None = None
    if_seq_no: int | None = None
    if_primary_term: int | None = None
    version: int | None = None
    version_type: str | None = None
    retry_on_conflict: int = 0
    require_alias: bool | None = None
    require_data_stream: bool | None = None
    dynamic_templates: dict[str, str] | None = None
    type: str | None = msgspec.field(
        default=None, name="_type"
    )  # of old; Fluent Bit and rsyslog still send it


class _Address(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A target that has nothing left to validate."""

    index: str | None = msgspec.field(default=None, name="_index")
    id: Annotated[str, Meta(max_length=MAX_ELASTIC_KEY_BYTES // 4)] | None = msgspec.field(
        default=None, name="_id"
    )
    pipeline: str | None = None


class _Index(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    address: _Address = msgspec.field(name="index")


class _Create(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    address: _Address = msgspec.field(name="create")


_UNIFORM: dict[Action, msgspec.json.Decoder[_Index] | msgspec.json.Decoder[_Create]] = {
    "index": msgspec.json.Decoder(_Index),
    "create": msgspec.json.Decoder(_Create),
}
_decode_action = msgspec.json.Decoder(dict[Action, _Target], strict=False).decode
_condition_of = attrgetter(*Condition.__struct_fields__)
_NO_CONDITION = _condition_of(_Target())


def parse_bulk(body: bytes, defaults: Write) -> tuple[list[Write], dict[int, SourceFilter]]:
    """The writes, and by position the updates that want their result sent back. Any fault refuses all."""
    if not body.endswith(b"\n"):
        raise IllegalArgumentError("The bulk request must be terminated by a newline [\\n]")
    lines = body.split(b"\n")[:-1]
    if writes := _uniform(lines, defaults):
        return writes, {}
    return _one_by_one(iter(lines), defaults)


def _uniform(lines: list[bytes], defaults: Write) -> list[Write]:
    """Most requests repeat one action with plain addresses, which are read as a column. Others give []."""
    index, pipeline = defaults.index, defaults.pipeline
    routing, requires = defaults.routing, defaults.requires
    for action, decoder in _UNIFORM.items():
        with suppress(ValueError, msgspec.DecodeError):
            addresses = map(attrgetter("address"), map(decoder.decode, lines[::2]))
            writes = [
                Write(
                    action,
                    to.index or index,
                    to.id,
                    body,
                    to.pipeline or pipeline,
                    routing,
                    None,
                    False,
                    requires,
                )
                for to, body in zip(addresses, lines[1::2], strict=True)
            ]
            if index or all(map(attrgetter("index"), writes)):
                return writes
    return []


def _one_by_one(lines: Iterator[bytes], defaults: Write) -> tuple[list[Write], dict[int, SourceFilter]]:
    writes: list[Write] = []
    echoes: dict[int, SourceFilter] = {}
    previous, write, target = None, defaults, _Target()
    for line in lines:
        if line == previous:  # as it is whenever ids are generated
            write = msgspec.structs.replace(write, body=b"")
        elif not line.strip():
            continue
        else:
            write, target = _parse_action(line, defaults, len(writes) + 1)
            previous = line
        if write.action != "delete":
            if (document := next(lines, None)) is None:
                raise invalid_request(f"the last action, number [{len(writes) + 1}], has no document")
            write.body = document
            if write.action == "update":
                option = UpdateRequest.parse(document).source_option
                if echo := source_filter(option if target.source is None else target.source):
                    echoes[len(writes)] = echo
        writes.append(write)
    if not writes:
        raise invalid_request("no requests added")
    return writes, echoes


def _parse_action(line: bytes, defaults: Write, number: int) -> tuple[Write, _Target]:
    try:
        [(action, target)] = _decode_action(line).items()
    except (ValueError, msgspec.DecodeError) as error:
        fault = error if isinstance(error, msgspec.DecodeError) else "it must be one action, in UTF-8"
        raise IllegalArgumentError(f"Malformed action/metadata line of item [{number}]: {fault}") from None
    key, routing = target.id, target.routing
    write = Write(
        action,
        target.index or defaults.index,
        None if key is None else str(key),
        b"",
        target.pipeline or defaults.pipeline,
        defaults.routing if routing is None else str(routing),
    )
    if (condition := _condition_of(target)) != _NO_CONDITION:
        write.condition = Condition(*condition)
    write.requires, write.dynamic_templates = defaults.requires, target.dynamic_templates
    if target.require_alias is not None or target.require_data_stream is not None:
        write.requires = requirement(
            defaults.requires == "alias" if target.require_alias is None else target.require_alias,
            defaults.requires == "data_stream"
            if target.require_data_stream is None
            else target.require_data_stream,
        )
    if not write.index:
        raise invalid_request("index is missing")
    write.validate()
    return write, target


def requirement(alias: bool, data_stream: bool) -> Requirement | None:
    if alias and data_stream:
        raise invalid_request("[require_alias] and [require_data_stream] exclude each other")
    return "alias" if alias else "data_stream" if data_stream else None

"""The body of a bulk request: lines that each name an action, most of them followed by a document.

Only the action lines are read here, since they decide who may write where. Workers parse the documents.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import repeat
from operator import attrgetter
from typing import Annotated, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tidemill.documents.rules import MAX_ELASTIC_KEY_BYTES
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.refusals import invalid_request
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.search.writes.batch import Batch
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
_route_of = attrgetter("index", "pipeline")
_NO_CONDITION = _condition_of(_Target())

# An item of the reply is an object whose one member is named for the action.
ITEM_OF: dict[Action, Callable[[Json], object]] = {
    action: msgspec.defstruct("Item", [action], gc=False) for action in get_args(Action)
}


def parse_bulk(body: bytes, defaults: Write) -> tuple[Batch, dict[int, SourceFilter]]:
    """The writes, and by position the updates that want their result sent back. Any fault refuses all."""
    if not body.endswith(b"\n"):
        raise IllegalArgumentError("The bulk request must be terminated by a newline [\\n]")
    lines = list(map(bytes.removesuffix, BytesIO(body), repeat(b"\n")))  # `split` scans far more slowly
    if batch := _uniform(lines, defaults):
        return batch, {}
    return _one_by_one(iter(lines), defaults)


def _uniform(lines: list[bytes], defaults: Write) -> Batch | None:
    """Most requests repeat one action with plain addresses, which are read as a column."""
    actions, bodies = lines[::2], lines[1::2]
    if len(actions) != len(bodies):
        return None
    repeats = 1
    if actions[-1] == actions[0] and actions.count(actions[0]) == len(actions):  # as when ids are generated
        actions, repeats = actions[:1], len(actions)
    for action, decoder in _UNIFORM.items():
        with suppress(ValueError, msgspec.DecodeError):
            addresses = list(map(attrgetter("address"), map(decoder.decode, actions)))
            routes = list(map(_route_of, addresses))
            headers = {
                (index, pipeline): replace(
                    defaults,
                    action=action,
                    index=index or defaults.index,
                    pipeline=pipeline or defaults.pipeline,
                )
                for index, pipeline in set(routes)
            }
            if all(header.index for header in headers.values()):
                ids = list(map(attrgetter("id"), addresses))
                return Batch(list(map(headers.__getitem__, routes)) * repeats, ids * repeats, bodies)
    return None


def _one_by_one(lines: Iterator[bytes], defaults: Write) -> tuple[Batch, dict[int, SourceFilter]]:
    batch = Batch([], [], [])
    echoes: dict[int, SourceFilter] = {}
    previous, header, key, target = None, defaults, None, _Target()
    for line in lines:
        if line != previous:
            if not line.strip():
                continue
            header, target = _parse_action(line, defaults, len(batch) + 1)
            previous, key, header.id = line, header.id, None
        document = b"" if header.action == "delete" else next(lines, None)
        if document is None:
            raise invalid_request(f"the last action, number [{len(batch) + 1}], has no document")
        if header.action == "update":
            option = UpdateRequest.parse(document).source_option
            if echo := source_filter(option if target.source is None else target.source):
                echoes[len(batch)] = echo
        batch.headers.append(header)
        batch.ids.append(key)
        batch.bodies.append(document)
    if not batch:
        raise invalid_request("no requests added")
    return batch, echoes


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

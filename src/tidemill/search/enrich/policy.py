"""A policy's definition, and its record in the registry `enrich_policies`."""

from typing import Literal, Self

import msgspec

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.refusals import flag, malformed, members, texts
from tidemill.values.json import Json

KINDS = ("match", "range", "geo_match")


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["match", "range", "geo_match"]
    indices: list[str]
    match_fields: list[str]
    enrich_fields: list[str]
    query: Json = None
    live: bool = False

    @classmethod
    def parse(cls, body: Json) -> Self:
        if len(members(body, "policy", KINDS)) != 1:
            raise malformed(f"a policy must have exactly one of {list(KINDS)}")
        [(kind, options)] = body.items()
        required = ("indices", "match_field", "enrich_fields")
        members(options, kind, (*required, "query", "live", "name"))
        indices, match_fields, enrich_fields = (texts(options.get(name, []), name) for name in required)
        if not (indices and match_fields and "enrich_fields" in options):
            raise malformed(f"a policy needs {list(required)}")
        if len(match_fields) > 1 and kind != "match":
            raise IllegalArgumentError("only a [match] policy can have several match fields")
        live = flag(options.get("live", False), "live")
        return cls(kind, indices, match_fields, enrich_fields, options.get("query"), live)

    def to_json(self, name: str) -> dict[str, Json]:
        match_field = self.match_fields[0] if len(self.match_fields) == 1 else self.match_fields
        options = {"name": name, "indices": self.indices, "match_field": match_field}
        optional = {"query": self.query, "live": self.live}
        return {
            self.kind: options
            | {"enrich_fields": self.enrich_fields}
            | {k: v for k, v in optional.items() if v}
        }


class EnrichTable(msgspec.Struct, frozen=True):
    """One execution of a policy."""

    space: str
    policy: Policy
    collections: list[int]
    field: dict[str, Json]  # the mapping of a range policy's match field
    executed_at: float | None = None
    absent_fields: list[str] = []  # the enrich fields that no source document had then
    # A follower of latest versions can pass a write whose document has changed again, and not see it yet.
    follows_every_change: bool = False


class Record(msgspec.Struct, omit_defaults=True):
    policy: Policy
    table: EnrichTable | None = None
    building: str | None = None  # the space of an execution that has not finished

"""Index templates and their components, which shape an index when it is created."""

from collections.abc import Mapping
from functools import reduce
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError, ResourceNotFoundError
from tidemill.search import units
from tidemill.search.indices import aliases, mappings, settings
from tidemill.search.indices.aliases import Alias
from tidemill.search.refusals import flag, invalid_request, members, texts, whole_number
from tidemill.search.wildcards import matches, matching
from tidemill.store import Registry, Store, Transaction
from tidemill.values.json import Json

Kind = Literal["index_template", "component_template", "legacy_template"]

TIMESTAMP = "@timestamp"
NEEDS_TIMESTAMP = "_data_stream_timestamp"

_COMMON_MEMBERS = ("template", "version", "_meta", "deprecated")
_SHAPE_MEMBERS = ("settings", "mappings", "aliases")
_MEMBERS: dict[Kind, tuple[str, ...]] = {
    "index_template": (
        *_COMMON_MEMBERS,
        *("index_patterns", "priority", "composed_of", "ignore_missing_component_templates", "data_stream"),
    ),
    "component_template": _COMMON_MEMBERS,
    "legacy_template": (*_SHAPE_MEMBERS, "index_patterns", "order", "version"),
}
# Shippers write to these, named TYPE-DATASET-NAMESPACE, without storing a template first.
_STOCK_STREAMS = ("logs-*-*", "metrics-*-*", "traces-*-*", "synthetics-*-*")
_STOCK_MAPPING = {
    "date_detection": False,
    "dynamic_templates": [
        {"messages": {"match": "message", "match_mapping_type": "string", "mapping": {"type": "text"}}},
        {"strings": {"match_mapping_type": "string", "mapping": {"type": "keyword", "ignore_above": 1024}}},
    ],
    "properties": {TIMESTAMP: {"type": "date"}},
}


class Generation(msgspec.Struct, frozen=True):
    """What a data stream was given between two rollovers."""

    ended: float
    documents: int


class Shape(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that defines an index or data stream, or a template's share of that."""

    settings: dict[str, Json] = {}
    mapping: dict[str, Json] = {}
    aliases: dict[str, Alias] = {}
    lifecycle: dict[str, Json] | None = None  # counts only in a data stream
    generation: int = 0  # from 1 in a data stream
    generations: tuple[Generation, ...] = ()  # the earlier ones that are not deleted yet
    rolled_over: float = 0  # when an index was; in a data stream, the last generation that is deleted

    @property
    def is_stream(self) -> bool:
        return self.generation > 0

    @classmethod
    def parse(cls, body: Json, *further_members: str) -> Self:
        if unknown := members(body, "index").keys() - {*_SHAPE_MEMBERS, *further_members}:
            raise ParseError(f"unknown or unsupported keys {sorted(unknown)} for an index")
        return cls(
            settings.flattened(body.get("settings", {})),
            mappings.normalized(body.get("mappings", {})),
            aliases.parse(body.get("aliases", {})),
            None if body.get("lifecycle") is None else parse_lifecycle(body["lifecycle"]),
        )

    def overlaid(self, other: "Shape") -> "Shape":
        return replace(
            self,
            settings=settings.updated(self.settings, other.settings),
            mapping=mappings.merged(self.mapping, other.mapping, overriding=True),
            aliases=self.aliases | other.aliases,
            lifecycle=(self.lifecycle or {}) | other.lifecycle if other.lifecycle else self.lifecycle,
            generation=max(self.generation, other.generation),
        )


STOCK_STREAM = Shape(mapping=_STOCK_MAPPING, generation=1)
_STREAM = Shape(
    mapping={NEEDS_TIMESTAMP: {"enabled": True}, "properties": {TIMESTAMP: {"type": "date"}}}, generation=1
)


def parse_lifecycle(written: Json) -> dict[str, Json]:
    members(written, "lifecycle", ("enabled", "data_retention"))
    lifecycle: dict[str, Json] = {"enabled": flag(written.get("enabled", True), "enabled")}
    if written.get("data_retention") is not None:
        units.duration(written["data_retention"], "data_retention")
        lifecycle["data_retention"] = written["data_retention"]
    return lifecycle


class Template(msgspec.Struct):
    shape: Shape
    body: dict[str, Json]  # the rest of the definition


def parse_template(kind: Kind, written: Json) -> Template:
    body = dict(members(written, kind, _MEMBERS[kind]))
    if kind == "legacy_template":
        shape = Shape.parse({name: body.pop(name) for name in _SHAPE_MEMBERS if name in body})
        body["order"] = whole_number(body.get("order", 0), "order", -(2**31))
    else:
        shape = Shape.parse(body.pop("template", {}), "lifecycle")
    if kind != "component_template":
        body["index_patterns"] = texts(body.get("index_patterns", []), "index_patterns")
        if not body["index_patterns"]:
            raise invalid_request("index patterns are missing")
    if kind == "index_template":
        body["composed_of"] = texts(body.get("composed_of", []), "composed_of")
        if "priority" in body:
            body["priority"] = whole_number(body["priority"], "priority")
        if "data_stream" in body:
            usual = {"hidden": False, "allow_custom_routing": False}
            body["data_stream"] = usual | members(body["data_stream"], "data_stream", usual)
        elif shape.lifecycle:
            raise IllegalArgumentError("a template with a [lifecycle] must also have [data_stream]")
    return Template(shape, body)


def best_fit(templates: Mapping[str, Template], index: str) -> str | None:
    fitting = [name for name, each in templates.items() if matches(index, each.body["index_patterns"])]
    return max(fitting, key=lambda name: _priority(templates[name]), default=None)


def composed(stored: Mapping[Kind, Mapping[str, Template]], index: str) -> Shape:
    """The best index template over its components, or else every legacy template that fits."""
    if name := best_fit(stored["index_template"], index):
        template, components = stored["index_template"][name], stored["component_template"]
        layers = [components[part].shape for part in template.body["composed_of"] if part in components]
        layers.append(template.shape)
        if stream := template.body.get("data_stream"):
            layers.insert(0, replace(_STREAM, settings={settings.HIDDEN: "true"} if stream["hidden"] else {}))
    else:
        legacy = sorted(stored["legacy_template"].values(), key=lambda each: each.body["order"])
        layers = [each.shape for each in legacy if matches(index, each.body["index_patterns"])]
    shape = reduce(Shape.overlaid, layers, Shape())
    return replace(shape, aliases={name.replace("{index}", index): a for name, a in shape.aliases.items()})


class Templates:
    """A registry for each kind."""

    def __init__(self, registries: dict[Kind, Registry[Template]]) -> None:
        self.registries = registries
        self._templates, self._components = registries["index_template"], registries["component_template"]

    @classmethod
    async def open(cls, store: Store) -> Self:
        return cls({kind: await Registry.open(store, f"{kind}s", Template) for kind in _MEMBERS})

    @property
    def version(self) -> int:
        return sum(registry.version for registry in self.registries.values())

    def shape_for(self, index: str) -> Shape:
        return composed(self.registries, index)

    def name_for(self, index: str) -> str | None:
        return best_fit(self._templates, index)

    def is_stock_stream(self, name: str) -> bool:
        return matches(name, _STOCK_STREAMS) and not self.name_for(name) and self.shape_for(name) == Shape()

    async def put(self, kind: Kind, name: str, written: Json, *, create: bool) -> None:
        check_name(name)
        template = parse_template(kind, written)
        optional = texts(template.body.get("ignore_missing_component_templates", []), "component templates")
        needed = [part for part in template.body.get("composed_of", ()) if part not in optional]
        if absent := [part for part in needed if part not in self._components]:
            reason = f"the component templates {absent} do not exist"
            raise ElasticError(reason, type="invalid_index_template_exception", status=400)

        def change(templates: dict[str, Template], _: Transaction) -> None:
            if create and name in templates:
                raise IllegalArgumentError(f"template [{name}] already exists")
            if kind == "index_template":
                check_priority(name, template, templates)
            templates[name] = template

        await self.registries[kind].update(change)

    async def remove(self, kind: Kind, expression: str) -> None:
        def change(templates: dict[str, Template], _: Transaction) -> None:
            names = matching(templates, expression)
            if not names and expression != "*":
                missing = "index_template_missing_exception" if kind != "component_template" else None
                raise ResourceNotFoundError(f"{kind} matching [{expression}] not found", type=missing)
            for user, template in self._templates.items():
                if kind == "component_template" and set(names) & set(template.body["composed_of"]):
                    raise IllegalArgumentError(f"[{expression}] is in use by the index template [{user}]")
            for name in names:
                del templates[name]

        await self.registries[kind].update(change)


def check_name(name: str) -> None:
    if name != name.lower() or name.startswith("_") or set(name) & set("*,# "):
        reason = f"template name [{name}] must be lowercase, without * , # or space, and not start with _"
        raise ElasticError(reason, type="invalid_index_template_exception", status=400)


def check_priority(name: str, template: Template, templates: Mapping[str, Template]) -> None:
    for other, rival in templates.items():
        if other != name and compete(template, rival):
            raise IllegalArgumentError(
                f"index template [{name}] has patterns that match those of [{other}], and the same "
                f"priority [{_priority(rival)}]: use a different priority"
            )


def _priority(template: Template) -> int:
    return int(template.body.get("priority", 0))


def compete(one: Template, other: Template) -> bool:
    return _priority(one) == _priority(other) and any(
        _overlap(a, b) for a in one.body["index_patterns"] for b in other.body["index_patterns"]
    )


def _overlap(one: str, other: str) -> bool:
    """Whether some name fits both patterns."""
    if "*" not in one or "*" not in other:
        return matches(one, [other]) or matches(other, [one])
    a, b = one.split("*"), other.split("*")
    return (a[0].startswith(b[0]) or b[0].startswith(a[0])) and (
        a[-1].endswith(b[-1]) or b[-1].endswith(a[-1])
    )

"""Index templates and their components, which shape an index when it is created."""

from typing import Literal, Self

import msgspec

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError, ResourceNotFoundError
from tidemill.search.indices import mappings, settings
from tidemill.search.refusals import invalid_request, members, texts, unsupported, whole_number
from tidemill.search.wildcards import matches, matching
from tidemill.store import Registry, Store, Transaction
from tidemill.values.json import Json

Kind = Literal["index_template", "component_template"]

_COMMON_MEMBERS = ("template", "version", "_meta", "deprecated")
_INDEX_MEMBERS = (*_COMMON_MEMBERS, "index_patterns", "priority", "composed_of")


class Shape(msgspec.Struct, frozen=True):
    """The settings and mapping of an index, or a template's share of them."""

    settings: dict[str, Json] = {}
    mapping: dict[str, Json] = {}

    @classmethod
    def parse(cls, body: Json) -> Self:
        if unknown := members(body, "index").keys() - {"settings", "mappings", "aliases"}:
            raise ParseError(f"unknown or unsupported keys {sorted(unknown)} for an index")
        if body.get("aliases"):
            raise unsupported("an alias")
        return cls(
            settings.flattened(body.get("settings", {})), mappings.normalized(body.get("mappings", {}))
        )

    def overlaid(self, other: "Shape") -> "Shape":
        mapping = mappings.merged(self.mapping, other.mapping, overriding=True)
        return Shape(settings.updated(self.settings, other.settings), mapping)


class Template(msgspec.Struct):
    shape: Shape
    body: dict[str, Json]  # the rest of the definition


class Templates:
    """The registries `index_templates` and `component_templates`."""

    def __init__(self, registries: dict[Kind, Registry[Template]]) -> None:
        self.registries = registries
        self._templates, self._components = registries["index_template"], registries["component_template"]

    @classmethod
    async def open(cls, store: Store) -> Self:
        kinds: tuple[Kind, ...] = ("index_template", "component_template")
        return cls({kind: await Registry.open(store, f"{kind}s", Template) for kind in kinds})

    @property
    def version(self) -> int:
        return self._templates.version + self._components.version

    def shape_for(self, index: str) -> Shape:
        fitting = [t for t in self._templates.values() if matches(index, t.body["index_patterns"])]
        shape = Shape()
        if fitting:
            template = max(fitting, key=_priority)
            for name in template.body["composed_of"]:
                if component := self._components.get(name):
                    shape = shape.overlaid(component.shape)
            shape = shape.overlaid(template.shape)
        return shape

    async def put(self, kind: Kind, name: str, written: Json, *, create: bool) -> None:
        if name != name.lower() or name.startswith("_") or set(name) & set("*,# "):
            reason = f"template name [{name}] must be lowercase, without * , # or space, and not start with _"
            raise ElasticError(reason, type="invalid_index_template_exception", status=400)
        body = dict(members(written, kind, _INDEX_MEMBERS if kind == "index_template" else _COMMON_MEMBERS))
        template = Template(Shape.parse(body.pop("template", {})), body)
        if kind == "index_template":
            self._complete(body)

        def change(templates: dict[str, Template], _: Transaction) -> None:
            if create and name in templates:
                raise IllegalArgumentError(f"template [{name}] already exists")
            for other, rival in templates.items():
                if kind == "index_template" and other != name and _compete(template, rival):
                    raise IllegalArgumentError(
                        f"index template [{name}] has patterns that match those of [{other}], and the same "
                        f"priority [{_priority(rival)}]: use a different priority"
                    )
            templates[name] = template

        await self.registries[kind].update(change)

    def _complete(self, body: dict[str, Json]) -> None:
        body["index_patterns"] = texts(body.get("index_patterns", []), "index_patterns")
        body["composed_of"] = texts(body.get("composed_of", []), "composed_of")
        if not body["index_patterns"]:
            raise invalid_request("index patterns are missing")
        if "priority" in body:
            body["priority"] = whole_number(body["priority"], "priority")
        if absent := [name for name in body["composed_of"] if name not in self._components]:
            reason = f"the component templates {absent} do not exist"
            raise ElasticError(reason, type="invalid_index_template_exception", status=400)

    async def remove(self, kind: Kind, expression: str) -> None:
        def change(templates: dict[str, Template], _: Transaction) -> None:
            names = matching(templates, expression)
            if not names and expression != "*":
                missing = "index_template_missing_exception" if kind == "index_template" else None
                raise ResourceNotFoundError(f"{kind} matching [{expression}] not found", type=missing)
            for user, template in self._templates.items():
                if kind == "component_template" and set(names) & set(template.body["composed_of"]):
                    raise IllegalArgumentError(f"[{expression}] is in use by the index template [{user}]")
            for name in names:
                del templates[name]

        await self.registries[kind].update(change)


def _priority(template: Template) -> int:
    return int(template.body.get("priority", 0))


def _compete(one: Template, other: Template) -> bool:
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

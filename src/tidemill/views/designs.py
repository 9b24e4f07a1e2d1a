"""Design documents: their rules, and the form in which they are stored."""

import hashlib

import msgspec

from tidemill.values.json import Json, JsonError, fault_in, loads
from tidemill.views import keys
from tidemill.views.definition import Definition
from tidemill.views.errors import InvalidDesign
from tidemill.views.reducers import BUILT_IN
from tidemill.views.scripts import Role

MAX_DESIGN_BYTES = 1 << 20
MAX_VIEWS = 100
MAX_NAME_LENGTH = 250


class View(msgspec.Struct):
    definition: Definition
    previous: Definition | None = None  # answers stale queries until the new index is built


class Design(msgspec.Struct):
    collection: int  # the uid
    name: str
    revision: int
    body: str  # as it was given
    views: dict[str, View]

    @property
    def rev(self) -> str:
        return f"{self.revision}-{hashlib.sha256(self.body.encode()).hexdigest()[:8]}"

    def definitions(self) -> list[Definition]:
        return [found for view in self.views.values() for found in (view.definition, view.previous) if found]


def check_name(kind: str, name: str) -> None:
    if not name or name != name.strip() or len(name) > MAX_NAME_LENGTH:
        raise InvalidDesign(
            f"{kind} name {name[:300]!r} is not valid: it must have 1 to {MAX_NAME_LENGTH} characters, "
            "with no white space at either end"
        )


def parse_object(body: bytes) -> dict[str, Json]:
    if len(body) > MAX_DESIGN_BYTES:
        raise InvalidDesign(f"A design document may take at most {MAX_DESIGN_BYTES:,} bytes")
    try:
        parsed = loads(body)
    except (JsonError, UnicodeError, RecursionError) as error:
        raise InvalidDesign(f"The body is not valid JSON: {fault_in(error)}") from None
    if not isinstance(parsed, dict):
        raise InvalidDesign("The body must be a JSON object")
    return parsed


def parse_design(body: bytes, collection: int) -> dict[str, Definition]:
    design = parse_object(body)
    if design.get("spatial"):
        raise InvalidDesign("Spatial views are not supported")
    if design.get("language", "javascript") != "javascript":
        raise InvalidDesign("The only language is javascript")
    views = design.get("views", {})
    if not isinstance(views, dict) or len(views) > MAX_VIEWS:
        raise InvalidDesign(f"`views` must be an object with at most {MAX_VIEWS} members")
    return {name: parse_view(name, view, collection) for name, view in views.items()}


def parse_view(name: str, view: Json, collection: int) -> Definition:
    check_name("View", name)
    if not isinstance(view, dict) or not isinstance(view.get("map"), str):
        raise InvalidDesign(f"View {name!r} needs a `map` that is a string", view=name, function="map")
    reduce = view.get("reduce")
    if not isinstance(reduce, str | None):
        raise InvalidDesign(f"The `reduce` of view {name!r} must be a string", view=name, function="reduce")
    word = (reduce or "").strip()
    if word.startswith("_") and word not in BUILT_IN:
        raise InvalidDesign(
            f"The reduce {word[:50]!r} of view {name!r} is not one of {', '.join(BUILT_IN)}",
            view=name,
            function="reduce",
        )
    source = word if word in BUILT_IN else reduce if word else None
    return Definition(collection, view["map"], source, keys.collation_version())


def functions_of(views: dict[str, Definition]) -> list[tuple[str, Role, str]]:
    """The JavaScript in some views, each source after its view's name and its role."""
    found: list[tuple[str, Role, str]] = []
    for name, definition in views.items():
        found.append((name, "map", definition.map))
        if definition.reduce and definition.reduce not in BUILT_IN:
            found.append((name, "reduce", definition.reduce))
    return found

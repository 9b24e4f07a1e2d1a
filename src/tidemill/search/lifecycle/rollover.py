"""Rollover. An alias moves on to a new index; a data stream starts a new generation in its collection."""

import re
from typing import Self

from msgspec.structs import replace

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search import units
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.sizes import Size
from tidemill.search.indices.templates import Generation, Shape
from tidemill.search.refusals import invalid_request, members, whole_number
from tidemill.values.json import Json

_MEASURES = ("age", "docs", "size", "primary_shard_docs", "primary_shard_size")
_CONDITIONS = [f"{bound}_{measure}" for bound in ("max", "min") for measure in _MEASURES]
_NUMBERED = re.compile(r"(.*-)([0-9]+)(>?)")


class Conditions(dict[str, float]):
    """Each in seconds, documents or bytes."""

    @classmethod
    def parse(cls, written: Json) -> Self:
        conditions = cls()
        for name, value in members(written, "conditions", _CONDITIONS).items():
            if name.endswith("docs"):
                conditions[name] = whole_number(value, name)
            else:
                conditions[name] = (units.duration if name.endswith("age") else units.byte_size)(value, name)
        if conditions and not any(name.startswith("max") for name in conditions):
            raise invalid_request("at least one max_* rollover condition must be set")
        return conditions

    def each(self, index: Index, size: Size, now: float) -> dict[str, bool]:
        """`size` is that of the whole collection, whose earlier generations do not count."""
        earlier = index.shape.generations
        began = earlier[-1].ended if earlier else index.shape.rolled_over
        began = began or settings.created(index.shape.settings, now)
        size = Size(max(size.documents - sum(each.documents for each in earlier), 0), size.mean_bytes)
        measured = {"age": now - began, "docs": size.documents, "size": size.bytes}
        return {name: measured[name.rpartition("_")[2]] >= bound for name, bound in self.items()}

    def are_met(self, index: Index, size: Size, now: float) -> bool:
        results = self.each(index, size, now)
        any_most = any(met for name, met in results.items() if name.startswith("max"))
        return not self or (any_most and all(met for name, met in results.items() if name.startswith("min")))


def next_name(index: Index) -> str:
    """It may hold date math, if the present name was made from some."""
    match = _NUMBERED.fullmatch(index.shape.settings.get(settings.PROVIDED_NAME, index.name))
    if match is None:
        raise IllegalArgumentError(f"index name [{index.name}] does not match pattern '^.*-\\d+$'")
    return f"{match[1]}{int(match[2]) + 1:06}{match[3]}"


async def move_alias(directory: Directory, name: str, old: Index, new: Index, now: float) -> None:
    def edit(shapes: dict[str, Shape]) -> None:
        held = dict(shapes[old.name].aliases) if old.name in shapes else {}
        alias = held.pop(name, None)
        if alias is None or alias.get("is_write_index") is False or new.name not in shapes:
            raise IllegalArgumentError(f"[{old.name}] is no longer the write index of [{name}]")
        if alias.get("is_write_index"):
            held[name] = alias | {"is_write_index": False}
        shapes[old.name] = replace(shapes[old.name], aliases=held, rolled_over=now)
        shapes[new.name] = replace(shapes[new.name], aliases=shapes[new.name].aliases | {name: alias})

    await directory.edit_shapes(edit)


async def start_generation(directory: Directory, stream: Index, size: Size, now: float) -> None:
    """The stream also takes up what has changed in its template."""
    template = directory.templates.shape_for(stream.name)

    def edit(shape: Shape) -> Shape:
        documents = max(size.documents - sum(each.documents for each in shape.generations), 0)
        renewed = shape.overlaid(Shape(template.settings, template.mapping))
        generations = (*shape.generations, Generation(now, documents))
        return replace(renewed, generation=shape.generation + 1, generations=generations)

    await directory.edit(stream, edit)

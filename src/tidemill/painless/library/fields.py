"""`field('a.b')`, `$('a.b', fallback)` and `metadata()`: a document without null checks at each step."""

from collections.abc import Iterator
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import JavaObject, Long, type_name
from tidemill.painless.library.collections import Cursor, new_set
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.library.time_values import ZonedDateTime
from tidemill.painless.operators import truth
from tidemill.values.time import now

_METADATA = {
    "Index": "_index",
    "Id": "_id",
    "Routing": "_routing",
    "VersionType": "_version_type",
    "Op": "op",
}


class UpdateContext(dict[str, Any]):
    """The `ctx` of an update, whose document is its `_source`."""


def _root(ctx: dict[str, Any]) -> Any:
    return ctx.get("_source", ctx) if type(ctx) is UpdateContext else ctx


def _places(node: Any, path: str) -> Iterator[tuple[Any, Any]]:
    """Each container and slot that the path can mean, since keys may hold dots themselves."""
    head, dot, rest = path.partition(".")
    if isinstance(node, list) and head.isdecimal() and int(head) < len(node):
        yield from _places(node[int(head)], rest) if dot else [(node, int(head))]
    elif isinstance(node, dict):
        at = path.find(".")
        while at >= 0:
            if path[:at] in node:
                yield from _places(node[path[:at]], path[at + 1 :])
            at = path.find(".", at + 1)
        if path in node:
            yield node, path


def field_or(ctx: dict[str, Any], path: str, fallback: Any) -> Any:
    for container, slot in _places(_root(ctx), path):
        if container[slot] is not None:
            return container[slot]
    return fallback


class WriteField(JavaObject):
    def __init__(self, ctx: dict[str, Any], path: str) -> None:
        self.ctx, self.path = ctx, path

    def __str__(self) -> str:
        return self.path

    @property
    def place(self) -> tuple[Any, Any] | None:
        return next(_places(_root(self.ctx), self.path), None)

    @property
    def values(self) -> list[Any]:
        """The field's own list, if it holds one."""
        if (place := self.place) is None:
            return []
        value = place[0][place[1]]
        return value if isinstance(value, list) else [value]

    def get(self, first: Any, *fallback: Any) -> Any:
        if fallback:
            return self.values[first] if 0 <= first < len(self.values) else fallback[0]
        return place[0][place[1]] if (place := self.place) else first

    def set(self, value: Any) -> "WriteField":
        container, slot = self.place or self._make_place()
        container[slot] = value
        return self

    def _make_place(self) -> tuple[Any, str]:
        node, (*parents, leaf) = _root(self.ctx), self.path.split(".")
        for key in parents:
            if node.get(key) is None:
                node[key] = {}
            if not isinstance(node := node[key], dict):
                problem = f"Segment [{key}] of [{self.path}] has a value of type [{type_name(node)}]"
                raise Thrown("IllegalArgumentException", problem)
        return node, leaf

    def append(self, value: Any) -> "WriteField":
        values = self.values
        values.append(value)
        return self.set(values)

    def remove(self) -> None:
        if place := self.place:
            del place[0][place[1]]

    def overwrite(self, destination: Any) -> "WriteField":
        place, target = self.place, WriteField(self.ctx, str(destination))
        if place is None:
            target.remove()
        else:
            target.set(place[0].pop(place[1]))
        self.path = target.path
        return self

    def move(self, destination: Any) -> "WriteField":
        if WriteField(self.ctx, str(destination)).place:
            raise Thrown("IllegalArgumentException", f"Cannot move to non-empty destination [{destination}]")
        return self.overwrite(destination)

    def replace_values(self, values: list[Any]) -> "WriteField":
        """A single value stays single, and takes the field with it if it goes."""
        if isinstance(held := self.get(None), list):
            held[:] = values
        elif values:
            self.set(values[0])
        else:
            self.remove()
        return self


class Metadata(JavaObject):
    def __init__(self, ctx: dict[str, Any]) -> None:
        self.ctx = ctx

    def __str__(self) -> str:
        return "Metadata"


def _accessors(name: str, key: str) -> dict[str, Function]:
    return {
        f"get{name}": lambda metadata: metadata.ctx.get(key),
        f"set{name}": lambda metadata, value: metadata.ctx.update({key: value}),
    }


define_type("WriteField", WriteField)
define_methods(
    WriteField,
    getName=lambda field: field.path,
    exists=lambda field: field.place is not None,
    isEmpty=lambda field: not field.values,
    size=lambda field: len(field.values),
    iterator=lambda field: Cursor(field.values),
    hasValue=lambda field, test: any(truth(test(value)) for value in field.values),
    get=WriteField.get,
    set=WriteField.set,
    append=WriteField.append,
    remove=WriteField.remove,
    move=WriteField.move,
    overwrite=WriteField.overwrite,
    transform=lambda field, change: field.replace_values([change(value) for value in field.values]),
    deduplicate=lambda field: field.replace_values(list(new_set(field.values))),
    removeValuesIf=lambda field, test: field.replace_values([v for v in field.values if not truth(test(v))]),
    removeValue=lambda field, index: field.replace_values(
        [v for n, v in enumerate(field.values) if n != index]
    ),
)
define_type("Metadata", Metadata)
for _name, _key in (_METADATA | {"Version": "_version"}).items():
    define_methods(Metadata, **_accessors(_name, _key))
define_methods(
    Metadata,
    getVersion=lambda metadata: Long(metadata.ctx.get("_version") or -3),
    getNow=lambda metadata: ZonedDateTime(now()),
)

"""Adding and removing aliases. The actions of one request take effect together, or not at all."""

from collections.abc import Callable
from dataclasses import replace as with_fields
from typing import NamedTuple

from msgspec.structs import replace

from tidemill.painless.errors import IllegalArgumentError, ResourceNotFoundError
from tidemill.search.indices import aliases
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.templates import Shape
from tidemill.search.refusals import flag, invalid_request, malformed, members, no_index, texts
from tidemill.search.wildcards import matches
from tidemill.values.json import Json

_MEMBERS = ("index", "indices", "alias", "aliases", "must_exist", *aliases.OPTIONS)


class _Action(NamedTuple):
    kind: str
    indices: list[Index]
    aliases: dict[str, aliases.Alias]
    must_exist: bool


async def change_aliases(
    directory: Directory, written: Json, check_filter: Callable[[Index], object]
) -> None:
    if not isinstance(written, list) or not written:
        raise invalid_request("no action specified")
    actions = [_parse(directory, action) for action in written]
    for action in actions:
        for alias in action.aliases.values():
            for index in action.indices if "filter" in alias else ():
                check_filter(with_fields(index, filter=alias["filter"]))
    doomed = {index.name: index for a in actions if a.kind == "remove_index" for index in a.indices}

    def edit(shapes: dict[str, Shape]) -> None:
        if not any([_apply(action, shapes) for action in actions]):  # noqa: C419
            raise _missing([name for action in actions for name in action.aliases])

    await directory.edit_shapes(edit, dropping=list(doomed.values()))


def _parse(directory: Directory, written: Json) -> _Action:
    if len(members(written, "actions", ("add", "remove", "remove_index"))) != 1:
        raise malformed("an alias action must be one of [add], [remove] and [remove_index]")
    [(kind, body)] = written.items()
    members(body, kind, _MEMBERS)
    patterns = texts(body.get("indices", body.get("index", [])), "index")
    names = texts(body.get("aliases", body.get("alias", [])), "alias")
    if not patterns or (kind != "remove_index" and not names):
        raise invalid_request("[index] and [alias] are required")
    for pattern in patterns:
        if directory.is_alias(pattern):
            raise IllegalArgumentError(f"[{pattern}] is an alias: name its indices instead")
    if not (indices := directory.expand(patterns, through_aliases=False)):
        raise no_index(",".join(patterns))
    options = {name: body[name] for name in aliases.OPTIONS if name in body}
    must_exist = flag(body.get("must_exist", False), "must_exist")
    return _Action(kind, indices, aliases.parse(dict.fromkeys(names, options)), must_exist)


def _apply(action: _Action, shapes: dict[str, Shape]) -> bool:
    """Whether the action found something to do."""
    found = action.kind != "remove"
    patterns = ["*" if name == "_all" else name for name in action.aliases]
    for name in [index.name for index in action.indices if index.name in shapes]:
        held = shapes[name].aliases
        if action.kind == "add":
            shapes[name] = replace(shapes[name], aliases=held | action.aliases)
        elif action.kind == "remove":
            kept = {alias: options for alias, options in held.items() if not matches(alias, patterns)}
            shapes[name] = replace(shapes[name], aliases=kept)
            found = found or kept != held
    if action.must_exist and not found:
        raise _missing(patterns)
    return found


def _missing(names: list[str]) -> ResourceNotFoundError:
    return ResourceNotFoundError(f"aliases [{','.join(names)}] missing", type="aliases_not_found_exception")

"""Aliases: further names for indices, each perhaps with a filter. An index's shape holds those of it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.names import broken_rule
from tidemill.search.refusals import flag, members
from tidemill.values.json import Json

Alias: TypeAlias = dict[str, Json]
"""Its options on one index, as the API shows them."""

OPTIONS = ("filter", "is_write_index", "is_hidden", "routing", "index_routing", "search_routing")


def parse(written: Json) -> dict[str, Alias]:
    aliases = members(written, "aliases")
    return {resolve_index_name(name): _options(name, options) for name, options in aliases.items()}


def _options(name: str, written: Json) -> Alias:
    alias = {option: value for option, value in members(written, name, OPTIONS).items() if value is not None}
    for option in alias.keys() & {"is_write_index", "is_hidden"}:
        alias[option] = flag(alias[option], option)
    if "filter" in alias and not members(alias["filter"], "filter"):
        del alias["filter"]
    if (routing := alias.pop("routing", None)) is not None:
        alias = {"index_routing": str(routing), "search_routing": str(routing)} | alias
    return alias


def by_name(of_indices: Mapping[str, dict[str, Alias]]) -> dict[str, dict[str, Alias]]:
    """From the aliases of each index to the indices of each alias."""
    named: defaultdict[str, dict[str, Alias]] = defaultdict(dict)
    for index in sorted(of_indices):
        for name, alias in of_indices[index].items():
            named[name][index] = alias
    return dict(named)


def check(name: str, indices: dict[str, Alias], *, is_taken: bool) -> None:
    if rule := "an index or data stream has that name" if is_taken else broken_rule(name.lower()):
        reason = f"Invalid alias name [{name[:300]}]: {rule}"
        raise ElasticError(reason, type="invalid_alias_name_exception", status=400)
    if len(writable := [index for index, alias in indices.items() if alias.get("is_write_index")]) > 1:
        raise IllegalArgumentError(f"alias [{name}] has more than one write index [{','.join(writable)}]")


def write_index(indices: dict[str, Alias]) -> str | None:
    is_alone = len(indices) == 1
    return next((index for index, alias in indices.items() if alias.get("is_write_index", is_alone)), None)


def either(one: Json, other: Json) -> Json:
    """The filter of an index that is named twice."""
    if one is None or other is None:
        return None
    return one if one == other else {"bool": {"should": [one, other], "minimum_should_match": 1}}

"""Lifecycle policies, in the registry `lifecycle_policies`. Only rollover and delete have an effect."""

from typing import NamedTuple, Self

import msgspec

from tidemill.painless.errors import IllegalArgumentError, ResourceNotFoundError
from tidemill.search import units
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory
from tidemill.search.indices.templates import Shape
from tidemill.search.lifecycle.rollover import Conditions
from tidemill.search.refusals import invalid_request, members, unsupported
from tidemill.store import Registry, Transaction
from tidemill.values.json import Json

MAX_NAME_BYTES = 255

_PHASES = ("hot", "warm", "cold", "frozen", "delete")
_EFFECTIVE = {("hot", "rollover"), ("delete", "delete")}
_WITHOUT_EFFECT = (
    *("allocate", "forcemerge", "freeze", "migrate", "readonly"),
    *("searchable_snapshot", "set_priority", "shrink", "unfollow"),
)


class Rules(NamedTuple):
    rollover: Conditions | None = None
    retention: float | None = None  # seconds, which count from the rollover if there is one

    @classmethod
    def parse(cls, policy: Json) -> Self:
        phases = members(
            members(policy, "policy", ("phases", "_meta", "deprecated")).get("phases"), "phases", _PHASES
        )
        rollover, retention = None, None
        for name, phase in phases.items():
            members(phase, name, ("min_age", "actions"))
            age = units.duration(phase.get("min_age", "0"), "min_age")
            for action, options in members(phase.get("actions", {}), "actions").items():
                if action not in _WITHOUT_EFFECT and (name, action) not in _EFFECTIVE:
                    raise unsupported(f"the action [{action}] in the phase [{name}]")
                if action == "rollover":
                    if not options:
                        raise invalid_request("at least one max_* rollover condition must be set")
                    rollover = Conditions({"min_docs": 1} | Conditions.parse(options))
                elif action == "delete":
                    retention = age
        return cls(rollover, retention)


class Policy(msgspec.Struct):
    definition: dict[str, Json]
    version: int
    modified: float


class LifecyclePolicies:
    def __init__(self, stored: Registry[Policy], directory: Directory) -> None:
        self.stored, self._directory = stored, directory

    def get(self, name: str) -> Policy:
        if name not in self.stored:
            raise ResourceNotFoundError(f"Lifecycle policy not found: {name}")
        return self.stored[name]

    async def put(self, name: str, definition: Json, now: float) -> None:
        if name.startswith("_") or set(name) & set(", *") or len(name.encode()) > MAX_NAME_BYTES:
            raise IllegalArgumentError(
                f"a policy's name has at most {MAX_NAME_BYTES} bytes, no comma, space or *, and no _ in front"
            )
        Rules.parse(definition)
        phases = {name: {"min_age": "0ms", "actions": {}} | p for name, p in definition["phases"].items()}

        def change(policies: dict[str, Policy], _: Transaction) -> None:
            version = policies[name].version + 1 if name in policies else 1
            policies[name] = Policy(definition | {"phases": phases}, version, now)

        await self.stored.update(change)

    async def remove(self, name: str) -> None:
        self.get(name)
        if users := [i.name for i in self._directory.all() if i.shape.settings.get(settings.POLICY) == name]:
            raise IllegalArgumentError(f"Cannot delete policy [{name}]. It is in use by {users}")
        await self.stored.remove(name)

    def rules_for(self, shape: Shape) -> Rules:
        if is_managed_by_policy(shape):
            policy = self.stored.get(shape.settings[settings.POLICY])
            return Rules.parse(policy.definition) if policy else Rules()
        lifecycle = shape.lifecycle or {}
        if shape.is_stream and lifecycle.get("enabled") and "data_retention" in lifecycle:
            return Rules(None, units.duration(lifecycle["data_retention"], "data_retention"))
        return Rules()


def is_managed_by_policy(shape: Shape) -> bool:
    has_rival = shape.is_stream and shape.lifecycle and shape.lifecycle["enabled"]
    yields = has_rival and shape.settings.get(settings.PREFER_POLICY) == "false"
    return bool(shape.settings.get(settings.POLICY)) and not yields

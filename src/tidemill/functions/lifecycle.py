"""A function as it is stored, and the steps between its states."""

from typing import Literal

import msgspec

from tidemill.documents import origins
from tidemill.functions.definition import Definition
from tidemill.functions.errors import FunctionError, Refusal, invalid
from tidemill.functions.script import Script
from tidemill.functions.settings import EDITABLE_WHILE_DEPLOYED

State = Literal["undeployed", "deployed", "paused"]
Step = Literal["deploy", "pause", "resume", "undeploy"]

_STEPS: dict[tuple[State, Step], State | Refusal] = {
    ("undeployed", "deploy"): "deployed",
    ("undeployed", "pause"): Refusal.ERR_APP_NOT_BOOTSTRAPPED,
    ("undeployed", "resume"): Refusal.ERR_APP_NOT_DEPLOYED,
    ("undeployed", "undeploy"): Refusal.ERR_APP_NOT_DEPLOYED,
    ("deployed", "deploy"): Refusal.ERR_APP_ALREADY_DEPLOYED,
    ("deployed", "pause"): "paused",
    ("deployed", "resume"): Refusal.ERR_APP_ALREADY_DEPLOYED,
    ("deployed", "undeploy"): "undeployed",
    ("paused", "deploy"): "deployed",
    ("paused", "pause"): Refusal.ERR_APP_PAUSED,
    ("paused", "resume"): "deployed",
    ("paused", "undeploy"): "undeployed",
}


class Start(msgspec.Struct, frozen=True):
    """A deployment or resumption whose code has yet to load and run its OnDeploy."""

    reason: Literal["Deploy", "Resume"]
    delay: int  # milliseconds since the pause


class Function(msgspec.Struct):
    definition: Definition
    script: Script
    uid: int  # lasts until the function is deleted; names its log and dead letters
    state: State = "undeployed"
    instance: int = 0  # lasts from deploy to undeploy; names its checkpoints and timers, and marks its writes
    run: int = 0  # lasts from deploy or resume to the next pause
    start: Start | None = None
    paused_at: float = 0
    error: str = ""  # why it last stopped by itself, or went back to its previous version
    previous: tuple[Definition, Script] | None = None  # runs again if the redeploy under way fails

    @property
    def writer(self) -> int:
        """What its writes are marked with, so that they do not trigger it."""
        return origins.writer_for(self.instance)

    @property
    def gets_every_change(self) -> bool:
        return self.definition.settings.delivery == "every"

    @property
    def needs_history(self) -> bool:
        """Until a new version has started, the previous one may have to go on where it stopped."""
        return self.gets_every_change or bool(self.previous and self.previous[0].settings.delivery == "every")

    @property
    def follower(self) -> str:
        return f"function/{self.instance}"

    @property
    def flags(self) -> dict[str, bool]:
        return {
            "deployment_status": self.state != "undeployed",
            "processing_status": self.state == "deployed",
        }


def state_after(function: Function, step: Step) -> State:
    state = _STEPS[function.state, step]
    if isinstance(state, Refusal):
        name = function.definition.identity.name
        raise FunctionError(state, f"Invalid operation. Function: {name} already in {function.state} state.")
    return state


def state_of_flags(settings: object, current: State) -> State:
    """The state that the two status flags among some settings ask for."""
    given = settings if isinstance(settings, dict) else {}
    deployed = given.get("deployment_status", current != "undeployed")
    processing = given.get("processing_status", current == "deployed" and deployed)
    match deployed, processing:
        case True, True:
            return "deployed"
        case True, False:
            return "paused"
        case False, False:
            return "undeployed"
    raise invalid("deployment_status and processing_status must be booleans, and processing needs deployment")


def check_edit(function: Function, new: Definition) -> None:
    """Refuse what may not change in the function's state."""
    old = function.definition
    name = old.identity.name
    if function.state == "deployed":
        kept = {setting: getattr(old.settings, setting) for setting in EDITABLE_WHILE_DEPLOYED}
        if msgspec.structs.replace(new, settings=msgspec.structs.replace(new.settings, **kept)) != old:
            message = f"Function: {name} is deployed. Pause it to change its code, bindings or settings."
            raise FunctionError(Refusal.ERR_APP_ALREADY_DEPLOYED, message)
    elif function.state == "paused" and (old.wiring.source, old.wiring.metadata) != (
        new.wiring.source,
        new.wiring.metadata,
    ):
        message = (
            f"Function: {name} follows {old.wiring.source}. Undeploy it to change its source or metadata."
        )
        raise FunctionError(Refusal.ERR_INVALID_REQUEST, message)

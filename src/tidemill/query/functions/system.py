"""Functions about the request and the server, and those whose result is new each time."""

import random
import uuid
from importlib.metadata import version

from tidemill.query.functions.encoding import encode
from tidemill.query.functions.table import Anything, Array, Context, FunctionError, scalar

ABORTED = 5011


@scalar("uuid", deterministic=False)
def new_uuid() -> str:
    return str(uuid.uuid4())


@scalar("random_element", deterministic=False)
def random_element(array: Array) -> Anything:
    return random.choice(array) if array else None


@scalar("abort", deterministic=False)
def abort(reason: Anything) -> Anything:
    raise FunctionError(f"Abort: {reason if type(reason) is str else encode(reason).decode()}.", ABORTED)


@scalar("version", "min_version", "ds_version", deterministic=False)
def server_version() -> str:
    return version("tidemill")


@scalar("current_user", deterministic=False)
def current_user(context: Context) -> str:
    return f"local:{context.user}"


@scalar("current_users", deterministic=False)
def current_users(context: Context) -> Array:
    return [current_user(context)]

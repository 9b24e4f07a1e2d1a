"""`tidemill user`: who may log in, and what they may do."""

import sys
from typing import Annotated, Any

import typer

from tidemill.auth.access import ADMIN, LEVELS, MONITOR, READER, WRITER, InvalidAccount, Role
from tidemill.cli.connection import connect
from tidemill.cli.display import show, show_json, show_table
from tidemill.cli.options import AsJson
from tidemill.client import ClientError, path_segment

app = typer.Typer(no_args_is_help=True, help="Manage users and their roles.")

_USERS = "/settings/rbac/users/local"

Name = Annotated[str, typer.Argument(help="The user's name.")]
Admin = Annotated[bool, typer.Option("--admin", help="May do everything.")]
Monitor = Annotated[bool, typer.Option("--monitor", help="May read /metrics.")]
Reads = Annotated[
    list[str] | None,
    typer.Option("--read", metavar="PATH", help="May read BUCKET[:SCOPE[:COLLECTION]]; * is all."),
]
Writes = Annotated[
    list[str] | None,
    typer.Option("--write", metavar="PATH", help="May read and write there."),
]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="Any role, such as query_select[shop].")
]


@app.command("list")
def list_users(context: typer.Context, as_json: AsJson = False) -> None:
    """List the users, with the roles that they have directly or through groups."""
    users = connect(context).call("GET", _USERS)
    if as_json:
        return show_json(users)
    rows = [
        (user["id"], ", ".join(map(_spelled, user["roles"])), ", ".join(user["groups"])) for user in users
    ]
    return show_table(["User", "Roles", "Groups"], rows)


@app.command()
def add(
    context: typer.Context,
    name: Name,
    admin: Admin = False,
    monitor: Monitor = False,
    read: Reads = None,
    write: Writes = None,
    role: Roles = None,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    roles, client = _roles(admin, monitor, read, write, role), connect(context)
    if name in [user["id"] for user in client.call("GET", _USERS)]:
        raise ClientError(f"The user {name} exists. Change it with `tidemill user grant` or `password`.")
    client.call("PUT", _path(name), data={"password": _new_password(), "roles": ",".join(roles)})
    show(f"Added {name} with {', '.join(roles)}")


@app.command()
def grant(
    context: typer.Context,
    name: Name,
    admin: Admin = False,
    monitor: Monitor = False,
    read: Reads = None,
    write: Writes = None,
    role: Roles = None,
) -> None:
    """Give a user more roles."""
    _change_roles(context, name, give=_roles(admin, monitor, read, write, role), take=[])


@app.command()
def revoke(
    context: typer.Context,
    name: Name,
    admin: Admin = False,
    monitor: Monitor = False,
    read: Reads = None,
    write: Writes = None,
    role: Roles = None,
) -> None:
    """Take roles from a user."""
    _change_roles(context, name, give=[], take=_roles(admin, monitor, read, write, role))


@app.command()
def password(context: typer.Context, name: Name) -> None:
    """Set a user's password. It is asked for, or read from standard input."""
    client = connect(context)
    method, path = ("POST", "/controller/changePassword") if name == client.user else ("PATCH", _path(name))
    client.call(method, path, data={"password": _new_password()})
    show(f"Changed the password of {name}")


@app.command()
def remove(context: typer.Context, name: Name) -> None:
    """Remove a user, and the user's API keys."""
    connect(context).call("DELETE", _path(name))
    show(f"Removed {name}")


def _change_roles(context: typer.Context, name: str, give: list[str], take: list[str]) -> None:
    client = connect(context)
    user = client.call("GET", _path(name))
    own = [_spelled(role) for role in user["roles"] if {"type": "user"} in role["origins"]]
    if missing := [role for role in take if role not in own]:
        raise ClientError(f"{name} was not given {missing[0]}. Its own roles: {', '.join(own) or 'none'}")
    roles = ",".join(role for role in own + give if role not in take)
    client.call(
        "PUT", _path(name), data={"name": user["name"], "groups": ",".join(user["groups"]), "roles": roles}
    )
    now = map(_spelled, client.call("GET", _path(name))["roles"])
    show(f"{name} has {', '.join(now) or 'no roles'}")


def _roles(
    admin: bool, monitor: bool, read: list[str] | None, write: list[str] | None, others: list[str] | None
) -> list[str]:
    roles = [name for name, wanted in ((ADMIN, admin), (MONITOR, monitor)) if wanted]
    roles += [f"{READER}[{bucket}]" for bucket in read or ()]
    roles += [f"{WRITER}[{bucket}]" for bucket in write or ()]
    roles += others or ()
    if not roles:
        raise typer.BadParameter(
            "Name a role with --admin, --monitor, --read PATH, --write PATH or --role ROLE"
        )
    try:
        return [str(Role.parse(role)) for role in roles]
    except InvalidAccount as error:
        raise typer.BadParameter(str(error)) from None


def _spelled(role: dict[str, Any]) -> str:
    return str(Role(role["role"], *(role.get(f"{level}_name", "*") for level in LEVELS)))


def _path(name: str) -> str:
    return f"{_USERS}/{path_segment(name)}"


def _new_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("New password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")

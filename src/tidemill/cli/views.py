"""`tidemill view`: create, publish, query and look after map/reduce views."""

import sys
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, show_json, show_table, tell
from tidemill.cli.options import KeyspaceName, given, text_or_file
from tidemill.client import ClientError, path_segment
from tidemill.documents.catalog import Keyspace
from tidemill.values.json import JsonError, dumps, loads

app = typer.Typer(no_args_is_help=True, help="Map/reduce views.")

DEVELOPMENT = "dev_"

DesignName = Annotated[str, typer.Argument(metavar="DESIGN", help="The design document's name.")]
ViewName = Annotated[
    str, typer.Argument(metavar="DESIGN/VIEW", help="A design document and one of its views.")
]
MapCode = Annotated[str, typer.Option("--map", help="The map function, or @FILE.")]
ReduceCode = Annotated[
    str | None, typer.Option("--reduce", help="_count, _sum, _stats, a function, or @FILE.")
]
Key = Annotated[str | None, typer.Option(help="JSON. Other text is taken as a string.")]
Group = Annotated[bool, typer.Option("--group", help="Reduce each distinct key.")]
GroupLevel = Annotated[int | None, typer.Option(help="Group array keys by this many elements.")]


def _path(keyspace: str, *rest: str) -> str:
    bucket, scope, collection = Keyspace.parse(keyspace)
    return "/_p/views/" + "/".join(
        map(path_segment, (bucket, "scopes", scope, "collections", collection, *rest))
    )


def _split(name: str) -> tuple[str, str]:
    design, _, view = name.partition("/")
    if not (design and view):
        raise typer.BadParameter(f"Write the view's name as DESIGN/VIEW, not {name!r}")
    return design, view


def _view(map_code: str, reduce_code: str | None) -> dict[str, str]:
    return {"map": text_or_file(map_code)} | ({"reduce": text_or_file(reduce_code)} if reduce_code else {})


def _json_key(text: str | None) -> str | None:
    if text is None:
        return None
    try:
        loads(text)
    except JsonError:
        return dumps(text).decode()
    return text


@app.command()
def create(
    context: typer.Context,
    keyspace: KeyspaceName,
    name: ViewName,
    map_code: MapCode,
    reduce_code: ReduceCode = None,
) -> None:
    """Add a view to a design document, or replace it. The document's other views stay."""
    design, view = _split(name)
    client, path = connect(context), _path(keyspace, "_design", design)
    body = client.find(path) or {}
    body.setdefault("views", {})[view] = _view(map_code, reduce_code)
    client.call("PUT", path, json=body)
    tell(f"Saved view {name}.")


@app.command()
def publish(context: typer.Context, keyspace: KeyspaceName, design: DesignName) -> None:
    """Copy the design document dev_DESIGN to DESIGN. What is built already is not built again."""
    client, name = connect(context), design.removeprefix(DEVELOPMENT)
    body = client.call("GET", _path(keyspace, "_design", DEVELOPMENT + name))
    client.call("PUT", _path(keyspace, "_design", name), json=body)
    tell(f"Published {DEVELOPMENT}{name} as {name}.")


@app.command()
def query(
    context: typer.Context,
    keyspace: KeyspaceName,
    name: ViewName,
    key: Key = None,
    start: Key = None,
    end: Key = None,
    group: Group = False,
    group_level: GroupLevel = None,
    no_reduce: Annotated[bool, typer.Option("--no-reduce", help="Give the map's rows.")] = False,
    descending: Annotated[bool, typer.Option("--descending", help="Then --start is the high key.")] = False,
    skip: Annotated[int | None, typer.Option(help="Leave out this many rows.")] = None,
    limit: Annotated[int | None, typer.Option(help="Give at most this many rows.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Do not wait for the latest writes.")] = False,
) -> None:
    """Print a view's answer as JSON, with a row on each line."""
    design, view = _split(name)
    parameters = given(
        key=_json_key(key),
        startkey=_json_key(start),
        endkey=_json_key(end),
        group=group or None,
        group_level=group_level,
        reduce=False if no_reduce else None,
        descending=descending,
        skip=skip,
        limit=limit,
        stale="ok" if stale else None,
    )
    with connect(context).stream(
        "GET", _path(keyspace, "_design", design, "_view", view), params=parameters
    ) as reply:
        end_of_answer = b""
        for chunk in reply.iter_bytes():
            sys.stdout.buffer.write(chunk)
            end_of_answer = (end_of_answer + chunk).rstrip().rpartition(b"\n")[2]
    if end_of_answer.startswith(b'],"errors"'):
        sys.exit("Error: The reduce failed, so the answer is incomplete.")


@app.command()
def preview(
    context: typer.Context,
    keyspace: KeyspaceName,
    map_code: MapCode,
    reduce_code: ReduceCode = None,
    ids: Annotated[list[str] | None, typer.Option("--id", help="A document to try. May be repeated.")] = None,
    group: Group = False,
    group_level: GroupLevel = None,
) -> None:
    """Try code on some documents, and save nothing."""
    body = _view(map_code, reduce_code) | given(ids=ids)
    parameters = given(group=group or None, group_level=group_level)
    show_json(connect(context).call("POST", _path(keyspace, "_preview"), json=body, params=parameters))


@app.command("list")
def list_views(context: typer.Context) -> None:
    """List every view."""
    show_table(
        ["Keyspace", "View"],
        (
            [
                str(Keyspace(design["bucket"], design["scope"], design["collection"])),
                f"{design['name']}/{view}",
            ]
            for design in connect(context).call("GET", "/_p/views/_designs")["designs"]
            for view in design["json"].get("views", {})
        ),
    )


@app.command()
def status(context: typer.Context, keyspace: KeyspaceName, design: DesignName) -> None:
    """Show how far a design document's views are built, and what went wrong."""
    views = connect(context).call("GET", _path(keyspace, "_design", design, "_info"))["views"]
    show_table(
        ["View", "State", "Progress", "Rows", "Changes waiting"],
        (
            [name, view["state"], f"{view['progress']:.0%}", view["rows"], view["backlog"]]
            for name, view in views.items()
        ),
    )
    for name, view in views.items():
        if view["error"]:
            tell(f"{name} is not being updated: {view['error']}")
        if view["one_pass"]:
            tell(f"{name} is reduced in one pass. {view['one_pass']}")
        if view["failures"]["count"]:
            tell(f"The map of {name} failed on {counted(view['failures']['count'], 'document')}:")
        for failure in view["failures"]["sample"]:
            tell(f"  {failure['id']}: {failure['error']}")


@app.command()
def delete(
    context: typer.Context,
    keyspace: KeyspaceName,
    name: Annotated[
        str, typer.Argument(metavar="DESIGN[/VIEW]", help="A design document, or one of its views.")
    ],
) -> None:
    """Delete a design document, or one view."""
    design, view = _split(name) if "/" in name else (name, None)
    client, path = connect(context), _path(keyspace, "_design", design)
    if view is None:
        client.call("DELETE", path)
    else:
        body = client.call("GET", path)
        if body.get("views", {}).pop(view, None) is None:
            raise ClientError(f"Design document {design!r} has no view {view!r}")
        client.call("PUT", path, json=body)
    tell(f"Deleted {name}.")

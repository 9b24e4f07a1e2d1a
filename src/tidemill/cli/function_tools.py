"""Tools for writing functions: `tidemill function try`, `debug` and `types`."""

import signal
import time
from contextlib import ExitStack, suppress
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from tidemill.cli import function_flags as flag
from tidemill.cli.connection import connect
from tidemill.cli.display import local_time, show, show_json, tell
from tidemill.cli.function_flags import FunctionName
from tidemill.cli.options import AsJson, text_or_file
from tidemill.client import ClientError
from tidemill.client.function_files import read_manifest
from tidemill.client.functions import EVENTING, POLL_SECONDS, Function
from tidemill.values.json import JsonError, dumps, loads

_CONSTANT_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


class Event(StrEnum):
    update = "update"
    delete = "delete"
    expire = "expire"


def try_function(
    context: typer.Context,
    file: flag.HandlerFile,
    key: Annotated[
        str | None, typer.Option(help="The document's key. Alone, it picks a stored document.")
    ] = None,
    doc: Annotated[str | None, typer.Option(metavar="JSON", help="The document, or @FILE.")] = None,
    event: Annotated[Event, typer.Option(help="What happened to the document.")] = Event.update,
    expiration: Annotated[int, typer.Option(min=0, help="The document's expiry, in Unix seconds.")] = 0,
    keyspace: Annotated[
        str | None, typer.Option(help="The document's, if the source has a wildcard.")
    ] = None,
    timer: Annotated[
        str | None,
        typer.Option(metavar="CALLBACK", help="Fire this timer callback, with --doc as its context."),
    ] = None,
    response: Annotated[
        list[str] | None,
        typer.Option(metavar="JSON", help="What a curl() call gets: {status, headers, body}. Repeatable."),
    ] = None,
    as_json: AsJson = False,
    name: flag.Name = None,
    source: flag.Source = None,
    bind: flag.Bind = None,
    bind_read: flag.BindRead = None,
    bind_url: flag.BindUrl = None,
    constant: flag.Constant = None,
    setting: flag.Setting = None,
) -> None:
    """Show what a function would do for one document. Nothing is stored and no request is sent."""
    if key is None and doc is None and timer is None:
        raise typer.BadParameter("give a document with --doc, or the --key of a stored one")
    client = connect(context)
    flags = flag.Flags(name, source, bind, bind_read, bind_url, None, constant, setting)
    definition, *others = flags.definitions(client, file)
    if others:
        raise ClientError(f"{file} has several functions: pick one with --name")
    trial = {
        "function": definition,
        "event": "timer" if timer else event,
        "callback": timer or "",
        "keyspace": keyspace,
        "expiration": expiration,
        "responses": [_json(text, "--response") for text in response or []],
        **({} if key is None else {"id": key}),
        **({} if doc is None else {"context" if timer else "doc": _json(doc, "--doc")}),
    }
    with flag.pointing_at_errors(file, definition):
        result = client.call("POST", f"{EVENTING}/api/v1/try", content=dumps(trial))
    if as_json:
        show_json(result)
    else:
        _show_effects(result)
    if result["failure"]:
        raise typer.Exit(1)


def _json(text: str, flag: str) -> Any:
    try:
        return loads(text_or_file(text))
    except (JsonError, RecursionError) as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _show_effects(result: dict[str, Any]) -> None:
    def compact(value: Any) -> str:
        return dumps(value).decode()

    lines = [f"log     {line}" for line in result["log"]]
    for verb, requests in (("request", result["requests"]), ("send", result["sends"])):
        lines += [f"{verb:7} {it['method']} {it['url']} {it['body'] or ''}".rstrip() for it in requests]
    for write in result["writes"]:
        where = f"{write['keyspace']} {compact(write['id'])}"
        body = compact(write["doc"]) if "doc" in write else "(binary)"
        expiry = f" (expires {local_time(write['expiration'])})" if write["expiration"] else ""
        lines.append(f"delete  {where}" if write.get("deleted") else f"write   {where} {body}{expiry}")
    for timer in result["timers"]:
        which = f"{timer['callback']} {compact(timer['reference'])}"
        if timer.get("cancelled"):
            lines.append(f"cancel  {which}")
        else:
            lines.append(f"timer   {which} at {local_time(timer['due'] / 1000)} {compact(timer['context'])}")
    if lines:
        show("\n".join(lines))
    if failure := result["failure"]:
        tell(f"It failed, so nothing would be written.\n{describe_failure(failure)}")
    elif result["invoked"]:
        tell(f"{result['invoked']} ran{'' if lines else ' and did nothing'}. Nothing was stored or sent.")
    else:
        tell("The function has no handler for this event.")


def describe_failure(failure: dict[str, Any]) -> str:
    error, stack = failure["error"], failure["stack"]
    return str(stack if error in stack else f"{error}\n{stack}").rstrip()


def debug(context: typer.Context, name: FunctionName) -> None:
    """Step through a deployed function's next invocation in Chrome DevTools."""
    function = Function.find(connect(context), name)
    client, config = function.client, f"{EVENTING}/api/v1/config"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as undo:
        if not client.call("GET", config)["enable_debugger"]:
            undo.callback(client.call, "POST", config, json={"enable_debugger": False})
            client.call("POST", config, json={"enable_debugger": True})
        undo.callback(function.request, "POST", "/stopDebugger")
        session = function.request("POST", "/startDebugger")
        tell(f"Open this in Chrome on the server's machine, then change a document that {function} follows:")
        show(session["url"])
        tell(f"Other debuggers attach to {session['websocket']}")
        tell("The function waits for you. Ctrl-C lets it go on.")
        while function.request("GET", "/getDebuggerUrl"):
            time.sleep(POLL_SECONDS)
        tell("The debugging session is over.")


def types(
    handlers: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True, dir_okay=False, help="Also declare the bindings in these handlers' .toml."
        ),
    ] = None,
) -> None:
    """Print TypeScript declarations for editors. Save them as tidemill.d.ts beside your handlers."""
    aliases: dict[str, str] = {}
    for manifest in map(read_manifest, handlers or []):
        aliases |= dict.fromkeys(manifest.buckets, "Bucket") | dict.fromkeys(manifest.urls, "UrlBinding")
        aliases |= {
            name: _CONSTANT_TYPES.get(type(value), "any") for name, value in manifest.constants.items()
        }
        aliases |= dict.fromkeys(manifest.literals, "any")
    print(files("tidemill").joinpath("functions/tidemill.d.ts").read_text("utf-8"), end="")
    for alias, kind in aliases.items():
        if not alias.replace("$", "_").isidentifier():
            raise ClientError(f"The alias {alias!r} is not a JavaScript identifier")
        print(f"declare const {alias}: {kind};")

"""`tidemill get`, `put` and `delete`."""

import base64
import os
import sys
import time
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import show_json
from tidemill.cli.options import KeyspaceName
from tidemill.client import document_path
from tidemill.documents.rules import absolute_expiry
from tidemill.values.json import loads

Key = Annotated[str, typer.Argument(help="The document's key.")]


def get(
    context: typer.Context,
    keyspace: KeyspaceName,
    key: Key,
    meta: Annotated[
        bool, typer.Option("--meta", help="Print the CAS, expiry, flags and xattrs instead.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print exactly the stored bytes.")] = False,
) -> None:
    """Print a document."""
    found = connect(context).call("GET", document_path(keyspace, key))
    if meta:
        show_json(found["meta"] | {"xattrs": found["xattrs"]})
    elif "json" in found and not raw:
        show_json(found["json"].encode())
    elif raw or not sys.stdout.isatty():
        sys.stdout.buffer.write(
            found["json"].encode() if "json" in found else base64.b64decode(found["base64"])
        )
    else:
        sys.exit("Error: This document is binary. Redirect the output to a file, or use --raw.")


def put(
    context: typer.Context,
    keyspace: KeyspaceName,
    key: Key,
    value: Annotated[str, typer.Argument(help="JSON text, or - for stdin.")] = "-",
    expiry: Annotated[
        int, typer.Option(min=0, help="Seconds from now, up to 30 days; above that, Unix time.")
    ] = 0,
    binary: Annotated[
        bool, typer.Option("--binary", help="Store the bytes even if they are not JSON.")
    ] = False,
    create: Annotated[bool, typer.Option(help="Create the keyspace if it is missing.")] = True,
) -> None:
    """Store a document, replacing any that has its key."""
    now = time.time()
    if 0 < absolute_expiry(expiry, now) <= now:
        raise typer.BadParameter(
            f"above 30 days it is Unix time, so {expiry} has passed. "
            f"For that many seconds from now, give {int(now) + expiry}",
            param_hint="--expiry",
        )
    body = sys.stdin.buffer.read() if value == "-" else os.fsencode(value)
    if not binary:
        try:
            loads(body)
        except (ValueError, RecursionError) as error:
            sys.exit(f"Error: The value is not JSON ({error}). To store it as it is, use --binary.")
    client = connect(context)
    if create:
        client.ensure(keyspace)
    client.put(keyspace, key, body, expiry=expiry)


def delete(context: typer.Context, keyspace: KeyspaceName, key: Key) -> None:
    """Delete a document."""
    connect(context).delete(keyspace, key)

"""`tidemill watch` and `tidemill subscription`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import show, show_json, show_table, tell
from tidemill.cli.options import AsJson, KeyspaceName
from tidemill.client.subscriptions import Subscription, subscriptions_of

app = typer.Typer(
    no_args_is_help=True, help="List and delete the subscriptions that keep a place in a stream."
)


def watch(
    context: typer.Context,
    keyspace: KeyspaceName,
    since: Annotated[
        str, typer.Option(help="now, start for the present documents first, or a change's cursor.")
    ] = "now",
    follow: Annotated[bool, typer.Option(help="Wait for more changes on reaching the present.")] = True,
    filter: Annotated[
        str | None, typer.Option(help="A SQL++ condition on id, operation, document and previous.")
    ] = None,
    subscription: Annotated[
        str | None, typer.Option(help="Keep the place on the server under this name, and go on from there.")
    ] = None,
) -> None:
    """Print a collection's changes as JSON Lines."""
    client = connect(context)
    changes = client.changes(keyspace, since=since, follow=follow, filter=filter, subscription=subscription)
    with suppress(KeyboardInterrupt), changes, suppress(StopIteration):
        if follow and sys.stderr.isatty():
            tell(f"Watching {keyspace}. Ctrl-C stops.")
        while True:
            sys.stdout.buffer.write(changes.next_line() + b"\n")
            sys.stdout.buffer.flush()


@app.command("list")
def list_subscriptions(context: typer.Context, as_json: AsJson = False) -> None:
    """List subscriptions, with their backlog and the history that they hold."""
    rows = subscriptions_of(connect(context))
    if as_json:
        show_json(rows)
    elif rows:
        fields = ["name", "keyspace", "owner", "backlog", "held_versions", "held_bytes"]
        show_table(
            [f.replace("_", " ").capitalize() for f in fields], [[row[f] for f in fields] for row in rows]
        )
    else:
        tell("There are no subscriptions. `tidemill watch KEYSPACE --subscription NAME` makes one.")


@app.command()
def delete(
    context: typer.Context, name: Annotated[str, typer.Argument(help="NAME or KEYSPACE/NAME.")]
) -> None:
    """Forget a subscription's place, and release the history that it holds."""
    subscription = Subscription.find(connect(context), name)
    subscription.call("DELETE")
    show(f"Deleted {subscription}.")

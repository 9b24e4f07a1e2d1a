"""The statements and addresses of materialized views, for the commands and for project files."""

from tidemill.client.http import path_segment
from tidemill.documents.keyspace import Keyspace
from tidemill.query.syntax.printer import quote

VIEWS = "/tidemill/materialized-views"


def view_path(name: str) -> str:
    return "/".join([VIEWS, *map(path_segment, Keyspace.parse(name))])


def from_pipeline(source: str, pipeline: str) -> str:
    return f"FROM {quoted(source)} USING PIPELINE {quote(pipeline)}"


def create_statement(name: str, definition: str, *, replace: bool = False, wait: bool = True) -> str:
    """The definition starts with AS or FROM."""
    verb, options = "CREATE OR REPLACE" if replace else "CREATE", "" if wait else ' WITH {"wait": false}'
    return f"{verb} MATERIALIZED VIEW {quoted(name)}{options} {definition}"


def drop_statement(name: str) -> str:
    return f"DROP MATERIALIZED VIEW {quoted(name)}"


def quoted(name: str) -> str:
    return ".".join(map(quote, Keyspace.parse(name)))

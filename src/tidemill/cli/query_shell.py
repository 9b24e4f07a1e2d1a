"""The interactive SQL++ shell: history, completion, and a few commands of its own."""

import re
from contextlib import suppress

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import DynamicCompleter, WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from tidemill.cli.display import tell
from tidemill.cli.query_session import Format, ShellSession
from tidemill.client import QUERY_SERVICE, ClientError
from tidemill.query.errors import ParseError
from tidemill.query.functions import functions
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.syntax.tokens import RESERVED, Tokens

HELP = r"""End a statement with ; to run it. Tab completes, Ctrl-R searches the history, Ctrl-C stops.
  \format table|json|jsonl|csv   how rows are printed
  \scope [BUCKET.SCOPE]          where collections named alone are
  \quit                          or Ctrl-D"""

_OTHER_WORDS = (
    "BEGIN",
    "BUILD",
    "COLLECTION",
    "COMMIT",
    "CREATE",
    "DROP",
    "EXPLAIN",
    "FUNCTION",
    "INDEX",
    "INFER",
    "KEYS",
    "META",
    "ROLLBACK",
    "SAVEPOINT",
)
_WORD = re.compile(r"[\w`.-]+")
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


def is_complete(text: str) -> bool:
    """Whether Enter should run the text: it is a command, or ends with a semicolon outside any string."""
    if text.lstrip().startswith("\\"):
        return True
    last = ";"
    try:
        tokens = Tokens(text)
        while tokens.token.kind != "end":
            last = tokens.advance().key
    except ParseError:
        return text.endswith("\n")  # An empty line gets the error shown.
    return last == ";"


def run_shell(session: ShellSession) -> None:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        if is_complete(event.current_buffer.text):
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.newline()

    prompt: PromptSession[str] = PromptSession(
        lambda: "sql++* " if session.in_transaction else "sql++> ",
        multiline=True,
        prompt_continuation="   ... ",
        key_bindings=keys,
        history=_history(),
        auto_suggest=AutoSuggestFromHistory(),
        complete_while_typing=False,
        complete_in_thread=True,
        completer=DynamicCompleter(lambda: WordCompleter(_words(session), ignore_case=True, pattern=_WORD)),
    )
    tell(HELP)
    while True:
        try:
            _run_line(session, prompt.prompt().strip())
        except KeyboardInterrupt:
            tell("Stopped.")
        except ClientError as error:
            tell(f"Error: {error}")
        except EOFError:
            return


def _run_line(session: ShellSession, text: str) -> None:
    if not text.startswith("\\"):
        session.run(text)
        return
    match text.rstrip(";").split():
        case ["\\quit" | "\\q"]:
            raise EOFError
        case ["\\format", name] if name in list(Format):
            session.format = Format(name)
        case ["\\scope"]:
            session.fields.pop("query_context", None)
        case ["\\scope", name]:
            session.fields["query_context"] = name
        case _:
            tell(HELP)


def _words(session: ShellSession) -> list[str]:
    """Keyspaces, keywords and functions."""
    keyspaces = []
    with suppress(ClientError):
        statement = "SELECT RAW [k.`bucket`, k.`scope`, k.name] FROM system:keyspaces k"
        keyspaces = session.client.call("POST", QUERY_SERVICE, json={"statement": statement})["results"]
    names = [".".join(_quoted(name) for name in path if name is not None) for path in keyspaces]
    calls = {name.upper() for name in [*functions(), *AGGREGATES]} - RESERVED
    return [*sorted(names), *sorted(RESERVED.union(_OTHER_WORDS)), *(name + "(" for name in sorted(calls))]


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and name.upper() not in RESERVED else f"`{name}`"


def _history() -> History:
    try:
        path = platformdirs.user_state_path("tidemill", ensure_exists=True) / "query_history"
        path.touch(mode=0o600)
    except OSError:  # the home folder is not writable
        return InMemoryHistory()
    return FileHistory(path)

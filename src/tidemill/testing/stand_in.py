"""Seeing the HTTP requests of functions in a test, and answering them in place of their servers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from multidict import CIMultiDict
from yarl import URL

from tidemill.functions.definition import Definition
from tidemill.functions.endpoints import NoReply, Reply
from tidemill.functions.requests import Request
from tidemill.values.json import dumps, loads


@dataclass
class SeenRequest:
    """As it leaves, but for the binding's login."""

    function: str
    binding: str
    is_send: bool
    method: str
    url: str
    path: str  # with the query, below the binding's URL
    headers: Mapping[str, str]  # whatever the case of a name
    body: bytes

    @property
    def json(self) -> Any:
        return loads(self.body)


@dataclass
class Response:
    """A `str` is sent as text, `bytes` as they are, None as no body, and anything else as JSON."""

    status: int = 200
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)


Answer: TypeAlias = Response | int | Callable[[SeenRequest], Response | int | None] | None
"""A number is a status with no body, and None is no reply."""


class StandIn:
    def __init__(self) -> None:
        self.seen: list[SeenRequest] = []
        self._answers: dict[str, list[Answer]] = {}
        self._faults: list[Exception] = []

    def answer(self, binding: str, answers: Sequence[Answer]) -> None:
        self._answers[binding] = list(answers)

    def raise_fault(self) -> None:
        """What an answer raised on the server's thread, such as a failed assertion, fails the test."""
        if self._faults:
            raise self._faults.pop(0)

    def sends(self, definition: Definition, waiting: Iterable[Request]) -> list[SeenRequest]:
        """The first attempt at each, and then those that have had none."""
        name, urls = str(definition.identity), {it.alias: it.url for it in definition.wiring.curl}
        tried = [it for it in self.seen if it.is_send and it.function == name]
        stored = [_seen(definition, it, it.url_below(urls.get(it.alias, "")), True) for it in waiting]
        distinct: dict[object, SeenRequest] = {}
        for it in tried + stored:
            distinct.setdefault((it.headers["Idempotency-Key"], it.binding, it.method, it.path, it.body), it)
        return list(distinct.values())

    def __call__(self, definition: Definition, request: Request, url: URL, is_send: bool) -> Reply | None:
        self.seen.append(seen := _seen(definition, request, url, is_send))
        if not (answers := self._answers.get(request.alias)):
            return None
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        try:
            response = answer(seen) if callable(answer) else answer
            if response is not None:
                return _reply(Response(response) if isinstance(response, int) else response)
        except Exception as fault:
            self._faults.append(fault)
        raise NoReply("the test gave no reply")


def _seen(definition: Definition, request: Request, url: URL, is_send: bool) -> SeenRequest:
    return SeenRequest(
        function=str(definition.identity),
        binding=request.alias,
        is_send=is_send,
        method=request.method,
        url=str(url),
        path=request.target,
        headers=CIMultiDict(request.headers),
        body=request.body or b"",
    )


def _reply(response: Response) -> Reply:
    body, headers = response.body, CIMultiDict(response.headers)
    if body is None or isinstance(body, bytes):
        content = body or b""
    else:
        headers.setdefault("Content-Type", "text/plain" if isinstance(body, str) else "application/json")
        content = body.encode() if isinstance(body, str) else dumps(body)
    return Reply(
        response.status, [(name.encode(), str(it).encode()) for name, it in headers.items()], content
    )

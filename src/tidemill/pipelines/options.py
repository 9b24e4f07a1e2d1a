"""Reads the options of one processor, checking each, so that what is left over can be refused."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from tidemill.painless.errors import ParseError
from tidemill.painless.java.regex import Regex
from tidemill.painless.java.values import parse_integer, to_text, type_name
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.environment import Environment
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.paths import Field, Path, TemplatedField
from tidemill.pipelines.templates import compile_template, is_template
from tidemill.values.json import Json
from tidemill.values.missing import MISSING

if TYPE_CHECKING:
    from tidemill.pipelines.flow import Processor

_T = TypeVar("_T")
_REQUIRED: Any = object()


@dataclass
class Compilation:
    """What the processors of one pipeline share while it compiles."""

    environment: Environment
    compile_processors: Callable[[Json, "Compilation"], list["Processor"]]
    flexible_paths: bool = False
    typed: bool = False
    """Set by a processor that makes Java values, or can tell them apart."""
    enrich_policies: set[str] = field(default_factory=set)
    depth: int = 0


class Options:
    """An option that is read with no default is required."""

    def __init__(self, values: dict[str, Json], compilation: Compilation) -> None:
        self._unread = dict(values)
        self.compilation = compilation

    def __contains__(self, name: str) -> bool:
        return self._unread.get(name) is not None

    def error(self, name: str, problem: object) -> ParseError:
        error = ParseError(f"[{name}] {problem}")
        error.details["property_name"] = name
        return error

    def refuse_unread(self, owner: str) -> None:
        if self._unread:
            names = ", ".join(self._unread)
            raise ParseError(
                f"{owner} doesn't support one or more provided configuration parameters [{names}]"
            )

    def value(self, name: str, default: Any = _REQUIRED) -> Any:
        value = self._unread.pop(name, None)
        if value is None and default is _REQUIRED:
            raise self.error(name, "required property is missing")
        return default if value is None else value

    def of_type(self, name: str, kind: type[_T], default: Any = _REQUIRED) -> _T:
        value = self.value(name, default)
        if not isinstance(value, kind):
            wanted = type_name(kind())
            raise self.error(name, f"property isn't a [{wanted}], but of type [{type_name(value)}]")
        return value

    def text(self, name: str, default: str = _REQUIRED) -> str:
        return self.of_type(name, str, default)

    def optional_text(self, name: str) -> str | None:
        return self.text(name) if name in self else self.value(name, None)

    def flag(self, name: str, default: bool = False) -> bool:
        return self.of_type(name, bool, default)

    def integer(self, name: str, default: int, lowest: int, highest: int) -> int:
        number = self.checked(name, parse_integer, to_text(self.value(name, default)), 32)
        if not lowest <= number <= highest:
            raise self.error(name, f"should be between {lowest} and {highest}")
        return number

    def choice(self, name: str, choices: Collection[str], default: str = _REQUIRED) -> str:
        """One of `choices`, in any letter case."""
        return self._chosen(name, self.text(name, default), choices)

    def choices(self, name: str, choices: Collection[str]) -> list[str]:
        """Any number of `choices`."""
        return [self._chosen(name, given, choices) for given in self.texts(name, [])]

    def _chosen(self, name: str, given: str, choices: Collection[str]) -> str:
        for choice in choices:
            if choice.lower() == given.lower():
                return choice
        raise self.error(name, f"[{given}] is not supported; use one of [{', '.join(choices)}]")

    def texts(self, name: str, default: list[str] = _REQUIRED, *, or_one: bool = False) -> list[str]:
        """A list of strings. If it is required, it must not be empty."""
        value = self.value(name, default)
        if or_one and isinstance(value, str):
            return [value]
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.error(name, "property isn't a list of strings")
        if not value and default is _REQUIRED:
            raise self.error(name, "list must not be empty")
        return value

    def checked(self, name: str, build: Callable[..., _T], *arguments: Any) -> _T:
        """Call `build`, and blame the option for a ValueError."""
        try:
            return build(*arguments)
        except ValueError as error:
            raise self.error(name, error) from None

    def regex(self, name: str) -> Regex:
        return self.checked(name, Regex, self.text(name))

    def template(self, name: str, default: str = _REQUIRED) -> Callable[[Document], str]:
        return compile_template(self.text(name, default))

    def field_at(self, text: str, *, templated: bool = False) -> Field:
        flexible = self.compilation.flexible_paths
        if templated and is_template(text):
            return TemplatedField(compile_template(text), flexible)
        if not text:  # fails each document that reaches it, not the definition
            return TemplatedField(lambda _: text, flexible)
        return Path(text, flexible)

    def field(self, name: str = "field", default: str = _REQUIRED, *, templated: bool = False) -> Field:
        return self.field_at(self.text(name, default), templated=templated)

    def reading(
        self,
        kind: type[_T],
        use: Callable[[Document, _T], object],
        source: Field,
        *,
        ignore_missing: bool = False,
    ) -> Step:
        """A step that hands `use` the value of `source`, which must be a `kind`. Honours `ignore_missing`."""
        get, ignore_missing = source.get, self.flag("ignore_missing", ignore_missing)

        @inline
        def step(document: Document) -> None:
            value = get(document)
            if isinstance(value, kind):
                use(document, value)
            elif not (ignore_missing and (value is MISSING or value is None)):
                raise source.reject(document, value, type_name(kind()))

        return step

    def source_and_target(self, default_target: str | None = None) -> tuple[Field, Field]:
        """`field` and `target_field`, which is the same field unless a default is given."""
        text = self.text("field")
        return self.field_at(text), self.field("target_field", default_target or text)

"""The exceptions that a script can throw and catch."""

from typing import Any

from tidemill.painless.errors import ElasticError
from tidemill.painless.java.values import type_name

_CHILDREN = {
    "Exception": "RuntimeException ParseException InterruptedException CloneNotSupportedException",
    "RuntimeException": "IllegalArgumentException IllegalStateException NullPointerException "
    "ClassCastException ArithmeticException IndexOutOfBoundsException UnsupportedOperationException "
    "NoSuchElementException ConcurrentModificationException DateTimeException "
    "ArrayStoreException NegativeArraySizeException EmptyStackException SecurityException",
    "IllegalArgumentException": "NumberFormatException IllegalFormatException",
    "IndexOutOfBoundsException": "ArrayIndexOutOfBoundsException StringIndexOutOfBoundsException",
    "DateTimeException": "DateTimeParseException UnsupportedTemporalTypeException ZoneRulesException",
}
_PARENTS = {child: parent for parent, children in _CHILDREN.items() for child in children.split()}
EXCEPTION_TYPES = ("Exception", *_PARENTS)

_FROM_PYTHON: dict[type[Exception], str] = {
    IndexError: "IndexOutOfBoundsException",
    ArithmeticError: "ArithmeticException",
    TypeError: "ClassCastException",
    AttributeError: "ClassCastException",
    RuntimeError: "ConcurrentModificationException",
}


class Thrown(Exception):
    def __init__(self, kind: str, message: str | None = None) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return self.kind if self.message is None else f"{self.kind}: {self.message}"

    def is_a(self, kind: str) -> bool:
        ancestor: str | None = self.kind
        while ancestor and ancestor != kind:
            ancestor = _PARENTS.get(ancestor)
        return ancestor is not None


def as_thrown(error: Exception) -> Thrown:
    """What a script sees of an error in the library. Breaches of a limit are raised again, unseen."""
    if isinstance(error, ElasticError | RecursionError | MemoryError):
        raise error
    if isinstance(error, Thrown):
        return error
    kind = next((kind for cause, kind in _FROM_PYTHON.items() if isinstance(error, cause)), None)
    if kind == "ClassCastException":
        if "NoneType" in str(error):
            return Thrown("NullPointerException", "an argument is null")
        return Thrown(kind, "an argument has the wrong type")
    return Thrown(kind or "IllegalArgumentException", str(error))


def cannot(action: str, *values: Any) -> Thrown:
    """The error for operands of the wrong types. `action` has a `{}` for each."""
    kind = "NullPointerException" if any(value is None for value in values) else "ClassCastException"
    return Thrown(kind, "cannot " + action.format(*(f"[{type_name(value)}]" for value in values)))


def throwable(value: Any) -> Thrown:
    return value if isinstance(value, Thrown) else cannot("throw {}", value)

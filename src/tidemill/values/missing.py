"""The two SQL++ values that JSON has no spelling for: an absent value, and a body that is not JSON."""

from typing import Final, final


@final
class Missing:
    """The type of `MISSING`. It may stand in an array, but an object never holds it."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "MISSING"

    def __reduce__(self) -> str:
        return "MISSING"  # Copied or unpickled, it is still the one instance.


MISSING: Final = Missing()


@final
class Binary(bytes):
    """A document body that is not JSON. A type of its own, so that no encoder turns it into base64."""

    __slots__ = ()

"""Small classes of `java.util` and `java.text`, and `Json` and `CIDR`. A `byte[]` is a list of numbers."""

import base64
import hashlib
import ipaddress
import json
import math
import random
import unicodedata
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tidemill.painless.errors import LimitError
from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import JavaObject, Long, check_text_length, join_text, settle, to_text
from tidemill.painless.library.big_numbers import BigDecimal, BigInteger
from tidemill.painless.library.collections import MAX_COLLECTION_SIZE, check_size, position
from tidemill.painless.library.registry import define_methods, define_type
from tidemill.painless.operators import number, to_whole, wrap
from tidemill.values.json import dumps, loads

MAX_NUMBER_PATTERN_LENGTH = 200

_ICU_ROUNDINGS = ("CEILING", "FLOOR", "DOWN", "UP", "HALF_EVEN", "HALF_DOWN", "HALF_UP", "UNNECESSARY")


def _bytes(values: Any) -> bytes:
    return bytes([number(value) & 0xFF for value in values])


def _signed(data: bytes) -> list[int]:
    check_size(len(data))
    return list(memoryview(data).cast("b"))


@dataclass(frozen=True)
class Base64(JavaObject):
    """An encoder or a decoder."""

    last_digits: bytes = b"+/"
    is_mime: bool = False
    is_padded: bool = True

    def __str__(self) -> str:
        return "Base64"

    def encode(self, values: Any) -> str:
        text = base64.b64encode(_bytes(values), self.last_digits).decode()
        text = text if self.is_padded else text.rstrip("=")
        return "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76)) if self.is_mime else text

    def decode(self, text: Any) -> list[int]:
        data = text.encode() if isinstance(text, str) else _bytes(text)
        padding = b"==" if self.is_mime else b"=" * (-len(data) % 4)
        return _signed(base64.b64decode(data + padding, self.last_digits, validate=not self.is_mime))


class StringJoiner(JavaObject):
    def __init__(self, separator: str, prefix: str = "", suffix: str = "") -> None:
        self.separator, self.prefix, self.suffix, self.empty = separator, prefix, suffix, prefix + suffix
        self.parts: list[str] = []

    def __str__(self) -> str:
        return self.prefix + join_text(self.separator, self.parts) + self.suffix if self.parts else self.empty

    def add(self, text: Any) -> "StringJoiner":
        self.parts.append(to_text(text))
        return self

    def set_empty(self, text: str) -> "StringJoiner":
        self.empty = text
        return self


class Random(JavaObject):
    """Java's own generator, so that a seed gives the same numbers."""

    def __init__(self, seed: Any = None) -> None:
        self._state = random.getrandbits(48) if seed is None else (to_whole(seed, 64) ^ 0x5DEECE66D) % 2**48

    def __str__(self) -> str:
        return "Random"

    def bits(self, count: int) -> int:
        self._state = (self._state * 0x5DEECE66D + 11) % 2**48
        return wrap(self._state >> 48 - count, 32)

    def next_int(self, bound: int | None = None) -> int:
        if bound is None:
            return self.bits(32)
        if bound <= 0:
            raise Thrown("IllegalArgumentException", "bound must be positive")
        if bound.bit_count() == 1:
            return bound * self.bits(31) >> 31
        while (bits := self.bits(31)) - bits % bound + bound > 2**31:
            pass
        return bits % bound


class BitSet(JavaObject):
    def __init__(self, bits: int = 0) -> None:
        self.bits = bits

    def __str__(self) -> str:
        return "{" + ", ".join(str(n) for n, bit in enumerate(f"{self.bits:b}"[::-1]) if bit == "1") + "}"

    def set(self, index: Any, value: Any = True) -> None:
        """A number for the `value` is the end of a range."""
        start = position(index, MAX_COLLECTION_SIZE)
        end = start + 1 if isinstance(value, bool) else position(value, MAX_COLLECTION_SIZE)
        mask = (1 << end - start) - 1 << start
        self.bits = self.bits & ~mask if value is False else self.bits | mask

    def next_set(self, start: int) -> int:
        rest = self.bits >> start
        return start + (rest & -rest).bit_length() - 1 if rest else -1


class DecimalFormat(JavaObject):
    """ICU's patterns are Java's."""

    def __init__(self, pattern: str = "#,##0.###", locale: str = "") -> None:
        if len(pattern) > MAX_NUMBER_PATTERN_LENGTH:
            raise LimitError(f"a number pattern may have [{MAX_NUMBER_PATTERN_LENGTH}] characters")
        self.pattern, self.locale, self.rounding = pattern, locale, "HALF_EVEN"
        self._compiled()

    def __str__(self) -> str:
        return self.pattern

    def _compiled(self) -> Any:
        return _number_format(self.pattern, self.locale, self.rounding)

    def format(self, value: Any) -> str:
        import icu

        exact = value.value if isinstance(value, BigDecimal | BigInteger) else number(value)
        if isinstance(exact, float) and repr(exact).endswith("5") and Decimal(exact) != Decimal(repr(exact)):
            # It only looks like a tie. Java rounds the exact value, and ICU the shortest text.
            exact = math.nextafter(exact, math.inf if Decimal(exact) > Decimal(repr(exact)) else -math.inf)
        return str(
            self._compiled().format(icu.Formattable(int(exact) if isinstance(exact, int) else float(exact)))
        )

    def parse(self, text: str) -> Any:
        import icu

        try:
            parsed = float(self._compiled().parse(text).getDouble())
        except icu.ICUError:
            raise Thrown("ParseException", f'Unparseable number: "{text}"') from None
        return Long(parsed) if parsed.is_integer() and abs(parsed) < 2**63 else parsed


@lru_cache(maxsize=256)
def _number_format(pattern: str, locale: str, rounding: str) -> Any:
    import icu

    try:
        format = icu.DecimalFormat(pattern, icu.DecimalFormatSymbols(icu.Locale(locale or "en")))
    except icu.ICUError:
        raise Thrown("IllegalArgumentException", f'Malformed pattern "{pattern}"') from None
    format.setRoundingMode(_ICU_ROUNDINGS.index(rounding))
    return format


def _dump(value: Any, pretty: bool = False) -> str:
    plain = settle(value)
    text = (
        json.dumps(plain, indent=2, separators=(",", " : "), ensure_ascii=False)
        if pretty
        else dumps(plain).decode()
    )
    check_text_length(len(text))
    return text


def _normalized(text: str, form: Any) -> str:
    return unicodedata.normalize(form, text)


def _half_of_uuid(shift: int) -> Callable[[str], Long]:
    return lambda text: Long(wrap(uuid.UUID(text).int >> shift, 64))


@dataclass(frozen=True)
class Cidr(JavaObject):
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    def __str__(self) -> str:
        return str(self.network)

    def contains(self, text: str | None) -> bool:
        if not text:
            return False
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address) in self.network


define_type(
    "Base64",
    **dict.fromkeys(("getEncoder", "getDecoder"), lambda: Base64()),
    **dict.fromkeys(("getUrlEncoder", "getUrlDecoder"), lambda: Base64(b"-_")),
    **dict.fromkeys(("getMimeEncoder", "getMimeDecoder"), lambda: Base64(is_mime=True)),
)
define_type("Base64.Encoder Base64.Decoder", Base64)
define_methods(
    Base64,
    encodeToString=Base64.encode,
    encode=lambda coder, values: _signed(coder.encode(values).encode()),
    decode=Base64.decode,
    withoutPadding=lambda coder: Base64(coder.last_digits, coder.is_mime, is_padded=False),
)
define_type(
    "StringJoiner",
    StringJoiner,
    new=lambda between, prefix="", suffix="": StringJoiner(between, prefix, suffix),
)
define_methods(
    StringJoiner,
    add=StringJoiner.add,
    setEmptyValue=StringJoiner.set_empty,
    merge=lambda joiner, other: (
        joiner.add(join_text(other.separator, other.parts)) if other.parts else joiner
    ),
    length=lambda joiner: len(str(joiner)),
)
define_type("Random", Random, new=lambda seed=None: Random(seed))
define_methods(
    Random,
    nextInt=Random.next_int,
    nextLong=lambda r: Long(wrap((r.bits(32) << 32) + r.bits(32), 64)),
    nextBoolean=lambda r: r.bits(1) != 0,
    nextDouble=lambda r: ((r.bits(26) << 27) + r.bits(27)) / 2**53,
)
define_type(
    "BitSet",
    BitSet,
    new=lambda size=0: BitSet(),
    valueOf=lambda longs: BitSet(
        int.from_bytes(b"".join(to_whole(n, 64).to_bytes(8, "little", signed=True) for n in longs), "little")
    ),
)
define_methods(
    BitSet,
    set=BitSet.set,
    get=lambda b, index: bool(b.bits >> index & 1),
    clear=lambda b, index=None: setattr(b, "bits", 0) if index is None else b.set(index, False),
    flip=lambda b, index: b.set(index, not b.bits >> index & 1),
    nextSetBit=BitSet.next_set,
    cardinality=lambda b: b.bits.bit_count(),
    length=lambda b: b.bits.bit_length(),
    isEmpty=lambda b: not b.bits,
    intersects=lambda b, other: bool(b.bits & other.bits),
    xor=lambda b, other: setattr(b, "bits", b.bits ^ other.bits),
    andNot=lambda b, other: setattr(b, "bits", b.bits & ~other.bits),
    **{"and": lambda b, other: setattr(b, "bits", b.bits & other.bits)},
    **{"or": lambda b, other: setattr(b, "bits", b.bits | other.bits)},
)
define_type(
    "DecimalFormat",
    DecimalFormat,
    new=lambda pattern="#,##0.###", symbols="": DecimalFormat(pattern, symbols),
)
define_type("DecimalFormatSymbols", str, **dict.fromkeys(("new", "getInstance"), lambda locale="": locale))
define_type(
    "NumberFormat",
    DecimalFormat,
    **dict.fromkeys(("getInstance", "getNumberInstance"), lambda locale="": DecimalFormat(locale=locale)),
    getIntegerInstance=lambda locale="": DecimalFormat("#,##0", locale),
)
define_methods(
    DecimalFormat,
    format=DecimalFormat.format,
    parse=DecimalFormat.parse,
    setRoundingMode=lambda format, rounding: setattr(format, "rounding", rounding),
)
define_type(
    "Normalizer", normalize=_normalized, isNormalized=lambda text, form: _normalized(text, form) == text
)
define_type("Normalizer.Form", str, **{form: form for form in ("NFC", "NFD", "NFKC", "NFKD")})
define_type(
    "UUID",
    str,
    new=lambda high, low: str(uuid.UUID(int=high % 2**64 << 64 | low % 2**64)),
    randomUUID=lambda: str(uuid.uuid4()),
    fromString=lambda text: str(uuid.UUID(text)),
    nameUUIDFromBytes=lambda values: str(
        uuid.UUID(bytes=hashlib.md5(_bytes(values), usedforsecurity=False).digest(), version=3)
    ),
)
define_methods(str, getMostSignificantBits=_half_of_uuid(64), getLeastSignificantBits=_half_of_uuid(0))
define_type("Json", load=lambda text: loads(text), dump=_dump)
define_type("CIDR", Cidr, new=lambda text: Cidr(ipaddress.ip_network(text, strict=False)))
define_methods(Cidr, contains=Cidr.contains)

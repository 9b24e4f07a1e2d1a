"""`Character`. Its tests and conversions take a `char` or a code point."""

import unicodedata
from typing import Any

from tidemill.painless.java.values import Char
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.operators import number, to_char

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
# Unicode's general categories under Java's names, in the order of their numbers there. None has 17.
_CATEGORIES = {
    "Cn": "UNASSIGNED",
    "Lu": "UPPERCASE_LETTER",
    "Ll": "LOWERCASE_LETTER",
    "Lt": "TITLECASE_LETTER",
    "Lm": "MODIFIER_LETTER",
    "Lo": "OTHER_LETTER",
    "Mn": "NON_SPACING_MARK",
    "Me": "ENCLOSING_MARK",
    "Mc": "COMBINING_SPACING_MARK",
    "Nd": "DECIMAL_DIGIT_NUMBER",
    "Nl": "LETTER_NUMBER",
    "No": "OTHER_NUMBER",
    "Zs": "SPACE_SEPARATOR",
    "Zl": "LINE_SEPARATOR",
    "Zp": "PARAGRAPH_SEPARATOR",
    "Cc": "CONTROL",
    "Cf": "FORMAT",
    "": "",
    "Co": "PRIVATE_USE",
    "Cs": "SURROGATE",
    "Pd": "DASH_PUNCTUATION",
    "Ps": "START_PUNCTUATION",
    "Pe": "END_PUNCTUATION",
    "Pc": "CONNECTOR_PUNCTUATION",
    "Po": "OTHER_PUNCTUATION",
    "Sm": "MATH_SYMBOL",
    "Sc": "CURRENCY_SYMBOL",
    "Sk": "MODIFIER_SYMBOL",
    "So": "OTHER_SYMBOL",
    "Pi": "INITIAL_QUOTE_PUNCTUATION",
    "Pf": "FINAL_QUOTE_PUNCTUATION",
}


def character(value: Any) -> str:
    return chr(value) if type(value) is int and value > 0xFFFF else str(to_char(value))


def _test(test: Function) -> Function:
    return lambda value: test(character(value))


def _in_category(*prefixes: str) -> Function:
    return lambda value: unicodedata.category(character(value)).startswith(prefixes)


def _conversion(convert: Function) -> Function:
    def apply(value: Any) -> Any:
        converted = convert(char := character(value))
        result = converted if len(converted) == 1 else char
        return ord(result) if type(value) is int else Char(result)

    return apply


def _digit(value: Any, radix: int) -> int:
    char = character(value)
    found = unicodedata.decimal(char, _DIGITS.find(char.lower()) if char.isascii() else -1)
    return found if found < radix and 2 <= radix <= len(_DIGITS) else -1


define_type(
    "Character",
    **{name: code for code, name in enumerate(_CATEGORIES.values()) if name},
    MIN_RADIX=2,
    MAX_RADIX=len(_DIGITS),
    MIN_VALUE=Char("\0"),
    MAX_VALUE=Char("\uffff"),
    MIN_CODE_POINT=0,
    MAX_CODE_POINT=0x10FFFF,
    MIN_SUPPLEMENTARY_CODE_POINT=0x10000,
    isDigit=_test(str.isdecimal),
    isLetter=_test(str.isalpha),
    isAlphabetic=_in_category("L", "Nl"),
    isLetterOrDigit=_in_category("L", "Nd"),
    isUpperCase=_test(str.isupper),
    isLowerCase=_test(str.islower),
    isTitleCase=_in_category("Lt"),
    isWhitespace=_test(lambda char: char.isspace() and char not in "\x85\xa0\u2007\u202f"),
    isSpaceChar=_in_category("Z"),
    isISOControl=_in_category("Cc"),
    isDefined=_test(lambda char: unicodedata.category(char) != "Cn"),
    isMirrored=_test(lambda char: bool(unicodedata.mirrored(char))),
    isJavaIdentifierStart=_in_category("L", "Nl", "Sc", "Pc"),
    isJavaIdentifierPart=_in_category("L", "Nl", "Sc", "Pc", "Nd", "Mc", "Mn", "Cf"),
    isUnicodeIdentifierStart=_in_category("L", "Nl"),
    isUnicodeIdentifierPart=_in_category("L", "Nl", "Pc", "Nd", "Mc", "Mn", "Cf"),
    **dict.fromkeys(("isSurrogate", "isHighSurrogate", "isLowSurrogate"), _in_category("Cs")),
    isValidCodePoint=lambda code: 0 <= number(code) <= 0x10FFFF,
    isBmpCodePoint=lambda code: 0 <= number(code) <= 0xFFFF,
    isSupplementaryCodePoint=lambda code: 0xFFFF < number(code) <= 0x10FFFF,
    charCount=lambda code: 1,  # as positions in strings count code points
    getType=lambda value: list(_CATEGORIES).index(unicodedata.category(character(value))),
    getName=lambda value: unicodedata.name(character(value), None),
    toUpperCase=_conversion(str.upper),
    toLowerCase=_conversion(str.lower),
    toTitleCase=_conversion(str.title),
    toString=character,
    toChars=lambda code: [Char(character(code))],
    valueOf=to_char,
    hashCode=lambda value: ord(character(value)),
    compare=lambda left, right: ord(character(left)) - ord(character(right)),
    digit=_digit,
    forDigit=lambda digit, radix: Char(_DIGITS[digit] if 0 <= digit < radix <= len(_DIGITS) else "\0"),
    getNumericValue=lambda value: _digit(value, len(_DIGITS)),
)
define_methods(Char, charValue=lambda char: char)

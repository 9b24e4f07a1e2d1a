"""Rewrites a regular expression from Java's syntax, or the Ruby dialect that grok uses, to Python's."""

import re
import unicodedata
from re import _parser  # type: ignore[attr-defined]

from tidemill.painless.java import charsets
from tidemill.painless.java.charsets import POSIX, Ranges

MAX_GROUP_NESTING = 100
MAX_NAMED_CLASSES = 500  # one of Unicode's is spelled out in thousands of characters

_QUANTIFIER = re.compile(r"(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\}|\{,[0-9]+\})[?+]?")
_FLAG_GROUP = re.compile(r"\?([a-zA-Z]*)(?:-([a-zA-Z]*))?([:)])")
_GROUP_NAME = re.compile(r"\?(?:<([^>=!][^>]*)>|'([^']+)')")
_GROUP_KIND = re.compile(r"\?(?:[>=!]|<[=!])")
_COMMENT = re.compile(r"\(\?#[^)]*\)")
_LAYOUT = re.compile(r"(?:\s|#.*)*")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_POSIX_BRACKET = re.compile(r"\[:(\^?)([a-z]+):\]")
_PROPERTY = re.compile(r"([pP])(?:\{(\^?)([\w=. -]+)\}|([A-Z]))")
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)")
_HEX_ESCAPE = re.compile(r"x\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})")
_OCTAL_ESCAPE = re.compile(r"0([0-3]?[0-7]{0,2})")
_OTHER_ESCAPE = re.compile(r"c(.)|N\{([^}]+)\}")
_REFERENCE = re.compile(r"k<([^>]+)>|([1-9])")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
_SHORTHANDS = {"d": "digit", "w": "word", "s": "space"}
_LAZY_RUN = re.compile(r"\*\?(?=(\)*)(?:\\([^0-9A-Za-z])|([^\\.^$*+?{\[()|]))(?![*+?{]|\(\?#))")
_RUN = r"\(\?:(\[[^\]]*\]|\\?.)\)([*+])\??"  # of one character or class, as it is translated
_OUTER_RUN = re.compile(rf"\A{_RUN}(?!\+)|{_RUN}\Z")
_ANY_CHARACTER = {"(?m:.)", "\\\n"}  # `(.|\n)`, as grok's is translated
_LINE_END = r"\n\r\x85\u2028\u2029"


class Translation:
    """`source` is for `re.compile` with `re.ASCII`. `names` pairs each group name with its number.

    Group names are kept aside because Python would refuse repeats and names such as `a.b`.
    Raises ValueError for a pattern that is malformed or that Python cannot express.
    """

    def __init__(self, pattern: str, flags: str = "", *, ruby: bool = False) -> None:
        if sum(map(pattern.count, ("\\p", "\\P", "[:"))) > MAX_NAMED_CLASSES:
            raise ValueError(f"it names more than [{MAX_NAMED_CLASSES}] character classes")
        self._text = _QUOTED.sub(lambda m: m[0] if m[1] is None else re.escape(m[1]), pattern)
        self._at = self._groups = self._depth = 0
        self._ruby = ruby
        self._flags = set(flags)
        self._has_flags = re.search(r"\(\?[a-z-]", pattern) is not None
        self._is_special: list[bool] = []
        """For each open group, whether it is atomic or a look-around."""
        self._keeps_unnamed_groups = not ruby or re.search(r"\\[1-9]", pattern) is not None
        self.names: list[tuple[str, int]] = []
        self.source = "|".join(self._alternatives())
        if self._at < len(self._text):
            raise ValueError("unmatched closing parenthesis")

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        match = token.match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _skip(self, text: str) -> bool:
        found = self._text.startswith(text, self._at)
        if found:
            self._at += len(text)
        return found

    def _next(self) -> str:
        if self._at >= len(self._text):
            raise ValueError("the pattern ends too early")
        self._at += 1
        return self._text[self._at - 1]

    def _skip_layout(self) -> None:
        while True:
            if "x" in self._flags:
                self._take(_LAYOUT)
            if not self._take(_COMMENT):
                return

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_GROUP_NESTING:
            raise ValueError(f"groups nest deeper than [{MAX_GROUP_NESTING}]")

    def _alternatives(self) -> list[str]:
        branches: list[list[str]] = [[]]
        while True:
            self._skip_layout()
            if self._at == len(self._text) or self._text[self._at] == ")":
                return ["".join(branch) for branch in branches]
            if self._skip("|"):
                branches.append([])
            else:
                branches[-1].append(self._quantified(self._atom()))

    def _quantified(self, atom: str) -> str:
        self._skip_layout()
        while atom and (quantifier := self._take(_QUANTIFIER)):
            if quantifier[0] in ("?", "?+") and atom.endswith(")") and not atom.endswith("\\)"):
                atom = f"(?{':' if quantifier[0] == '?' else '>'}{atom}|)"  # `re` repeats groups slowly
            else:
                atom = f"(?:{atom}){quantifier[0]}"
        return atom

    def _atom(self) -> str:
        char = self._next()
        if char == "(":
            return self._group()
        if char == "[":
            negated = self._skip("^")
            return self._cased(charsets.class_source(self._class_body(), negated=negated))
        if char == "\\":
            return self._escape()
        if char == "." and (run := self._lazy_run()):
            return run
        if char in ".^$":
            return self._line_sensitive(char)
        if char in "*+?" or (char == "{" and not self._ruby):
            raise ValueError(f"dangling [{char}]")
        return self._cased(re.escape(char))

    def _lazy_run(self) -> str | None:
        """`.*?` before a literal, as jumps from one of its occurrences to the next: `re` steps slowly."""
        ahead = _LAZY_RUN.match(self._text, self._at)
        if not ahead or self._has_flags or not self._ruby or any(self._is_special[::-1][: len(ahead[1])]):
            return None
        stop = re.escape(ahead[2] or ahead[3])
        if stop == "\\\n":
            return None
        self._at = ahead.end()
        return rf"[^{stop}\n]*+(?:{stop}[^{stop}\n]*+)*?"

    def _cased(self, atom: str) -> str:
        if "i" not in self._flags:
            return atom
        return f"(?iu:{atom})" if self._ruby or self._flags & {"u", "U"} else f"(?i:{atom})"

    def _line_sensitive(self, char: str) -> str:
        if self._ruby:
            return "(?s:.)" if char == "." and "m" in self._flags else f"(?m:{char})"
        ends = r"\n" if "d" in self._flags else _LINE_END
        if char == ".":
            return "(?s:.)" if "s" in self._flags else f"[^{ends}]"
        if "m" not in self._flags:
            return r"\A" if char == "^" else self._end_of_last_line()
        outside_crlf = r"(?!(?<=\r)\n)"
        return rf"(?<![^{ends}]){outside_crlf}(?!\Z)" if char == "^" else f"(?![^{ends}]){outside_crlf}"

    def _end_of_last_line(self) -> str:
        if self._ruby or "d" in self._flags:
            return "$"
        return rf"(?=(?:\r\n|(?!(?<=\r)\n)[{_LINE_END}])?\Z)"

    def _group(self) -> str:
        outer_flags = self._flags
        if switch := self._take(_FLAG_GROUP):
            on, off = set(switch[1]), set(switch[2] or "")
            if unknown := (on | off) - set("imx" if self._ruby else "idmsuxU"):
                raise ValueError(f"unknown flag [{min(unknown)}]")
            self._flags = (outer_flags | on) - off
            if switch[3] == ")":
                return ""
            opening = "?:"
        elif self._ruby and self._skip("?~"):
            return self._absent()
        elif kind := self._take(_GROUP_KIND):
            opening = kind[0]
        elif (named := self._take(_GROUP_NAME)) or self._keeps_unnamed_groups:
            self._groups += 1
            opening = f"?P<g{self._groups}>"
            if named:
                self.names.append((named[1] or named[2], self._groups))
        else:
            opening = "?:"
        self._descend()
        self._is_special.append(_GROUP_KIND.fullmatch(opening) is not None)
        branches = self._alternatives()
        self._is_special.pop()
        self._depth -= 1
        self._flags = outer_flags
        if not self._skip(")"):
            raise ValueError("unclosed group")
        if opening in ("?<=", "?<!"):  # Python wants each look-behind to have one width
            return "(?:" + ("|" if opening == "?<=" else "").join(f"({opening}{b})" for b in branches) + ")"
        if opening == "?:" and _ANY_CHARACTER <= set(branches) <= {*_ANY_CHARACTER, "\\\r", "\\\t"}:
            return "(?s:.)"  # `re` repeats alternatives slowly, and with memory for each turn
        return f"({opening}{'|'.join(branches)})"

    def _absent(self) -> str:
        """`(?~x)` takes any text that holds no match of x, and so stops just short of the end of one."""
        self._descend()
        self._is_special.append(True)
        # A text holds `\d+x\s*` exactly if it holds `\dx`.
        branches = [_OUTER_RUN.sub(_shortest_run, branch) for branch in self._alternatives()]
        self._is_special.pop()
        self._depth -= 1
        if not self._skip(")"):
            raise ValueError("unclosed group")
        for branch in branches:
            try:
                re.compile(f"(?<={branch})")
            except re.error:
                raise ValueError(
                    "each alternative in (?~...) must have a fixed length, but for its ends"
                ) from None
        # Where a match begins before this text, it is not inside it.
        widths = [_parser.parse(branch).getwidth()[0] for branch in branches]
        if max(widths) > MAX_GROUP_NESTING:
            raise ValueError(f"what (?~...) excludes may have at most [{MAX_GROUP_NESTING}] characters")
        steps = [
            "(?s:.)" + "".join(f"(?<!{b})" for b, w in zip(branches, widths, strict=True) if w <= n)
            for n in range(1, max(widths) + 1)
        ]
        source = f"(?:{steps.pop()})*" if steps else "(?!)"
        for step in reversed(steps):
            source = f"(?:{step}{source}|)"
        return source

    def _escape(self) -> str:
        if reference := self._take(_REFERENCE):
            return self._cased(f"(?P=g{self._referenced_group(reference)})")
        letter = self._text[self._at : self._at + 1]
        if letter in ("b", "B"):
            self._at += 1
            return f"(?u:\\{letter})" if self._ruby or "U" in self._flags else f"\\{letter}"
        fixed = {"A": r"\A", "z": r"\Z", "Z": self._end_of_last_line(), "R": rf"(?>\r\n|[\v\f{_LINE_END}])"}
        if letter in fixed:
            self._at += 1
            return fixed[letter]
        member = self._escaped_member()
        return self._cased(re.escape(member) if isinstance(member, str) else charsets.class_source(member))

    def _referenced_group(self, reference: re.Match[str]) -> int:
        if reference[1]:
            named = {name.partition(" ")[0]: group for name, group in self.names}  # grok adds its pattern
            if reference[1] not in named:
                raise ValueError(f"no group is named [{reference[1]}]")
            return named[reference[1]]
        number = int(reference[2])
        while (digit := self._text[self._at : self._at + 1]).isdecimal():
            if number * 10 + int(digit) > self._groups:
                break
            number = number * 10 + int(self._next())
        return number

    def _named_class(self, name: str) -> Ranges:
        if name.lower() not in POSIX:
            return charsets.unicode_property(name)
        name = name.lower()
        if "U" in self._flags or (self._ruby and name in ("alpha", "alnum", "upper", "lower")):
            return charsets.unicode_property(name) if name != "word" else charsets.unicode_word()
        return POSIX[name]

    def _escaped_member(self) -> str | Ranges:
        """One character or a set of them, after a backslash."""
        if found := self._take(_PROPERTY):
            ranges = self._named_class(found[3] or found[4])
            return charsets.complement(ranges) if (found[1] == "P") != bool(found[2]) else ranges
        if found := self._take(_SURROGATE_PAIR):
            return bytes.fromhex(found[1] + found[2]).decode("utf-16-be")
        if found := self._take(_HEX_ESCAPE):
            return chr(int(found[1] or found[2] or found[3], 16))
        if found := self._take(_OCTAL_ESCAPE):
            return chr(int(found[1] or "0", 8))
        if found := self._take(_OTHER_ESCAPE):
            return chr(ord(found[1]) ^ 64) if found[1] else _character_named(found[2])
        char = self._next()
        if char in _CONTROLS or (self._ruby and char == "v"):
            return _CONTROLS.get(char, "\v")
        if char.lower() in _SHORTHANDS:
            ranges = self._named_class(_SHORTHANDS[char.lower()])
        elif char in "hH":
            ranges = POSIX["xdigit"] if self._ruby else charsets.HORIZONTAL_SPACE
        elif char in "vV":
            ranges = charsets.VERTICAL_SPACE
        elif char in "GKXg" or (char.isascii() and char.isalnum() and not self._ruby):
            raise ValueError(f"unsupported escape [\\{char}]")
        else:
            return char
        return charsets.complement(ranges) if char.isupper() else ranges

    def _class_body(self) -> Ranges:
        """The members up to the closing bracket, which is consumed."""
        self._descend()
        members: Ranges = []
        operands: list[Ranges] = []
        start = self._at
        while self._at == start or not self._skip("]"):
            if self._skip("&&"):
                operands.append(members)
                members = []
            else:
                members += self._class_item()
        self._depth -= 1
        for operand in operands:
            members = charsets.intersection(members, operand)
        return members

    def _class_item(self) -> Ranges:
        if self._ruby and (posix := self._take(_POSIX_BRACKET)):
            ranges = self._named_class(posix[2])
            return charsets.complement(ranges) if posix[1] else ranges
        if self._skip("["):
            return charsets.complement(self._class_body()) if self._skip("^") else self._class_body()
        low = self._class_member()
        if not isinstance(low, str):
            return low
        if self._text.startswith(("-]", "-["), self._at) or not self._skip("-"):
            return [(ord(low), ord(low))]
        high = self._class_member()
        if not isinstance(high, str):
            return charsets.spans(low + low + "--") + high
        if high < low:
            raise ValueError(f"illegal character range [{low}-{high}]")
        return [(ord(low), ord(high))]

    def _class_member(self) -> str | Ranges:
        char = self._next()
        return self._escaped_member() if char == "\\" else char


def _shortest_run(run: re.Match[str]) -> str:
    return (run[1] or run[3]) if "+" in (run[2], run[4]) else ""


def _character_named(name: str) -> str:
    try:
        return unicodedata.lookup(name)
    except KeyError:
        raise ValueError(f"no character is named [{name}]") from None

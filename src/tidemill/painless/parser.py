"""A recursive-descent parser for Painless. Operators are read by precedence climbing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tidemill.painless import tree
from tidemill.painless.lexer import Token, tokenize
from tidemill.painless.library import TYPES
from tidemill.painless.tree import CompileError, Node

MAX_NESTING = 100

_LEVELS = (
    "||",
    "&&",
    "|",
    "^",
    "&",
    "== != === !==",
    "instanceof",
    "< <= > >=",
    "<< >> >>>",
    "=~ ==~",
    "+ -",
    "* / %",
)
_PRECEDENCE = {operator: level for level, row in enumerate(_LEVELS) for operator in row.split()}
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", ">>>=")
_T = TypeVar("_T")


def parse(source: str) -> tuple[list[tree.Function], tree.Block]:
    """The functions of a script, and its body. Raises CompileError."""
    return _Parser(tokenize(source)).script()


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._next = self._depth = 0

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def _accept(self, *kinds: str) -> Token | None:
        token = self._peek()
        if token.kind not in kinds:
            return None
        self._next += 1
        return token

    def _expect(self, kind: str) -> Token:
        return self._accept(kind) or self._fail("a name" if kind == "name" else f"[{kind}]")

    def _fail(self, wanted: str) -> Token:
        raise CompileError(self._peek().at, f"expected {wanted} but found [{self._peek().text}]")

    def _separated(self, item: Callable[[], _T], closing: str) -> list[_T]:
        items: list[_T] = []
        while not self._accept(closing):
            if items and not self._accept(","):
                self._fail(f"[,] or [{closing}]")
            items.append(item())
        return items

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise CompileError(self._peek().at, f"the script nests deeper than [{MAX_NESTING}]")
        yield
        self._depth -= 1

    def _type_length(self, ahead: int = 0) -> int:
        """How many tokens a type would take at that place. Zero if none could stand there."""
        if self._peek(ahead).kind != "name":
            return 0
        length = 3 if "".join(self._peek(ahead + i).text for i in range(3)) in TYPES else 1
        while self._peek(ahead + length).kind == "[" and self._peek(ahead + length + 1).kind == "]":
            length += 2
        return length

    def _type(self) -> str:
        length, first = self._type_length(), self._peek()
        name = "".join(self._peek(i).text for i in range(length))
        if name.rstrip("[]") not in TYPES:
            raise CompileError(first.at, f"cannot resolve type [{first.text}]")
        self._next += length
        return name

    def _at_declaration(self, then: str | None = None) -> bool:
        length = self._type_length()
        return (
            length > 0 and self._peek(length).kind == "name" and then in (None, self._peek(length + 1).kind)
        )

    def script(self) -> tuple[list[tree.Function], tree.Block]:
        functions = []
        while self._at_declaration("("):
            result, name = self._type(), self._expect("name")
            self._expect("(")
            parameters = self._separated(lambda: (self._type(), self._expect("name").text), ")")
            functions.append(tree.Function(name.at, name.text, result, parameters, self._block()))
        if self._peek().kind == "end":
            self._fail("a statement")
        return functions, self._statements(0, "end")

    def _block(self) -> tree.Block:
        return self._statements(self._expect("{").at, "}")

    def _statements(self, at: int, closing: str) -> tree.Block:
        statements = []
        while not self._accept(closing):
            statements.append(self._statement())
        return tree.Block(at, statements)

    def _body(self) -> Node:
        return self._block() if self._peek().kind == "{" else self._statement()

    def _parenthesized(self) -> Node:
        self._expect("(")
        expression = self._expression()
        self._expect(")")
        return expression

    def _statement(self) -> Node:
        at = self._peek().at
        with self._nested():
            if self._accept("if"):
                test, then = self._parenthesized(), self._body()
                return tree.If(at, test, then, self._body() if self._accept("else") else None)
            if self._accept("while"):
                return tree.Loop(at, None, self._parenthesized(), None, self._body())
            if self._accept("for"):
                return self._for(at)
            if self._accept("try"):
                return self._try(at)
            if self._accept(";"):
                return tree.Block(at, [])
            statement = self._simple_statement(at)
        if self._peek().kind not in ("}", "end"):
            self._expect(";")
        return statement

    def _simple_statement(self, at: int) -> Node:
        if self._accept("do"):
            body = self._block()
            self._expect("while")
            return tree.Loop(at, None, self._parenthesized(), None, body, tests_first=False)
        if jump := self._accept("break", "continue", "return", "throw"):
            is_bare = jump.kind in ("break", "continue") or self._peek().kind in (";", "}", "end")
            return tree.Jump(at, jump.kind, None if is_bare and jump.kind != "throw" else self._expression())
        if not self._at_declaration():
            return tree.Evaluate(at, self._expression())
        kind = self._type()
        variables: list[tuple[str, Node | None]] = []
        while not variables or self._accept(","):
            variables.append((self._expect("name").text, self._expression() if self._accept("=") else None))
        return tree.Declare(at, kind, variables)

    def _for(self, at: int) -> Node:
        self._expect("(")
        if self._peek(1).kind == "in" or self._at_declaration(":"):
            kind = "def" if self._peek(1).kind == "in" else self._type()
            name = self._expect("name").text
            self._accept("in", ":")
            items = self._expression()
            self._expect(")")
            return tree.ForEach(at, kind, name, items, self._body())
        start = None if self._peek().kind == ";" else self._simple_statement(at)
        self._expect(";")
        test = None if self._peek().kind == ";" else self._expression()
        self._expect(";")
        advance = None if self._peek().kind == ")" else self._expression()
        self._expect(")")
        return tree.Loop(at, start, test, advance, self._body())

    def _try(self, at: int) -> Node:
        body = self._block()
        handlers: list[tuple[str, str, tree.Block]] = []
        while not handlers or self._peek().kind == "catch":
            self._expect("catch")
            self._expect("(")
            kind, name = self._type(), self._expect("name").text
            self._expect(")")
            handlers.append((kind, name, self._block()))
        return tree.Try(at, body, handlers)

    def _expression(self) -> Node:
        with self._nested():
            left = self._binary(0)
            if token := self._accept("?"):
                then = self._expression()
                self._expect(":")
                return tree.Conditional(token.at, left, then, self._expression())
            if token := self._accept("?:"):
                return tree.Binary(token.at, "?:", left, self._expression())
            if token := self._accept(*_ASSIGNMENTS):
                return tree.Assign(token.at, left, token.kind[:-1], self._expression())
            return left

    def _binary(self, lowest: int) -> Node:
        left = self._unary()
        while _PRECEDENCE.get((token := self._peek()).kind, -1) >= lowest:
            self._next += 1
            if token.kind == "instanceof":
                left = tree.InstanceOf(token.at, left, self._type())
            else:
                left = tree.Binary(token.at, token.kind, left, self._binary(_PRECEDENCE[token.kind] + 1))
        return left

    def _unary(self) -> Node:
        at = self._peek().at
        if token := self._accept("++", "--", "+", "-", "!", "~"):
            with self._nested():
                operand = self._unary()
            if token.kind in ("++", "--"):
                return tree.Assign(at, operand, token.kind[0], tree.Literal(at, 1))
            return tree.Unary(at, token.kind, operand)
        if (
            self._peek().kind == "("
            and self._peek(1).text in TYPES
            and self._peek(1 + self._type_length(1)).kind == ")"
        ):
            self._expect("(")
            kind = self._type()
            self._expect(")")
            with self._nested():
                return tree.Cast(at, kind, self._unary())
        operand = self._chain(self._primary())
        if token := self._accept("++", "--"):
            return tree.Assign(token.at, operand, token.kind[0], tree.Literal(at, 1), gives_old=True)
        return operand

    def _chain(self, node: Node) -> Node:
        while token := self._accept(".", "?.", "["):
            if token.kind == "[":
                node = tree.Subscript(token.at, node, self._expression())
                self._expect("]")
                continue
            name, null_safe = self._expect("name").text, token.kind == "?."
            if self._accept("("):
                node = tree.MethodCall(token.at, node, name, null_safe, self._arguments())
            else:
                node = tree.Member(token.at, node, name, null_safe)
        return node

    def _arguments(self) -> list[Node]:
        return self._separated(self._argument, ")")

    def _argument(self) -> Node:
        first = self._peek()
        if self._peek(1).kind == "::" or (self._type_length() == 3 and self._peek(3).kind == "::"):
            owner = (
                self._type() if first.text in TYPES else (self._accept("this") or self._expect("name")).text
            )
            self._expect("::")
            return tree.MethodReference(first.at, owner, self._expect("name").text)
        if self._peek(1).kind == "->":
            parameters = [("def", self._expect("name").text)]
        elif first.kind == "(" and self._is_lambda():
            self._expect("(")
            parameters = self._separated(self._lambda_parameter, ")")
        else:
            return self._expression()
        at = self._expect("->").at
        is_block = self._peek().kind == "{"
        body = self._block() if is_block else tree.Block(at, [tree.Evaluate(at, self._expression())])
        return tree.Function(first.at, "", "def", parameters, body)

    def _is_lambda(self) -> bool:
        ahead = 1
        while self._peek(ahead).kind in ("name", ",", ".", "[", "]"):
            ahead += 1
        return self._peek(ahead).kind == ")" and self._peek(ahead + 1).kind == "->"

    def _lambda_parameter(self) -> tuple[str, str]:
        return self._type() if self._at_declaration() else "def", self._expect("name").text

    def _primary(self) -> Node:
        token = self._peek()
        if token.kind == "(":
            return self._parenthesized()
        if self._accept("literal"):
            return tree.Literal(token.at, token.value)
        if self._accept("["):
            return self._collection(token.at)
        if self._accept("new"):
            return self._new(token.at)
        if token.kind != "name":
            self._fail("an expression")
        if token.text in TYPES:
            kind = self._type()
            self._expect(".")
            name = self._expect("name").text
            return tree.Static(token.at, kind, name, self._arguments() if self._accept("(") else None)
        self._next += 1
        if self._accept("("):
            return tree.FunctionCall(token.at, token.text, self._arguments())
        return tree.Variable(token.at, token.text)

    def _collection(self, at: int) -> Node:
        if self._accept(":"):
            self._expect("]")
            return tree.MapLiteral(at, [], [])
        entries = self._separated(lambda: (self._expression(), self._accept(":") and self._expression()), "]")
        keys, values = [key for key, _ in entries], [value for _, value in entries if value]
        if values and len(values) != len(keys):
            raise CompileError(at, "each key of a map needs a value")
        return tree.MapLiteral(at, keys, values) if values else tree.ListLiteral(at, keys)

    def _new(self, at: int) -> Node:
        kind = self._type()
        if kind.endswith("[]"):
            self._expect("{")
            items = self._separated(self._expression, "}")
            return tree.ListLiteral(at, [tree.Cast(item.at, kind[:-2], item) for item in items])
        if self._accept("("):
            return tree.Static(at, kind, "new", self._arguments())
        sizes: list[Node] = []
        while not sizes or self._peek().kind == "[":
            self._expect("[")
            sizes.append(self._expression())
            self._expect("]")
        return tree.NewArray(at, kind, sizes)

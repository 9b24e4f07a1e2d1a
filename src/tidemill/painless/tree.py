"""The syntax tree of a script. `at` is a node's offset in the source."""

from dataclasses import dataclass
from typing import Any


class CompileError(Exception):
    def __init__(self, at: int, problem: str) -> None:
        super().__init__(problem)
        self.at = at


@dataclass
class Node:
    at: int


@dataclass
class Literal(Node):
    value: Any


@dataclass
class Variable(Node):
    name: str


@dataclass
class ListLiteral(Node):
    items: list[Node]


@dataclass
class MapLiteral(Node):
    keys: list[Node]
    values: list[Node]


@dataclass
class NewArray(Node):
    type: str
    sizes: list[Node]


@dataclass
class Member(Node):
    """`target.name`"""

    target: Node
    name: str
    null_safe: bool


@dataclass
class Subscript(Node):
    target: Node
    key: Node


@dataclass
class MethodCall(Node):
    target: Node
    name: str
    null_safe: bool
    arguments: list[Node]


@dataclass
class Static(Node):
    """A static field or, with `arguments`, a static method. A constructor is the method `new`."""

    type: str
    name: str
    arguments: list[Node] | None


@dataclass
class FunctionCall(Node):
    name: str
    arguments: list[Node]


@dataclass
class MethodReference(Node):
    """`owner::name`, where the owner is a type, a variable or `this`."""

    owner: str
    name: str


@dataclass
class Unary(Node):
    operator: str
    operand: Node


@dataclass
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass
class Conditional(Node):
    test: Node
    then: Node
    otherwise: Node


@dataclass
class Cast(Node):
    type: str
    operand: Node


@dataclass
class InstanceOf(Node):
    operand: Node
    type: str


@dataclass
class Assign(Node):
    """`operator` is empty for a plain assignment. `x++` is `x += 1` that gives the old value."""

    target: Node
    operator: str
    value: Node
    gives_old: bool = False


@dataclass
class Block(Node):
    statements: list[Node]


@dataclass
class Function(Node):
    """A lambda has no name. Parameters are pairs of a type and a name."""

    name: str
    result: str
    parameters: list[tuple[str, str]]
    body: Block


@dataclass
class Evaluate(Node):
    expression: Node


@dataclass
class Declare(Node):
    type: str
    variables: list[tuple[str, Node | None]]


@dataclass
class If(Node):
    test: Node
    then: Node
    otherwise: Node | None


@dataclass
class Loop(Node):
    """`for`, `while`, and (with `tests_first` off) `do`."""

    start: Node | None
    test: Node | None
    advance: Node | None
    body: Node
    tests_first: bool = True


@dataclass
class ForEach(Node):
    type: str
    name: str
    items: Node
    body: Node


@dataclass
class Jump(Node):
    """`break`, `continue`, `return` or `throw`."""

    keyword: str
    value: Node | None


@dataclass
class Try(Node):
    body: Block
    handlers: list[tuple[str, str, Block]]
    """The exception type, the variable and the body of each `catch`."""

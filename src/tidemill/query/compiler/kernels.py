"""Kernels: compiled functions from a batch of rows to a list."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tidemill.query.compiler import code
from tidemill.query.compiler.code import Code
from tidemill.query.compiler.expressions import Input, Translator, has_literal_names
from tidemill.query.compiler.layout import Layout, Row
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.printer import show
from tidemill.values.json import Json

Bound = Callable[[Iterable[Row]], list[Any]]


@dataclass(frozen=True, slots=True)
class Kernel:
    source: tuple[t.Node, ...]
    make: Callable[..., Bound]
    constants: list[object]
    inputs: list[Input]

    def bind(self, frame: Frame) -> Bound:
        """The function for one run, with its parameters and outer variables filled in."""
        return self.make(*self.constants, *[source(frame) for source in self.inputs])

    def explain(self) -> Json:
        return ", ".join(map(show, self.source))


@dataclass(frozen=True, slots=True)
class Scalar:
    """An expression that needs no row."""

    source: t.Expr
    evaluate: Callable[[Frame], Json]

    def explain(self) -> Json:
        return show(self.source)


@dataclass(frozen=True, slots=True)
class Compiler:
    subquery: Callable[[t.Subquery], Input]
    """Plans a subquery. What the result gives for a frame is called with the subquery's captures."""

    def scalar(self, expression: t.Expr) -> Scalar:
        if source := Translator((), self.subquery).fixed(expression):
            return Scalar(expression, source)
        kernel = self.values((), expression)
        return Scalar(expression, lambda frame: kernel.bind(frame)([()])[0])

    def values(self, layout: Layout, expression: t.Expr) -> Kernel:
        return self._kernel(layout, (expression,), "[_0 for {row} in rows]", lambda to: to.value(expression))

    def rows_where(self, layout: Layout, condition: t.Expr) -> Kernel:
        return self._kernel(
            layout, (condition,), "[{row} for {row} in rows if _0]", lambda to: to.test(condition)
        )

    def positions_where(self, layout: Layout, condition: t.Expr) -> Kernel:
        template = "[position for position, {row} in enumerate(rows) if _0]"
        return self._kernel(layout, (condition,), template, lambda to: to.test(condition))

    def keys(self, layout: Layout, expressions: Sequence[t.Expr], probing: bool = False) -> Kernel:
        """A hashable key for each row. When `probing`, null and MISSING equal nothing."""

        def key(to: Translator, expression: t.Expr) -> Code:
            a, general = to.temporary(), "probe_key" if probing else "group_key"
            return (f"{a} if type({a} := _0) in PLAIN else {general}({a})", to.value(expression))

        def body(to: Translator) -> Code:
            return code.joined(", ", [key(to, expression) for expression in expressions], "({})")

        return self._kernel(layout, tuple(expressions), "[_0 for {row} in rows]", body)

    def results(self, layout: Layout, projection: t.Projection) -> Kernel:
        members: list[tuple[t.Expr | None, t.Expr]] = []
        for term in projection.terms:
            match term:
                case t.ResultTerm(t.Expr() as expression) if projection.raw:
                    return self.values(layout, expression)
                case t.ResultTerm(t.ObjectOf(inner), star=True) if has_literal_names(inner):
                    members += inner
                case t.ResultTerm(t.Expr() as expression, alias):
                    members.append((None if term.star else t.Literal(alias), expression))
        source = tuple(value for _, value in members)
        return self._kernel(layout, source, "[_0 for {row} in rows]", lambda to: to.merged(members))

    def _kernel(
        self,
        layout: Layout,
        source: tuple[t.Node, ...],
        template: str,
        translate: Callable[[Translator], Code],
    ) -> Kernel:
        translator = Translator(layout, self.subquery)
        body = translate(translator)
        row = "(" + "".join(f"c{position}, " for position in range(len(layout))) + ")"
        parameters = (
            *(f"k{number}" for number in range(len(translator.constants))),
            *(f"p{number}" for number in range(len(translator.inputs))),
        )
        make = code.function(parameters, ("lambda rows: " + template.format(row=row), body))
        return Kernel(source, make, translator.constants, translator.inputs)

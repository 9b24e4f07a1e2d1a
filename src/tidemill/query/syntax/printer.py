"""Writes expressions back as SQL++, for EXPLAIN and for stored index definitions."""

from tidemill.query.syntax import tree as t
from tidemill.query.syntax.statements import FlattenKeys, IndexKey
from tidemill.query.syntax.tokens import RESERVED
from tidemill.values.collation import MISSING
from tidemill.values.json import dumps


def quote(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "``") + "`"


def show(node: t.Node) -> str:
    """Text that parses back to the same tree. Subqueries and windows are only hinted at."""
    match node:
        case t.Literal(value):
            return "MISSING" if value is MISSING else dumps(value).decode()
        case t.Identifier(name, ignore_case):
            return quote(name) + "i" * ignore_case
        case t.Self():
            return "SELF"
        case t.Var(name):
            return quote(name)
        case t.Meta(variable):
            return f"meta({show(variable)})"
        case t.Parameter(name):
            return f"${name}"
        case t.Field(base, name):
            return f"{show(base)}.{quote(name)}"
        case t.Operation(".[]i", (base, t.Literal(str(name)))):
            return f"{show(base)}.{quote(name)}i"
        case t.Operation("[:]", (base,)):
            return f"{show(base)}[:]"
        case t.Operation(operator, operands):
            return _operation(operator, [show(operand) for operand in operands])
        case t.Call(name, arguments):
            is_plain = name.isidentifier() and name.upper() not in RESERVED
            return f"{name if is_plain else quote(name)}({_listed(arguments)})"
        case t.TextSearch(_, _, request, part):
            return f"SEARCH_{part.upper()}({show(request)})"
        case t.Evaluate(arguments):
            return f"evaluate({_listed(arguments)})"
        case t.UserCall(path, arguments):
            return f"{'.'.join(quote(part) for part in path if part)}({_listed(arguments)})"
        case t.ArrayOf(elements):
            return f"[{_listed(elements)}]"
        case t.ObjectOf(members):
            return "{" + ", ".join(f"{show(name)}: {show(value)}" for name, value in members) + "}"
        case t.Case(branches, otherwise, subject):
            whens = " ".join(f"WHEN {show(test)} THEN {show(value)}" for test, value in branches)
            return f"CASE {f'{show(subject)} ' if subject else ''}{whens} ELSE {show(otherwise)} END"
        case t.Loop(variable, collection, position, within):
            names = f"{show(position)}:{show(variable)}" if position else show(variable)
            return f"{names} {'WITHIN' if within else 'IN'} {show(collection)}"
        case t.Quantified(quantifier, loops, condition):
            return f"{quantifier} {_listed(loops)} SATISFIES {show(condition)} END"
        case t.Comprehension(kind, value, loops, condition, member):
            mapping = f"{show(member)}: {show(value)}" if member else show(value)
            return (
                f"{kind} {mapping} FOR {_listed(loops)}{f' WHEN {show(condition)}' if condition else ''} END"
            )
        case t.Each(array, distinct):
            return f"({'DISTINCT' if distinct else 'ALL'} {show(array)})"
        case FlattenKeys(keys):
            return f"FLATTEN_KEYS({_listed(keys)})"
        case IndexKey(expression, descending, include_missing):
            text = f"{show(expression)} INCLUDE MISSING" if include_missing else show(expression)
            return f"{text} DESC" if descending else text
        case t.SortTerm(expression, descending):
            return f"{show(expression)} DESC" if descending else show(expression)
        case t.Aggregate(name, arguments, distinct, _, over):
            inside = f"DISTINCT {_listed(arguments)}" if distinct else _listed(arguments)
            if name == "count" and not arguments:
                inside = "*"
            return f"{name}({inside}){' OVER (...)' if over else ''}"
        case t.Subquery():
            return "(SELECT ...)"
    return f"<{type(node).__name__.lower()}>"


def _listed(nodes: tuple[t.Node, ...]) -> str:
    return ", ".join(map(show, nodes))


def _operation(operator: str, operands: list[str]) -> str:
    first, *rest = operands
    match operator:
        case "NOT" | "EXISTS":
            return f"({operator.lower()} {first})"
        case "NEGATE":
            return f"(- {first})"
        case "IS NULL" | "IS MISSING" | "IS VALUED":
            return f"({first} {operator.lower()})"
        case "BETWEEN":
            return f"({first} between {' and '.join(rest)})"
        case "LIKE":
            return f"({first} like {' escape '.join(rest)})"
        case "[]" | "[*]":
            return f"{first}[{rest[0] if rest else '*'}]"
        case "[:]":
            return f"{first}[{rest[0]}:{''.join(rest[1:])}]"
        case ".[]" | ".[]i":
            return f"{first}.[{rest[0]}{operator[2:]}"
    return "(" + f" {operator.lower()} ".join(operands) + ")"

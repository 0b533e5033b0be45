"""The tables of `docs/operators.md`, made from the rules and limits that they describe."""

from collections import defaultdict

from tinykiln.model.graph import limits
from tinykiln.model.operators import folding
from tinykiln.model.operators.base import OPERATORS, TYPED_OPERATORS, Operator


def _operands(cls: type[Operator]) -> str:
    """Lists an operator's inputs in words, giving those that read alike only once."""
    statements = []
    for operand in cls.takes:
        statement = operand.statement
        if operand.optional and operand.types:
            statement += " (optional)"
        if statement not in statements:
            statements.append(statement)
    return ", ".join(statements)


def _operator_table() -> str:
    """Operators that take, give and need the same things share a row."""
    kinds_by_row = defaultdict(list)
    typed = dict.fromkeys((kind, cls) for (kind, _), cls in TYPED_OPERATORS.items())
    for kind, cls in sorted([*OPERATORS.items(), *typed], key=lambda entry: entry[0]):
        needs = "; ".join(rule.statement for rule in cls.rules)
        gives = ", ".join(operand.statement for operand in (cls.gives, *cls.also_gives))
        kinds_by_row[_operands(cls), gives, needs].append(kind)
    lines = ["| Operator | Takes | Gives | Needs |", "|---|---|---|---|"]
    for (takes, gives, needs), kinds in kinds_by_row.items():
        lines.append(f"| {', '.join(kinds)} | {takes} | {gives} | {needs} |")
    return "\n".join(lines)


def _limit_table() -> str:
    lines = ["| At most | Of |", "|---:|---|"]
    for value in vars(limits).values():
        if isinstance(value, limits.Limit):
            lines.append(f"| {value.most:,} | {value.what} |")
    return "\n".join(lines)


def tables() -> dict[str, str]:
    """The Markdown of each table, by the name of the comment that marks its place on the page."""
    return {
        "operators": _operator_table(),
        "folded": ", ".join(sorted(folding.KINDS)) + ".",
        "limits": _limit_table(),
    }

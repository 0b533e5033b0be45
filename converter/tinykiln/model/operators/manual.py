"""The tables of `docs/operators.md`, made from the rules and limits that they describe."""

from collections import defaultdict

from tinykiln.model.graph import limits
from tinykiln.model.operators import folding
from tinykiln.model.operators.base import OPERATORS, Operator


def _operands(cls: type[Operator]) -> str:
    statements = (
        each.statement + " (optional)" * bool(each.optional and each.types) for each in cls.takes
    )
    return ", ".join(dict.fromkeys(statements))


def tables() -> dict[str, str]:
    """Markdown, by the name of the comment that marks its place."""
    kinds = defaultdict(list)
    for kind, cls in sorted(OPERATORS.items()):
        needs = "; ".join(each.statement for each in cls.rules)
        kinds[_operands(cls), cls.gives.statement, needs].append(kind)
    operators = [f"| {', '.join(names)} | {' | '.join(row)} |" for row, names in kinds.items()]
    bounds = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    return {
        "operators": "\n".join(
            ["| Operator | Takes | Gives | Needs |", "|---" * 4 + "|", *operators]
        ),
        "folded": ", ".join(sorted(folding.KINDS)) + ".",
        "limits": "\n".join(
            [
                "| At most | Of |",
                "|---:|---|",
                *(f"| {each.most:,} | {each.what} |" for each in bounds),
            ]
        ),
    }

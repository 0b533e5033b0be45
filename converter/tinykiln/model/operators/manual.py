"""The tables of `docs/operators.md`, made from the rules and limits that they describe."""

from collections import Counter, defaultdict

from tinykiln.model.graph import limits
from tinykiln.model.operators import folding
from tinykiln.model.operators.base import OPERATORS, TYPED_OPERATORS, Operator

#: The page says once, above its table, that these hold wherever a row says nothing else.
_USUAL_OPERANDS = (
    "int8 input",
    "int8 output",
    "constant int8 weights",
    "constant int32 bias",
    "constant int32 or int64 ",
)
_UNTYPED_OPERANDS = ("input", "inputs", "output")
#: A rule that at least this many operators have is stated once, in a table of its own.
_SHARED_BY = 3


def _unusual_operands(cls: type[Operator]) -> list[str]:
    """Describes an operator's inputs and outputs, giving those that read alike only once."""
    operands = (*cls.takes, cls.gives, *cls.also_gives)
    statements = []
    for operand in operands:
        statement = operand.statement
        if statement in _UNTYPED_OPERANDS:
            statement = "data of any type"
        if not statement.startswith(_USUAL_OPERANDS) and statement not in statements:
            statements.append(statement)
    return statements


def _operator_tables() -> str:
    """A table of what is particular to each operator, and one of the rules that several share."""
    typed = dict.fromkeys((kind, cls) for (kind, _), cls in TYPED_OPERATORS.items())
    operators = list(OPERATORS.items())
    for kind, cls in typed:
        input_type = cls.takes[0].statement.split()[0]
        operators.append((f"{kind} ({input_type})" if kind in OPERATORS else kind, cls))
    operators.sort(key=lambda entry: entry[0])
    uses = Counter(rule.statement for _, cls in operators for rule in cls.rules)

    kinds_by_needs = defaultdict(list)
    kinds_by_shared_rule = defaultdict(list)
    for kind, cls in operators:
        needs = _unusual_operands(cls)
        for rule in cls.rules:
            if uses[rule.statement] >= _SHARED_BY:
                kinds_by_shared_rule[rule.statement].append(kind)
            else:
                needs.append(rule.statement)
        kinds_by_needs["; ".join(needs)].append(kind)

    lines = ["| Operator | Needs |", "|---|---|"]
    for own, kinds in kinds_by_needs.items():
        lines.append(f"| {', '.join(kinds)} | {own or 'only the shared rules below'} |")
    lines += ["", "| Shared rule | Operators |", "|---|---|"]
    for statement, kinds in kinds_by_shared_rule.items():
        lines.append(f"| {statement} | {', '.join(kinds)} |")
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
        "operators": _operator_tables(),
        "folded": ", ".join(sorted(folding.KINDS)) + ".",
        "limits": _limit_table(),
    }

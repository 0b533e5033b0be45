"""The one error type that reaches users, and the exit statuses that it carries."""

from collections.abc import Iterable
from typing import ClassVar


class TinykilnError(Exception):
    """Says what happened, shows the evidence, and says what to do."""

    status: ClassVar[int]

    def __init__(self, message: str, *, evidence: Iterable[str] = (), hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.evidence = tuple(evidence)
        self.hint = hint

    def __str__(self) -> str:
        # Each line of the hint is a piece of advice of its own.
        hint = [f"hint: {line}" for line in self.hint.splitlines()]
        return "\n".join([self.message, *(f"  {line}" for line in self.evidence), *hint])


class GateError(TinykilnError):
    """The job ran and the answer is no: over budget, too inaccurate, or a wrong byte."""

    status = 1


class InputError(TinykilnError):
    """A model, data file, board or option that cannot be used."""

    status = 2


class ToolError(TinykilnError):
    """A missing or failing tool, device or link."""

    status = 3

"""What a check found, in the one shape that every kind of output is made from."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace

from tinykiln.conversion.accuracy import AccuracyReport
from tinykiln.device import Validation
from tinykiln.engines import ArenaBlock
from tinykiln.errors import GateError
from tinykiln.linking import Budget, OverBudgetError, Usage
from tinykiln.reports.baseline import FORMAT_VERSION, Build, Change

#: What every JSON report starts with.
STAMP = {"generator": "tinykiln check", "format_version": FORMAT_VERSION}

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Gate:
    """One figure, and the most that it may be."""

    name: str
    used: int
    limit: int | None
    unit: str = "bytes"
    #: A word such as `estimated`, for a figure that is not exact.
    caveat: str = ""
    parts: Mapping[str, int] = field(default_factory=dict)
    reserved: int = 0
    #: Why the limit is lower than one would think.
    reason: str = ""

    @property
    def passed(self) -> bool:
        return self.limit is None or self.used <= self.limit

    def __str__(self) -> str:
        words = [self.name, "is", self.caveat, f"{self.used:,}", self.unit]
        words += [] if self.limit is None else [f"of {self.limit:,}"]
        words += [f"({self.reason})"] if self.reason and not self.passed else []
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class Result:
    """The findings on one board."""

    budget: Budget
    build: Build
    clock_hz: int
    blocks: tuple[ArenaBlock, ...] = ()
    #: Sentences on what the figures leave out.
    notes: tuple[str, ...] = ()
    #: Since the baseline, if there is one and it has this board.
    change: Change | None = None
    validation: Validation | None = None

    @property
    def is_elf(self) -> bool:
        """Whether it is of the user's own firmware, whose sections then stand for layers."""
        return self.build.model is None

    @property
    def limits(self) -> tuple[Gate, ...]:
        budget, time = self.budget, self.budget.time
        gates = [self._gate(name, usage) for name, usage in budget.memories.items()]
        if time.cycles is not None:
            emulated = self.validation and self.validation.emulator
            caveat = "estimated" if not time.measured else "emulated" if emulated else ""
            gates.append(Gate("time", time.cycles, time.limit, "cycles", caveat))
        return tuple(gates)

    @property
    def growth(self) -> tuple[Gate, ...]:
        totals = self.change.totals.items() if self.change else ()
        return tuple(
            Gate(f"{name} growth", total.amount, total.limit)
            for name, total in totals
            if total.limit is not None
        )

    @property
    def passed(self) -> bool:
        exact = self.validation is None or self.validation.passed
        return exact and self.budget.fits and all(gate.passed for gate in self.growth)

    @property
    def remarks(self) -> list[str]:
        budget, remarks = self.budget, [*self.budget.remarks, *self.notes]
        if not budget.linked and not budget.estimated:
            remarks.append("It is too large to link, so the figures are lower bounds.")
        return remarks + list(self.change.causes.values() if self.change else ())

    def errors(self) -> Iterator[GateError]:
        if not self.budget.fits and not self.is_elf:
            yield OverBudgetError(self.budget)
        elif causes := ", and ".join(str(gate) for gate in self.limits if not gate.passed):
            yield GateError(f"the firmware does not fit {self.budget.target}: {causes}")
        if self.change and not all(gate.passed for gate in self.growth):
            grown = [
                each for each in self.change.layers if max(each.flash_bytes, each.ram_bytes) > 0
            ]
            causes = ", and ".join(
                f"{name} by {total.amount:,} bytes, where {total.limit:,} are allowed"
                for name, total in self.change.totals.items()
                if total.limit is not None and total.amount > total.limit
            )
            yield GateError(
                f"the firmware has grown on {self.budget.target}: {causes}",
                evidence=[
                    f"flash {layer.flash_bytes:+,}, RAM {layer.ram_bytes:+,}: {layer.name}"
                    for layer in grown[:_LAYERS_SHOWN]
                ],
                hint="If that is meant, remove the baseline and store a new one with --save.",
            )

    def as_dict(self) -> dict[str, object]:
        fields = {"target": self.budget.target, **self.budget.as_dict(), "passed": self.passed}
        if "stack" not in self.budget.ram.parts:
            fields["ram"] = self.budget.ram.as_dict() | {"stack": None}
        change = self.change and self.change.as_dict()
        return fields | {"build": asdict(self.build), "notes": self.notes, "baseline": change}

    def _gate(self, name: str, usage: Usage) -> Gate:
        budget = self.budget
        partial = not budget.linked or (usage is budget.ram and "stack" not in usage.parts)
        caveat = "estimated" if budget.estimated else "at least" if partial else ""
        return Gate(
            name,
            usage.used,
            usage.limit,
            "bytes",
            caveat,
            usage.parts,
            usage.reserved,
            usage.reason,
        )


@dataclass(frozen=True)
class Report:
    #: The name of the model, or of the ELF file.
    subject: str
    results: tuple[Result, ...]
    accuracy: AccuracyReport | None = None

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)

    def with_run(self, budget: Budget, validation: Validation) -> "Report":
        """A report on one board, with what that board then measured."""
        (result,) = self.results
        return replace(self, results=(replace(result, budget=budget, validation=validation),))

    def require(self) -> None:
        errors = [error for result in self.results for error in result.errors()]
        if len(errors) > 1:
            lines = (line for error in errors for line in str(error).splitlines())
            raise GateError(f"{len(errors)} checks failed", evidence=lines)
        if errors:
            raise errors[0]

    def as_dict(self) -> dict[str, object]:
        """The keys of a single board stand at the top level, and those of several in `boards`."""
        boards = [result.as_dict() for result in self.results]
        return {
            **STAMP,
            "subject": self.subject,
            "passed": self.passed,
            "fits": all(result.budget.fits for result in self.results),
            **(boards[0] if len(boards) == 1 else {"boards": boards}),
            **({"accuracy": self.accuracy.as_dict()} if self.accuracy else {}),
        }

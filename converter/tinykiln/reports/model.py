"""What a check found, in the one shape that every kind of output is made from."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace

from tinykiln.conversion.accuracy import AccuracyReport
from tinykiln.device import Validation
from tinykiln.engines import ArenaBlock
from tinykiln.errors import GateError
from tinykiln.linking import Budget, OverBudgetError, Usage
from tinykiln.reports.accuracy import AccuracyGate
from tinykiln.reports.baseline import FORMAT_VERSION, BoardEntry, Build
from tinykiln.reports.growth import Change
from tinykiln.reports.outline import ModelOutline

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
    #: For cycles, what they come to at the board's clock.
    duration: str = ""

    @property
    def passed(self) -> bool:
        return self.limit is None or self.used <= self.limit

    def __str__(self) -> str:
        caveat = f"{self.caveat} " if self.caveat else ""
        text = f"{self.name} is {caveat}{self.used:,} {self.unit}"
        if self.limit is not None:
            text += f" of {self.limit:,}"
        if self.duration:
            text += f" ({self.duration})"
        if self.reason and not self.passed:
            text += f" ({self.reason})"
        return text


@dataclass(frozen=True)
class BoardResult:
    """The findings on one board."""

    budget: Budget
    build: Build
    blocks: tuple[ArenaBlock, ...] = ()
    #: Sentences on what the figures leave out.
    notes: tuple[str, ...] = ()
    #: Since the baseline, if there is one and it has this board.
    change: Change | None = None
    validation: Validation | None = None
    #: None unless the model came with labelled data.
    accuracy: AccuracyGate | None = None

    @property
    def is_elf(self) -> bool:
        """Whether it is of the user's own firmware, whose sections then stand for layers."""
        return self.build.model is None

    @property
    def limits(self) -> tuple[Gate, ...]:
        """A gate for each memory and, if there is a figure for it, for time."""
        gates = [self._gate(name, usage) for name, usage in self.budget.memories.items()]
        time = self.budget.time
        if time.cycles is not None:
            caveat = ""
            if not time.measured:
                caveat = "estimated"
            elif self.validation and self.validation.emulator:
                caveat = "emulated"
            if time.from_micros:
                caveat = f"{caveat}, from micros()".removeprefix(", ")
            parts = {}
            if time.push:
                pushed = time.push.cycles_between_invokes
                parts = {"invoke": time.cycles - pushed, "pushed rows": pushed}
            gates.append(
                Gate(
                    "time", time.cycles, time.limit, "cycles", caveat, parts, duration=time.duration
                )
            )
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
        if self.validation and not self.validation.passed:
            return False
        if self.accuracy and not self.accuracy.passed:
            return False
        return self.within_budget

    @property
    def within_budget(self) -> bool:
        return self.budget.fits and all(gate.passed for gate in self.growth)

    @property
    def remarks(self) -> list[str]:
        budget = self.budget
        remarks = [*budget.remarks, *self.notes]
        if not budget.linked and not budget.estimated:
            remarks.append("It is too large to link, so the figures are lower bounds.")
        if self.change:
            remarks += self.change.causes.values()
        return remarks

    def errors(self) -> Iterator[GateError]:
        if not self.budget.fits and not self.is_elf:
            yield OverBudgetError(self.budget)
        elif causes := ", and ".join(str(gate) for gate in self.limits if not gate.passed):
            yield GateError(f"the firmware does not fit {self.budget.target}: {causes}")
        if self.change and not all(gate.passed for gate in self.growth):
            yield self._growth_error(self.change)
        if self.accuracy:
            yield from self.accuracy.errors()

    def as_dict(self) -> BoardEntry:
        fields = {"target": self.budget.target, **self.budget.as_dict(), "passed": self.passed}
        if "stack" not in self.budget.ram.parts:
            fields["ram"] = self.budget.ram.as_dict() | {"stack": None}
        change = None
        if self.change:
            change = self.change.as_dict()
            change["accuracy"] = self.accuracy.change_as_dict() if self.accuracy else None
        return fields | {
            "int8_accuracy": self.accuracy.measured.as_dict() if self.accuracy else None,
            "build": asdict(self.build),
            "notes": self.notes,
            "baseline": change,
        }

    def _growth_error(self, change: Change) -> GateError:
        causes = [
            f"{name} by {total.amount:,} bytes, where {total.limit:,} are allowed"
            for name, total in change.totals.items()
            if total.limit is not None and total.amount > total.limit
        ]
        evidence = []
        for layer in change.layers:
            if max(layer.flash_bytes, layer.external_flash_bytes, layer.ram_bytes) > 0:
                amounts = f"flash {layer.flash_bytes:+,}, RAM {layer.ram_bytes:+,}"
                if layer.external_flash_bytes:
                    amounts += f", external flash {layer.external_flash_bytes:+,}"
                evidence.append(f"{amounts}: {layer.name}")
        return GateError(
            f"the firmware has grown on {self.budget.target}: {', and '.join(causes)}",
            evidence=evidence[:_LAYERS_SHOWN],
            hint="If that is meant, allow it with a larger --max-growth and --save the result.",
        )

    def _gate(self, name: str, usage: Usage) -> Gate:
        lacks_stack = usage is self.budget.ram and "stack" not in usage.parts
        caveat = ""
        if self.budget.estimated:
            caveat = "estimated"
        elif lacks_stack or not self.budget.linked:
            caveat = "at least"
        return Gate(
            name,
            usage.used,
            usage.limit,
            caveat=caveat,
            parts=usage.parts,
            reserved=usage.reserved,
            reason=usage.reason,
        )


@dataclass(frozen=True)
class Report:
    """The findings on every board that was checked."""

    #: The name of the model, or of the ELF file.
    subject: str
    results: tuple[BoardResult, ...]
    #: What quantizing cost, if the model was converted for this check.
    accuracy: AccuracyReport | None = None
    #: None if there is only an ELF file, or if the conversion failed.
    model: ModelOutline | None = None
    #: Why the model failed the accuracy check, before it could be measured on any board.
    failure: GateError | None = None

    @property
    def passed(self) -> bool:
        return self.failure is None and all(result.passed for result in self.results)

    @property
    def verdict(self) -> str:
        """The rest of a sentence that starts with the subject."""
        if self.passed:
            return "is within budget" if self.results else "is converted"
        if all(result.within_budget for result in self.results):
            return "is not accurate enough"
        return "is over budget"

    def with_run(self, budget: Budget, validation: Validation) -> "Report":
        """A report on one board, with what that board then measured."""
        (result,) = self.results
        return replace(self, results=(replace(result, budget=budget, validation=validation),))

    def require(self) -> None:
        """Raises `GateError` if a limit is broken on any board."""
        if self.failure:
            raise self.failure
        # A fault of the model itself is the same on every board, and is reported once.
        errors = {str(error): error for result in self.results for error in result.errors()}
        if len(errors) > 1:
            lines = [line for text in errors for line in text.splitlines()]
            raise GateError(f"{len(errors)} checks failed", evidence=lines)
        for error in errors.values():
            raise error

    def as_dict(self) -> dict[str, object]:
        return self.document([result.as_dict() for result in self.results])

    def document(self, boards: list[BoardEntry]) -> dict[str, object]:
        """The keys of a single board stand at the top level, and those of several in `boards`."""
        document: dict[str, object] = {
            **STAMP,
            "subject": self.subject,
            "passed": self.failure is None and all(board.get("passed") for board in boards),
            "fits": bool(boards) and all(board.get("fits") for board in boards),
        }
        if len(boards) == 1:
            document.update(boards[0])
        else:
            document["boards"] = boards
        if self.accuracy:
            document["accuracy"] = self.accuracy.as_dict()
        return document

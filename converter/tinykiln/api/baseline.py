"""What a check is compared with, how much worse it may be, and when the baseline moves on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from tinykiln.api.options import size_of
from tinykiln.errors import InputError
from tinykiln.reports import (
    BoardResult,
    Report,
    StoredBoard,
    claim,
    compare,
    read_baseline,
    save_baseline,
    why_not_compared,
)
from tinykiln.targets import Board


@dataclass(frozen=True)
class BaselinePolicy:
    #: None for a check that has no baseline.
    path: Path | None
    _: KW_ONLY
    max_growth: int | str | None
    max_accuracy_fall: float | None
    #: Whether a check that passes becomes the baseline of its boards.
    update: bool

    def __post_init__(self) -> None:
        if self.max_growth is not None:
            size_of("--max-growth", self.max_growth, 0)
        fall = self.max_accuracy_fall
        if fall is not None and not 0 <= fall <= 100:
            raise InputError(f"--max-accuracy-fall runs from 0 to 100, and was given {fall:g}")
        given = {
            "--max-growth": self.max_growth is not None,
            "--max-accuracy-fall": fall is not None,
            "update_baseline": self.update,
        }
        for option, is_given in given.items():
            if is_given and self.path is None:
                raise InputError(
                    f"{option} needs a --baseline to compare with",
                    hint="Store one with --save FILE, and name it here or in tinykiln.toml.",
                )

    def read(self, boards: Sequence[Board], *, of_elf: bool) -> dict[str, StoredBoard]:
        """The stored boards. It refuses a baseline with which these boards cannot be compared."""
        if self.path is None:
            return {}
        if self.update and not os.path.lexists(claim(self.path, "json")):
            return {}
        stored = read_baseline(self.path)
        if not self.update and not any(board.name.lower() in stored for board in boards):
            names = " or ".join(board.name for board in boards)
            raise InputError(
                f"the baseline {self.path} has no figures for {names}",
                evidence=[f"it has: {', '.join(each.target for each in stored.values())}"],
            )
        if any((each.build.model is None) != of_elf for each in stored.values()):
            raise InputError(
                f"the baseline {self.path} was made {'without' if of_elf else 'with'} --elf, "
                "so it measures other firmware"
            )
        return stored

    def compare(self, result: BoardResult, stored: Mapping[str, StoredBoard]) -> BoardResult:
        """Adds to one board's result what has changed, and notes on what cannot be compared."""
        if self.path is None:
            return result
        old = stored.get(result.budget.target.lower())
        if old is None:
            note = "The baseline does not have this board, so its growth is not checked."
            return replace(result, notes=(*result.notes, note))

        notes = list(result.notes)
        if not old.passed:
            notes.append("The baseline records a check that failed.")
        accuracy = result.accuracy
        if obstacle := why_not_compared(old.int8_accuracy, accuracy.measured if accuracy else None):
            notes.append(obstacle)
        elif accuracy:
            max_fall = self.max_accuracy_fall or 0
            accuracy = replace(accuracy, before=old.int8_accuracy, max_fall=max_fall)
        most_flash = self._allowed_growth(old.flash.used)
        most_ram = self._allowed_growth(old.ram.used)
        most_external = self._allowed_growth(old.external_flash.used)
        change = compare(old, result.budget, result.build, most_flash, most_ram, most_external)
        return replace(result, notes=tuple(notes), change=change, accuracy=accuracy)

    def record(self, report: Report) -> None:
        """A check that failed is never recorded, since it would then pass when it is run again."""
        if self.path is not None and self.update and report.passed:
            save_baseline(report, self.path)

    def _allowed_growth(self, before: int) -> int | None:
        if self.max_growth is None:
            return None
        return size_of("--max-growth", self.max_growth, before)

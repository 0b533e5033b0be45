"""A model's accuracy on labelled data, held to a floor and to a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass

from tinykiln.conversion.accuracy import MeasuredAccuracy
from tinykiln.errors import GateError
from tinykiln.reports.baseline import StoredAccuracy

#: A fall that equals its limit passes, however the division rounds.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class AccuracyGate:
    measured: MeasuredAccuracy
    #: What `min_accuracy` raised, if the model missed that floor.
    floor_error: GateError | None = None
    #: The baseline's accuracy, if that was measured on the same data.
    before: StoredAccuracy | None = None
    #: The percentage points by which it may be lower than that.
    max_fall: float = 0

    @property
    def points(self) -> float | None:
        """The change since the baseline, in percentage points."""
        if self.before is None:
            return None
        return 100 * (self.measured.share - self.before.share)

    @property
    def passed(self) -> bool:
        return not any(self.errors())

    def errors(self) -> Iterator[GateError]:
        if self.floor_error:
            yield self.floor_error
        points = self.points
        if self.before and points is not None and -points > self.max_fall + _ROUNDING:
            yield GateError(
                f"the accuracy has fallen from {self.before.share:.1%} to "
                f"{self.measured.share:.1%}, where {self.max_fall:g} points are allowed",
                evidence=[
                    f"{self.measured.correct:,} of {self.measured.total:,} labels are right, "
                    f"and {self.before.correct:,} of {self.before.total:,} were in the baseline"
                ],
                hint="If that is meant, allow it with --max-accuracy-fall and --save the result.",
            )

    def change_as_dict(self) -> dict[str, object] | None:
        if self.before is None:
            return None
        return {"before": self.before.share, "points": self.points, "limit": self.max_fall}

    def __str__(self) -> str:
        text = f"accuracy is {self.measured.share:.1%} on {self.measured.samples:,} samples"
        if self.before:
            text += f", and was {self.before.share:.1%} in the baseline"
        return text


def why_not_compared(old: StoredAccuracy | None, new: MeasuredAccuracy | None) -> str | None:
    """A sentence for a report, if there is an accuracy on either side and no way to compare it."""
    if old and new and old.data != new.data and old.files != new.files:
        return (
            f"The baseline's accuracy of {old.share:.1%} was measured on other data, "
            "so accuracy is not compared."
        )
    if new and not old:
        return "The baseline records no accuracy, so accuracy is not compared."
    if old and not new:
        return "This check has no labelled data, so the baseline's accuracy is not compared."
    return None

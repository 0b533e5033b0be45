"""The losses and the accuracy that one epoch of training ends with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    loss: float
    validation_loss: float
    #: The float model's accuracy on the validation split, if it is a classifier.
    validation_accuracy: float | None

    @property
    def merit(self) -> tuple[float, float]:
        """Greater for the better of two epochs: by accuracy, and then by loss."""
        return self.validation_accuracy or 0, -self.validation_loss

    def __str__(self) -> str:
        text = f"loss {self.loss:.4g}, validation loss {self.validation_loss:.4g}"
        if self.validation_accuracy is None:
            return text
        return f"{text}, validation accuracy {self.validation_accuracy:.1%}"

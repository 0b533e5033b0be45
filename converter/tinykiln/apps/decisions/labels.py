"""The class that a classifier's int8 output stands for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.conversion.samples import Record, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph


@dataclass(frozen=True)
class Classifier:
    classes: tuple[str, ...]
    #: For a single score, the int8 above which it means the second class.
    midpoint: int | None

    @classmethod
    def of(cls, graph: Graph) -> Self:
        output, *others = graph.outputs.values()
        if others or output.dtype != np.int8 or output.size != max(output.shape, default=1):
            shapes = (f"{each.dtype} {describe(each.shape)}" for each in graph.outputs.values())
            raise InputError(
                "the model is neither a classifier with one int8 output nor a YOLO detector",
                evidence=[f"it gives {', '.join(shapes)}"],
            )
        count, names = max(output.size, 2), Record.of(graph).classes
        # A score that cannot be negative is a probability, and any other is a logit.
        half = math.floor(0.5 / output.scale) if output.zero_point == -128 else 0
        return cls(
            names if len(names) == count else tuple(map(str, range(count))),
            min(output.zero_point + half, 127) if output.size == 1 else None,
        )

    def __call__(self, outputs: Sequence[Array]) -> int:
        [scores] = outputs
        return int(scores.argmax() if self.midpoint is None else scores.item() > self.midpoint)

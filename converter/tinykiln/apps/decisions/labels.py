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
class ClassDecoder:
    classes: tuple[str, ...]
    #: For a single score, the int8 above which it means the second class.
    midpoint: int | None

    @classmethod
    def of(cls, graph: Graph) -> Self:
        output, *others = graph.outputs.values()
        is_vector = output.size == max(output.shape, default=1)
        if others or output.dtype != np.int8 or not is_vector:
            shapes = (f"{each.dtype} {describe(each.shape)}" for each in graph.outputs.values())
            raise InputError(
                "the model is neither a classifier with one int8 output nor a YOLO detector",
                evidence=[f"it gives {', '.join(shapes)}"],
            )
        count = max(output.size, 2)
        names = Record.of(graph).classes
        if len(names) != count:
            names = tuple(map(str, range(count)))
        if output.size > 1:
            return cls(names, None)
        # A score that cannot be negative is a probability, and any other is a logit.
        threshold = 0.5 if output.zero_point == -128 else 0
        return cls(names, min(output.zero_point + math.floor(threshold / output.scale), 127))

    def __call__(self, outputs: Sequence[Array]) -> int:
        [scores] = outputs
        if self.midpoint is None:
            return int(scores.argmax())
        return 1 if scores.item() > self.midpoint else 0

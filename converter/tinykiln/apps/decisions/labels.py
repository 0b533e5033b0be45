"""A classifier's 8-bit output as a score from 0 to 255 for each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from tinykiln.conversion.samples import Record, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor

_TOP_SCORE = 255
#: The scores that a softmax gives are in these parts of 1, and its table in the finer ones.
_SCORE_ONE = 256
_TABLE_ONE = 2**15


@dataclass(frozen=True)
class ClassDecoder:
    top_score: ClassVar[int] = _TOP_SCORE

    classes: tuple[str, ...]
    #: What is added to an output's values so that they start from 0.
    offset: int
    #: The real value of one step of a score.
    scale: float
    #: A model with one output gives the second class's value. The first class's is this number,
    #: less that value if the two are `complementary`.
    first_value: int | None = None
    complementary: bool = False
    #: Where logits are made probabilities: e to the minus d steps, for each d until that is 0.
    exponential: Array | None = None
    #: Where the output is floats: the 8-bit tensor that they were made from, and are turned into.
    dequantized: Tensor | None = None

    @classmethod
    def of(cls, graph: Graph, *, probabilities: bool = False) -> Self:
        """With `probabilities`, the scores are those even if the model gives logits."""
        output = _only_vector(graph)
        decoder = cls._of_bytes(output, Record.of(graph).classes, probabilities)
        return decoder if output in graph.outputs.values() else replace(decoder, dequantized=output)

    @classmethod
    def _of_bytes(cls, output: Tensor, names: tuple[str, ...], probabilities: bool) -> Self:
        count = max(output.size, 2)
        if len(names) != count:
            names = tuple(map(str, range(count)))
        offset = 128 if output.dtype == np.int8 else 0
        zero = output.zero_point + offset
        is_single = output.size == 1
        # A score that cannot be negative is a probability, and any other is a logit.
        gives_probabilities = zero == 0 and (is_single or output.scale * _TOP_SCORE < 1.01)

        if probabilities and not gives_probabilities:
            powers = np.exp(-output.scale * np.arange(_TOP_SCORE + 1))
            table = np.trim_zeros(np.round(powers * _TABLE_ONE).astype(np.uint16))
            first_value = zero if is_single else None
            return cls(names, offset, 1 / _SCORE_ONE, first_value, exponential=table)
        if not is_single:
            return cls(names, offset, output.scale)
        if probabilities:
            one = round(1 / output.scale)
            return cls(names, offset, output.scale, one, complementary=True)
        midpoint = math.floor(0.5 / output.scale) if gives_probabilities else zero
        return cls(names, offset, output.scale, min(midpoint, _TOP_SCORE))

    def scores(self, outputs: Sequence[Array]) -> Array:
        steps = outputs[0].ravel()
        if self.dequantized:
            steps = np.rint(steps / self.dequantized.scale) + self.dequantized.zero_point
        values = steps.astype(np.int64) + self.offset
        if self.first_value is not None:
            first = self.first_value - values[0] if self.complementary else self.first_value
            values = np.array([np.clip(first, 0, _TOP_SCORE), values[0]])
        if self.exponential is None:
            return values
        table = np.zeros(_TOP_SCORE + 1, np.int64)
        table[: len(self.exponential)] = self.exponential
        powers = table[values.max() - values]
        shares: Array = powers * _SCORE_ONE // powers.sum()
        return shares.clip(max=_TOP_SCORE)

    def __call__(self, outputs: Sequence[Array]) -> int:
        """The class with the best score."""
        return int(self.scores(outputs).argmax())


def _only_vector(graph: Graph) -> Tensor:
    """The 8-bit scores, which the model may give out as floats."""
    state_outputs = Record.of(graph).states.values()
    output = next(iter(graph.outputs.values()))
    for node in graph.nodes:
        if node.kind == "DEQUANTIZE" and node.outputs[0] is output and node.inputs[0]:
            output = node.inputs[0]
    has_others = any(name not in state_outputs for name in list(graph.outputs)[1:])
    is_vector = output.size == max(output.shape, default=1)
    is_quantized = output.dtype in (np.int8, np.uint8) and len(output.scales) > 0
    if has_others or not is_quantized or not is_vector:
        shapes = (f"{each.dtype} {describe(each.shape)}" for each in graph.outputs.values())
        raise InputError(
            "the model is neither a classifier with one 8-bit output, nor an autoencoder, "
            "nor a YOLO detector",
            evidence=[f"it gives {', '.join(shapes)}"],
        )
    return output

"""L2_NORMALIZATION."""

import math
from collections.abc import Iterator

import numpy as np

from tinykiln.arithmetic import Ints, multiply
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Layer, Work, height_of
from tinykiln.model.operators import fixed_point
from tinykiln.model.operators.base import Operator, operator, rule
from tinykiln.model.operators.quantization import centred, no_activation, spans
from tinykiln.model.operators.routine import by_rows
from tinykiln.model.operators.traits import MINUS_ONE_TO_ONE, Traits


@rule("vectors of fewer than 32,768 values")
def _sum_fits(op: "L2Normalization") -> bool:
    return op.depth < 2**15


@operator("L2_NORMALIZATION")
class L2Normalization(Operator):
    """Divides each vector along the last dimension by its length."""

    traits = Traits(output_scaling=MINUS_ONE_TO_ONE, most_dimensions=4)
    rules = (no_activation, spans(-1, 1), _sum_fits)

    @property
    def depth(self) -> int:
        return math.prod(self.input.shape[-1:])

    def reference(self, x: Array) -> Ints:
        vectors = centred(x, self.input).reshape(-1, self.depth)
        multiplier, shift = fixed_point.inverse_root((vectors**2).sum(axis=1, keepdims=True))
        # The output has 7 fractional bits.
        return np.clip(multiply(vectors, multiplier, shift + 7), -128, 127)

    def lower(self) -> Iterator[Layer]:
        height = height_of(self.input.shape)
        vectors = self.input.size // self.depth
        params = {"depth": self.depth, "vectors": vectors // height}
        code = Code("l2_normalize", params, {"zero_point": self.input.zero_point}, stack_slots=16)
        work = Work({"l2_normalize: value": self.input.size, "l2_normalize: vector": vectors})
        yield by_rows(self.name, self.sources, self.output, code, height=height, work=work)

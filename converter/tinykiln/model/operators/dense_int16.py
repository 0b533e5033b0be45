"""FULLY_CONNECTED on int16, in the plain form that a front end's cosine transform has."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import tflite

from tinykiln.arithmetic import Ints, quantize_multiplier
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Layer, Scan, Work
from tinykiln.model.operators.base import (
    Dimensions,
    Operand,
    Operator,
    is_quantized,
    operator_on,
    rule,
)
from tinykiln.model.operators.quantization import no_activation
from tinykiln.model.operators.routine import at_once

#: So many products of an int16 and an int8 cannot overflow an int32.
_MOST_INPUTS = 256


@rule(f"one vector of at most {_MOST_INPUTS} inputs, and 2-D weights for it in the usual format")
def _one_vector(op: Operator) -> bool:
    weights = op.tensor(1)
    is_plain = op.option("weights_format", "DEFAULT") == "DEFAULT" and weights.size > 0
    return is_plain and weights.shape[1:] == (op.input.size,) and op.input.size <= _MOST_INPUTS


@rule("one scale for its weights, and zero points of 0")
def _symmetric(op: Operator) -> bool:
    tensors = (op.input, op.tensor(1), op.output)
    return all(is_quantized(tensor) and tensor.zero_point == 0 for tensor in tensors)


@rule("an output scale above the product of the other two, and no request for int32 sums")
def _shrinks(op: "WideDense") -> bool:
    _, shift = op.multiplier_and_shift
    return shift >= 15 and op.option("quantized_bias_type") != tflite.TensorType.INT32


@operator_on(("int16",), "FULLY_CONNECTED")
class WideDense(Operator):
    """Multiplies a vector of int16 by a matrix of int8."""

    takes = (
        Operand("input", ("int16",)),
        Operand("weights", constant=True),
        Operand("bias", (), optional=True),
    )
    gives = Operand("output", ("int16",))
    rules = (_one_vector, _symmetric, no_activation, _shrinks)

    @cached_property
    def multiplier_and_shift(self) -> tuple[int, int]:
        """TFLite Micro's sums are 64 bits wide here, so it keeps only 16 bits of the multiplier."""
        with np.errstate(over="ignore"):
            product = float(self.input.scales[0] * self.tensor(1).scales[0])
        multiplier, shift = quantize_multiplier(min(product / self.output.scale, 1.0))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), 15 - shift

    def shapes(self) -> Sequence[Dimensions]:
        return [self.tensor(1).shape[:1]]

    def reference(self, x: Array) -> Ints:
        """Any axes ahead of the vector are kept, as they are by the Signal operators."""
        ahead = x.shape[: x.ndim - len(self.input.shape)]
        sums = x.reshape(*ahead, -1).astype(np.int64) @ self.constant(1).T
        multiplier, shift = self.multiplier_and_shift
        rounded = ((sums * multiplier >> (shift - 1)) + 1) >> 1
        return np.asarray(np.clip(rounded, -(2**15), 2**15 - 1))

    def lower(self) -> Iterator[Layer]:
        weights = self.constant(1)
        outputs, inputs = weights.shape
        multiplier, shift = self.multiplier_and_shift
        params = {"inputs": inputs, "outputs": outputs, "multiplier": multiplier, "shift": shift}
        code = Code("dense_int16", params, {"weights": weights.ravel()}, takes=(), stack_slots=8)
        counts = {"dense_int16: product": weights.size, "dense_int16: output": outputs}
        work = Work(counts, (Scan(weights.size, load_bytes=1),))
        yield at_once(self.name, self.sources, self.output, code, work)

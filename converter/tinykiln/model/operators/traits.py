"""What a quantizer must know of an operator, to choose scales that its int8 kernel accepts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

#: TFLite Micro's exponential and S-shaped curves need at least this scale on their input.
LEAST_CURVE_SCALE = 2.0**-19


class Scaling(NamedTuple):
    """An integer `q` stands for the real value `(q - zero_point) * scale`."""

    scale: float
    zero_point: int


#: The int8 form of values from 0 to 1, and of values from -1 to 1.
ZERO_TO_ONE = Scaling(1 / 256, -128)
MINUS_ONE_TO_ONE = Scaling(1 / 128, 0)


@dataclass(frozen=True)
class WeightedOperands:
    """The positions, among a node's inputs, of some weights and of what goes with them."""

    weights: int
    #: The values that the weights multiply.
    source: int
    bias: int | None
    #: The weights get a scale for each index along this axis, or only one scale if it is None.
    channel_axis: int | None


@dataclass(frozen=True)
class Traits:
    """What the quantizer must know of one operator. By default, any scale suits any operand."""

    #: Whether its inputs and outputs must all have one scale and zero point.
    keeps_scale: bool = False
    #: Whether each output value is one of the input values. If so, the values that no later
    #: operator needs from its output are not needed in its input either.
    selects: bool = False
    #: The scale and zero point that its output must have.
    output_scaling: Scaling | None = None
    #: Beyond these bounds on its input, its int8 output no longer changes.
    useful_inputs: tuple[float, float] = (-math.inf, math.inf)
    #: For a softmax: inputs that are this far below the largest of their row count for nothing,
    #: if there is one of them. A row of `n` inputs needs `log(n)` more.
    useful_depth: float | None = None
    least_input_scale: float = 0.0
    #: How many times finer its output's scale may be than the step of its exact result, before
    #: the kernel's multipliers leave their range.
    most_gain: float = 2.0**16
    #: Whether that step is the coarsest of its inputs' scales. If not, it is their product.
    additive: bool = False
    weighted: tuple[WeightedOperands, ...] = ()
    #: The position of the variable tensor that holds its last output.
    hidden_state: int | None = None
    #: The position of the variable tensor that holds its int16 cell.
    cell_state: int | None = None
    #: Desktop TFLite looks an operator up by its version. TFLite Micro does not.
    version: int = 1
    #: Its version with int4 weights, or None if TFLite Micro's kernel takes none.
    int4_version: int | None = None
    #: Whether that kernel takes int4 weights with a scale for each channel, and not only one.
    int4_by_channel: bool = True
    #: Limits of TFLite Micro's kernel, which every file that tinykiln writes must keep to.
    most_dimensions: int | None = None
    most_inputs: int | None = None


#: An operator that moves or picks values, and computes none.
SELECTING = Traits(keeps_scale=True, selects=True)

"""What a graph itself says about its outputs and its weights."""

import math
from collections import Counter

import numpy as np

from tinykiln.model.graph import Array, Graph, Node, Tensor
from tinykiln.model.operators import traits_of

#: Operators that give the values of their first input, in another order or type.
REARRANGING = frozenset(
    ["DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SQUEEZE", "TRANSPOSE"]
)
#: Operators that pick or average values, so that a probability stays a probability.
_PASSING = REARRANGING | {
    "AVERAGE_POOL_2D",
    "CONCATENATION",
    "MAX_POOL_2D",
    "MEAN",
    "PACK",
    "REDUCE_MAX",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SLICE",
    "SPLIT",
    "STRIDED_SLICE",
}
#: For each operator with weights, the axis of the weights that counts its output channels.
_OUTPUT_AXIS = {
    "CONV_2D": 0,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 0,
    "TRANSPOSE_CONV": 0,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 0,
}
#: Times the square root of the fan-in: the bound of He's and Glorot's uniform initializers, and a
#: little over the RMS of their normal ones.
_INITIAL_BOUND = math.sqrt(6)
_INITIAL_RMS = 1.6
#: Likewise, and well under the RMS that any usual initializer gives.
_LEAST_INITIAL_RMS = 0.01
_WEIGHTS_EXAMINED = 100
#: The largest of `n` uniform weights is almost never below their bound by more than this over `n`.
_SHORTFALL_OF_ONE_WEIGHT = 10
#: A share of the largest weight. It is 0.58 for uniform weights, and less for trained ones.
_LEAST_UNIFORM_RMS = 0.48
#: Allows for the rounding of float32.
_LEEWAY = 1.0001


def last_operators(graph: Graph, output: Tensor) -> list[Node]:
    """The operators that compute an output's values, ahead of any that only pass them on."""
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    found = []
    visited = set()
    pending = [output]
    while pending:
        node = producers.get(pending.pop())
        if node is None or node in visited:
            continue
        visited.add(node)
        if node.kind in _PASSING:
            pending.extend(tensor for tensor in node.inputs if tensor)
        else:
            found.append(node)
    return found


def weight_bits(graph: Graph) -> dict[str, int]:
    """For each layer that has weights, by name, the bits that most of them have."""
    counts: dict[str, Counter[int]] = {}
    for node in graph.nodes:
        for operands in traits_of(node.kind).weighted:
            for tensor in node.inputs[operands.weights : operands.weights + 1]:
                if tensor is not None and tensor.data is not None:
                    counts.setdefault(node.name, Counter())[tensor.bits] += tensor.size
    return {name: count.most_common(1)[0][0] for name, count in counts.items()}


def is_rescaled(node: Node) -> bool:
    """Whether the operator multiplies or shifts by a constant, as a `Rescaling` layer does."""
    has_constant = any(tensor and tensor.data is not None for tensor in node.inputs)
    return node.kind in ("ADD", "MUL", "SUB") and has_constant


def has_initial_weights(floats: Graph) -> bool:
    """Whether all the weights of a float graph are as an initializer leaves them."""
    verdicts = []
    for node in floats.nodes:
        if node.kind not in _OUTPUT_AXIS:
            continue
        axis = _OUTPUT_AXIS[node.kind]
        arrays = [each.data for each in node.inputs if each and each.data is not None]
        learnt = [array for array in arrays if array.dtype.kind == "f"]
        matrices = [array for array in learnt if array.ndim > 1]
        bound = min((_pytorchs_bound(matrix, axis) for matrix in matrices), default=0)
        biases = [array for array in learnt if array.ndim <= 1]
        if bound and all(_is_pytorchs_bias(bias, bound) for bias in biases):
            verdicts.append(True)
        else:
            verdicts += [_is_initial(array, axis) for array in learnt]
    return bool(verdicts) and all(verdicts)


def _pytorchs_bound(weights: Array, output_axis: int) -> float:
    """The bound of the weights if they are as PyTorch initializes them, and otherwise 0.

    Such weights are uniform up to `1 / sqrt(n)`, and the largest comes very close to that.
    `n` is the fan-in, but the fan-out of a transposed convolution, and the units of a recurrent
    layer, whose matrix may hold two gates.
    """
    units = weights.shape[output_axis]
    counts = (weights.size / units, weights.size / weights.shape[-1], units, units / 2)
    least = 1 - min(max(_SHORTFALL_OF_ONE_WEIGHT / weights.size, 0.01), 0.5)
    largest = float(np.abs(weights).max())
    is_flat = weights.size < _WEIGHTS_EXAMINED or weights.std() > _LEAST_UNIFORM_RMS * largest
    bounds = [_LEEWAY / math.sqrt(n) for n in counts if least <= largest * math.sqrt(n) <= _LEEWAY]
    return max(bounds, default=0) if is_flat else 0


def _is_pytorchs_bias(bias: Array, bound: float) -> bool:
    """It has the weights' bound, but a recurrent layer sums two, and a hard sigmoid adds 3."""
    return any(np.abs(bias - shift).max() <= 2 * bound for shift in (0, 3))


def _is_initial(weights: Array, output_axis: int) -> bool:
    if weights.ndim < 2:
        # Biases start at 0, and those of an LSTM's forget gate at 1.
        return bool(np.isin(weights, (0, 1)).all())
    some = weights.ravel()[:_WEIGHTS_EXAMINED]
    is_random = some.all() and len(np.unique(some)) > 0.9 * len(some)
    root_fan_in = math.sqrt(weights.size / weights.shape[output_axis])
    largest = float(np.abs(weights).max()) * root_fan_in
    rms = np.sqrt(np.mean(np.square(weights, dtype=np.float64))) * root_fan_in
    # torchvision's convolutions have He's normal weights for their fan-out.
    by_fan_out = rms / root_fan_in * math.sqrt(weights.size / weights.shape[-1])
    is_hes = weights.ndim == 4 and abs(by_fan_out / math.sqrt(2) - 1) < 3 / math.sqrt(weights.size)
    is_small = largest <= _INITIAL_BOUND or rms <= _INITIAL_RMS or is_hes
    return bool(is_random and is_small and rms >= _LEAST_INITIAL_RMS)

"""Turns a float graph into one whose operators all have an int8 form in TFLite Micro."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinykiln.conversion.quantize import cleanups
from tinykiln.model.graph import FLOAT, Array, Graph, Node, Tensor, constant
from tinykiln.model.operators import traits_of

#: Attention hides a position with a logit of -1e9 or less, which would leave int8 no precision.
_MASKED_BELOW = -1e8
_MASK = -100
#: `x * sigmoid(1.702 * x)` is within 0.021 of GELU (Hendrycks and Gimpel).
_GELU_SLOPE = 1.702


def rewrite(graph: Graph) -> Graph:
    graph = cleanups.without_fake_quantization(graph)
    graph = cleanups.without_wrapped_indices(graph)
    graph = cleanups.without_input_casts(graph)
    graph = cleanups.with_narrow_indices(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.kind in _RULES and node.outputs[0].dtype == FLOAT:
            replacement = Replacement(node)
            _RULES[node.kind](replacement, *node.inputs)
            nodes += replacement.nodes()
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


class Replacement:
    """The nodes that take the place of one. Each method adds some, and returns their result."""

    def __init__(self, node: Node) -> None:
        self.options = node.options
        self.shape = node.outputs[0].shape
        self._node = node
        self._added: list[Node] = []

    def add(
        self,
        kind: str,
        *inputs: Tensor,
        shape: Sequence[int] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Tensor:
        """Unless it is given a `shape`, the result has that of the old node's output."""
        old = self._node.outputs[0]
        name = f"{old.name.partition(';')[0]}/{len(self._added)}"
        output = Tensor(name, old.shape if shape is None else tuple(shape), FLOAT)
        self._added.append(Node(kind, self._node.name, inputs, (output,), options or {}))
        return output

    def shaped(self, kind: str, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.add(kind, x, constant(shape, np.int32), shape=shape)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.add("MINIMUM", self.add("MAXIMUM", x, constant(low)), constant(high))

    def nodes(self) -> list[Node]:
        """The last node that was added makes the old output. If none was, the old node stays."""
        if not self._added:
            return [self._node]
        *earlier, last = self._added
        return [*earlier, replace(last, outputs=self._node.outputs[:1])]


def _gelu(new: Replacement, x: Tensor) -> None:
    new.add("MUL", x, new.add("LOGISTIC", new.add("MUL", x, constant(_GELU_SLOPE))))


def _divide(new: Replacement, x: Tensor, divisor: Tensor) -> None:
    if divisor.data is not None and divisor.data.all():
        new.add("MUL", x, constant(1 / divisor.data), options=new.options)


def _softened(mask: Array) -> Tensor:
    return constant(np.where(mask < _MASKED_BELOW, _MASK, mask))


def _add_mask(new: Replacement, x: Tensor, mask: Tensor) -> None:
    if mask.data is not None and mask.data.min() < _MASKED_BELOW:
        new.add("ADD", x, _softened(mask.data), options=new.options)


def _select(new: Replacement, keep: Tensor, x: Tensor, fill: Tensor) -> None:
    """A choice by a constant mask, as in causal attention, is a product and a sum."""
    if keep.data is None or fill.data is None:
        return
    kept = new.add("MUL", x, constant(keep.data))
    filled = np.where(keep.data, 0, fill.data)
    if filled.any():
        new.add("ADD", kept, _softened(filled))


def _tile(new: Replacement, x: Tensor, counts: Tensor) -> None:
    """Repeats one axis at a time, by broadcasting along a new axis ahead of it."""
    if counts.data is None:
        return
    shape = list(x.shape)
    for axis, count in enumerate(counts.data.tolist()):
        if count > 1:
            outer = math.prod(shape[:axis])
            inner = math.prod(shape[axis:])
            x = new.shaped("RESHAPE", x, (outer, 1, inner))
            x = new.shaped("BROADCAST_TO", x, (outer, count, inner))
            shape[axis] *= count
    new.shaped("RESHAPE", x, shape)


def _concatenate(new: Replacement, *parts: Tensor) -> None:
    """Joins more tensors than TFLite Micro takes at once in several steps, from the last."""
    most = traits_of("CONCATENATION").most_inputs
    if most is None or len(parts) <= most:
        return
    axis = new.options["axis"]

    def join(group: Sequence[Tensor]) -> Tensor:
        shape = list(group[0].shape)
        shape[axis] = sum(part.shape[axis] for part in group)
        return new.add("CONCATENATION", *group, shape=shape, options=new.options)

    while len(parts) > most:
        parts = (*parts[:-most], join(parts[-most:]))
    join(parts)


def _sum(new: Replacement, total: Tensor, *terms: Tensor) -> None:
    for term in terms:
        total = new.add("ADD", total, term)


def _power(new: Replacement, x: Tensor, exponent: Tensor) -> None:
    """A square or a cube is a product."""
    if exponent.data is not None and exponent.size == 1 and exponent.data.item() in (2, 3):
        square = new.add("MUL", x, x)
        if exponent.data.item() == 3:
            new.add("MUL", square, x)


def _matrix_product(new: Replacement, x: Tensor, matrix: Tensor) -> None:
    """A product with one constant matrix is a dense layer, whose weights get finer scales."""
    is_one_matrix = matrix.size == math.prod(matrix.shape[-2:]) and len(matrix.shape) >= 2
    if matrix.data is None or not is_one_matrix or new.options.get("adj_x"):
        return
    if len(matrix.scales) or len(matrix.shape) > len(x.shape):
        return
    weights = matrix.data.reshape(matrix.shape[-2:])
    rows = weights if new.options.get("adj_y") else weights.T
    new.add("FULLY_CONNECTED", x, constant(rows), options={"keep_num_dims": True})


def _gather(new: Replacement, x: Tensor, indices: Tensor) -> None:
    """TFLite Micro takes only indices of 32 bits."""
    if indices.data is not None and indices.dtype == np.int64:
        new.add("GATHER", x, constant(indices.data, np.int32), options=new.options)


def _strided_slice(new: Replacement, x: Tensor, *bounds: Tensor) -> None:
    """Spells out an ellipsis and any axes that are left out, and adds new axes by a reshape."""
    masks = new.options
    known: list[list[int]] = [each.data.tolist() for each in bounds if each.data is not None]
    if len(known) != 3:
        return
    begins, ends, strides = known
    count = len(begins)
    is_spelt_out = not masks.get("ellipsis_mask") and not masks.get("new_axis_mask")
    if (is_spelt_out and count == len(x.shape)) or masks.get("offset"):
        return
    if count == 0 or len(ends) != count or len(strides) != count or 0 in strides:
        return

    def has(mask: str, position: int) -> bool:
        return bool(masks.get(mask, 0) >> position & 1)

    cutting = [at for at in range(count) if not has("ellipsis_mask", at) | has("new_axis_mask", at)]
    gap = next((at for at in range(count) if has("ellipsis_mask", at)), count)
    cuts = []
    for at in cutting:
        begin = None if has("begin_mask", at) else begins[at]
        end = None if has("end_mask", at) else ends[at]
        if has("shrink_axis_mask", at):
            cuts.append(slice(begins[at], begins[at] + 1 or None))
        else:
            cuts.append(slice(begin, end, strides[at]))
    ahead = sum(at < gap for at in cutting)
    cuts[ahead:ahead] = [slice(None)] * (len(x.shape) - len(cuts))
    taken = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=False)]
    # An end of -1 would count from the back, so a slice that runs back to the start has none.
    end_mask = sum(1 << axis for axis, each in enumerate(taken) if each.stop < 0)
    table = np.array([(each.start, each.stop, each.step) for each in taken]).T
    settings = [constant(row, np.int32) for row in table]
    shape = [len(each) for each in taken]
    part = new.add("STRIDED_SLICE", x, *settings, shape=shape, options={"end_mask": end_mask})
    new.shaped("RESHAPE", part, new.shape)


#: Each rule takes a `Replacement` and the old node's inputs. It may add no nodes.
_RULES: Mapping[str, Callable[..., object]] = {
    "ADD": _add_mask,
    "ADD_N": _sum,
    "BATCH_MATMUL": _matrix_product,
    "CONCATENATION": _concatenate,
    "DIV": _divide,
    "GATHER": _gather,
    "GELU": _gelu,
    "NEG": lambda new, x: new.add("MUL", x, constant(-1)),
    "POW": _power,
    "RELU_0_TO_1": lambda new, x: new.clamp(x, 0, 1),
    "RELU_N1_TO_1": lambda new, x: new.clamp(x, -1, 1),
    "SELECT_V2": _select,
    "SQUARE": lambda new, x: new.add("MUL", x, x),
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
}

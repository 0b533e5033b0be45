"""BATCH_MATMUL."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Ints, Rescale
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Layer,
    Places,
    Routine,
    Work,
    height_of,
)
from tinykiln.model.operators.base import INPUT, Dimensions, Operator, can_broadcast, operator, rule
from tinykiln.model.operators.dense import dense
from tinykiln.model.operators.moves import outline, select
from tinykiln.model.operators.quantization import centred, rescale_to, sane_scales
from tinykiln.model.operators.routine import factor, like, row_by_row
from tinykiln.model.operators.traits import Traits


@rule("matrices whose depths agree and are below 16,384, in batches that broadcast")
def _conformable(op: "MatMul") -> bool:
    if min(len(tensor.shape) for tensor in op.sources) < 2:
        return False
    a, b = op.oriented_shapes
    return a[-1] == b[-1] and a[-1] < 2**14 and can_broadcast(a[:-2], b[:-2])


@operator("BATCH_MATMUL")
class MatMul(Operator):
    """Multiplies two batches of matrices. Either may be computed, and either may be transposed."""

    traits = Traits(most_dimensions=5)
    takes = (INPUT, INPUT)
    rules = (_conformable, sane_scales)

    def _orient(self, side: int, x: Array) -> Array:
        """Views the left (0) or right (1) operand with the dimension that is summed over last."""
        swapped = self.option("adj_x") if side == 0 else not self.option("adj_y")
        return x.swapaxes(-1, -2) if swapped else x

    @cached_property
    def oriented_shapes(self) -> list[Dimensions]:
        a, b = self.sources
        return [self._orient(0, outline(a)).shape, self._orient(1, outline(b)).shape]

    def shapes(self) -> Sequence[Dimensions]:
        a, b = self.oriented_shapes
        return [(*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2])]

    def products(self) -> int:
        return self.output.size * self.oriented_shapes[0][-1]

    @cached_property
    def rescale(self) -> Rescale:
        a, b = self.sources
        return rescale_to(self.output, a.scale * b.scale / self.output.scale)

    def reference(self, a: Array, b: Array) -> Ints:
        # A float64 holds the sums exactly, and NumPy multiplies floats faster than integers.
        left = self._orient(0, centred(a, self.sources[0]).astype(np.float64))
        right = self._orient(1, centred(b, self.sources[1]).astype(np.float64))
        return self.rescale((left @ right.swapaxes(-1, -2)).astype(np.int64))

    def _arranged(self, side: int, batch: Dimensions) -> tuple[Tensor, list[Layer]]:
        """Gives an operand laid out as the kernel reads it, and any layer needed to lay it out."""
        source = self.sources[side]
        arranged = like(source, (*batch, *self.oriented_shapes[side][-2:]))

        def view(x: Array) -> Array:
            return np.broadcast_to(self._orient(side, x), arranged.shape)

        if source.data is not None:
            return replace(arranged, data=np.ascontiguousarray(view(source.data))), []
        return arranged, [select(self.name, source, arranged, view)]

    def _work(self, depth: int, columns: int) -> Work:
        outputs = self.output.size
        vectors = outputs // columns
        words, odd_values = divmod(depth, 4)
        extra_accesses = Places(step=depth).extra_accesses(columns)
        counts = {
            "matmul: word of vector": vectors * words,
            "matmul: single of vector": vectors * odd_values,
            "matmul: output": outputs,
            "products: word": outputs * words,
            "products: single": outputs * odd_values,
            "unaligned access": (outputs + vectors) * words * extra_accesses,
        }
        return Work(counts)

    def lower(self) -> Iterator[Layer]:
        *batch, vectors, columns = self.shapes()[0]
        own_batch = self.oriented_shapes[1][:-2]
        depth = self.oriented_shapes[1][-1]
        # One right-hand matrix may serve the whole batch. If it is constant, this is a dense layer.
        shared = math.prod(own_batch) == 1
        a, first = self._arranged(0, tuple(batch))
        b, second = self._arranged(1, own_batch if shared else tuple(batch))
        yield from (*first, *second)
        if shared and b.data is not None and b.zero_point == 0:
            weights = b.data.reshape(columns, depth)
            bias = np.zeros(columns, np.int64)
            yield dense(self.name, a, self.output, weights, bias, self.rescale)
            return
        height = height_of((*batch, vectors, columns))
        matrices = math.prod(batch)
        params = {
            "matrices": 1 if shared else matrices // height,
            "matrix_stride": 0 if shared else columns * depth,
            "vectors": matrices * vectors // height if shared else vectors,
            # Columns go four at a time, and then the others together.
            "grouped_bytes": columns // 4 * 4 * depth,
            "other_columns": columns % 4,
            "depth": depth,
            "zero_points": (a.zero_point, b.zero_point, self.output.zero_point),
            "factor": factor(self.rescale),
        }
        rows = row_by_row(height)
        yield Routine(
            name=self.name,
            inputs=(a, b),
            output=self.output,
            code=Code("matmul", params, takes=("count", "scratch"), stack_slots=56),
            height=height,
            reads=(rows, WHOLE if shared else rows),
            work=self._work(depth, columns),
            scratch=2 * depth,
        )

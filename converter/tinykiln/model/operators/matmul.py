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
    Rows,
    Work,
    height_of,
)
from tinykiln.model.operators.base import INPUT, Dimensions, Operator, operator, rule
from tinykiln.model.operators.dense import dense
from tinykiln.model.operators.moves import outline, select
from tinykiln.model.operators.quantization import centred, rescale_to, sane_scales
from tinykiln.model.operators.routine import factor, like
from tinykiln.model.operators.traits import Traits


@rule("matrices whose depths agree and are below 16,384, in batches that broadcast")
def _conformable(op: "MatMul") -> bool:
    if min(len(tensor.shape) for tensor in op.sources) < 2:
        return False
    a, b = op.oriented_shapes
    pairs = zip(reversed(a[:-2]), reversed(b[:-2]), strict=False)
    return a[-1] == b[-1] < 2**14 and all(m == n or 1 in (m, n) for m, n in pairs)


@operator("BATCH_MATMUL")
class MatMul(Operator):
    traits = Traits(most_dimensions=5)
    takes = (INPUT, INPUT)
    rules = (_conformable, sane_scales)

    def _orient(self, side: int, x: Array) -> Array:
        """With the dimension that is summed over last."""
        swapped = self.option("adj_x") if side == 0 else not self.option("adj_y")
        return x.swapaxes(-1, -2) if swapped else x

    @cached_property
    def oriented_shapes(self) -> list[Dimensions]:
        return [self._orient(side, outline(t)).shape for side, t in enumerate(self.sources)]

    def shapes(self) -> Sequence[Dimensions]:
        a, b = self.oriented_shapes
        return [(*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2])]

    def products(self) -> int:
        return self.output.size * self.oriented_shapes[0][-1]

    @cached_property
    def rescale(self) -> Rescale:
        a, b = self.sources
        return rescale_to(self.output, a.scale * b.scale / self.output.scale)

    def reference(self, *values: Array) -> Ints:
        a, b = (
            self._orient(side, centred(values[side], tensor).astype(np.float64))
            for side, tensor in enumerate(self.sources)
        )
        return self.rescale((a @ b.swapaxes(-1, -2)).astype(np.int64))

    def _arranged(self, side: int, batch: Dimensions) -> tuple[Tensor, list[Layer]]:
        """An operand as the kernel reads it, and the layer that makes it so."""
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
        own_batch, depth = self.oriented_shapes[1][:-2], self.oriented_shapes[1][-1]
        shared = math.prod(own_batch) == 1
        a, first = self._arranged(0, tuple(batch))
        b, second = self._arranged(1, own_batch if shared else tuple(batch))
        yield from (*first, *second)
        if shared and b.data is not None and b.zero_point == 0:
            weights, bias = b.data.reshape(columns, depth), np.zeros(columns, np.int64)
            yield dense(self.name, a, self.output, weights, bias, self.rescale)
            return
        height, matrices = height_of((*batch, vectors, columns)), math.prod(batch)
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
        rows = Rows(height) if height > 1 else WHOLE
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

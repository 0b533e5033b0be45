"""GATHER and EMBEDDING_LOOKUP.

TFLite Micro reads outside the table, or fails, on a computed index that is out of range. Here
such an index picks the nearest row.
"""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Code, Layer, Places, Scan, Work, copy_work, height_of
from tinykiln.model.operators.base import (
    ANY_INPUT,
    ANY_OUTPUT,
    Dimensions,
    Operand,
    Operator,
    operator,
    rule,
)
from tinykiln.model.operators.moves import take
from tinykiln.model.operators.routine import by_rows
from tinykiln.model.operators.traits import SELECTING

_INDICES = Operand("indices", ("int32",))


@rule("an axis that the input has, no batch dimensions, and an output of the input's type")
def _plain(op: "Gather") -> bool:
    rank = len(op.table.shape)
    return (
        -rank <= op.option("axis") < rank
        and not op.option("batch_dims")
        and op.table.dtype == op.output.dtype
    )


@rule("constant indices that are in range, or else the first axis of a constant input")
def _one_is_constant(op: "Gather") -> bool:
    if (indices := op.indices.data) is None:
        return op.table.data is not None and op.axis == 0
    return bool(indices.min() >= 0 and indices.max() < op.table.shape[op.axis])


@operator("GATHER")
class Gather(Operator):
    """Picks entries of a table along one axis. Either the table or the indices are constant."""

    traits = SELECTING
    takes: ClassVar[tuple[Operand, ...]] = (ANY_INPUT, _INDICES)
    gives = ANY_OUTPUT
    rules = (_plain, _one_is_constant)

    @property
    def table(self) -> Tensor:
        return self.sources[self.takes.index(ANY_INPUT)]

    @property
    def indices(self) -> Tensor:
        return self.sources[self.takes.index(_INDICES)]

    @property
    def axis(self) -> int:
        return int(self.option("axis")) % len(self.table.shape)

    def shapes(self) -> Sequence[Dimensions]:
        shape = self.table.shape
        return [(*shape[: self.axis], *self.indices.shape, *shape[self.axis + 1 :])]

    def reference(self, *values: Array) -> Array:
        table = values[self.takes.index(ANY_INPUT)]
        indices = values[self.takes.index(_INDICES)]
        return np.asarray(table.take(indices, self.axis, mode="clip"))

    def lower(self) -> Iterator[Layer]:
        shape = self.table.shape
        if self.indices.data is not None:
            unchanged = [np.arange(size) for size in shape[: self.axis]]
            yield from take(self.name, self.table, self.output, [*unchanged, self.indices.data])
            return
        assert self.table.data is not None
        height = math.gcd(height_of(self.output.shape), self.indices.size)
        params = {
            "picks": self.indices.size // height,
            "length": shape[0],
            "run": self.table.nbytes // shape[0],
        }
        table = self.table.data.reshape(-1).view(np.int8)
        code = Code("embed", params, {"table": table}, stack_slots=2)
        run = params["run"]
        work = copy_work(self.indices.size, run, Places(step=run), Places(step=run), inline=False)
        work += Work({"embed: row": self.indices.size}, (Scan(self.output.nbytes),))
        yield by_rows(self.name, [self.indices], self.output, code, height=height, work=work)


@operator("EMBEDDING_LOOKUP")
class Embedding(Gather):
    """Picks rows of a table. It is GATHER on the first axis, with its inputs swapped."""

    takes = (_INDICES, ANY_INPUT)

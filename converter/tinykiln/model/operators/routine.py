"""Small parts that many lowerings use."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tinykiln.arithmetic import Rescale
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import (
    WHOLE,
    Code,
    Routine,
    Rows,
    Work,
)


class Loop(NamedTuple):
    """One of a nest of loops: how often it runs, and how far it moves each pointer."""

    times: int
    strides: tuple[int, ...]


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """Rewrites a nest of loops, outermost first, as the fewest that visit the same places."""
    nest: list[Loop] = []
    for loop in loops:
        # Two loops are one if each turn of the outer starts where the inner left off.
        distances = tuple(loop.times * stride for stride in loop.strides)
        if nest and nest[-1].strides == distances:
            nest[-1] = Loop(nest[-1].times * loop.times, loop.strides)
        elif loop.times > 1:
            nest.append(loop)
    return nest


def like(tensor: Tensor, shape: Iterable[int], dtype: DTypeLike | None = None) -> Tensor:
    """Makes a tensor to go between two layers of one operator, quantized as `tensor` is."""
    kind = tensor.dtype if dtype is None else np.dtype(dtype)
    return Tensor(tensor.name, tuple(shape), kind, tensor.scales, tensor.zero_points)


def factor(rescale: Rescale, channel: int = 0) -> tuple[int, int]:
    """A channel's multiplier and shift: the last two arguments of the C function `rescale`."""
    return int(rescale.multiplier[channel]), int(rescale.shift[channel])


def rescale_args(rescale: Rescale) -> Mapping[str, int]:
    """The `args` of a routine that is given its multiplier, shift and zero point on each call."""
    multiplier, shift = factor(rescale)
    return {"multiplier": multiplier, "shift": shift, "zero_point": rescale.zero_point}


def row_by_row(height: int) -> Rows:
    """How a routine reads an input of which each output row needs only the same row."""
    return Rows(height) if height > 1 else WHOLE


def at_once(
    name: str,
    inputs: Sequence[Tensor],
    output: Tensor,
    code: Code,
    work: Work,
    kind: type[Routine] = Routine,
) -> Routine:
    """A routine that makes its whole output in one call."""
    reads = (WHOLE,) * len(inputs)
    return kind(
        name=name, inputs=tuple(inputs), output=output, code=code, height=1, reads=reads, work=work
    )


def by_rows(
    name: str,
    inputs: Sequence[Tensor],
    output: Tensor,
    code: Code,
    *,
    height: int,
    work: Work,
    scratch: int = 0,
) -> Routine:
    """A routine that makes each of `height` output rows from the same row of every input."""
    return Routine(
        name=name,
        inputs=tuple(inputs),
        output=output,
        code=code,
        height=height,
        reads=(row_by_row(height),) * len(inputs),
        work=work,
        scratch=scratch,
    )

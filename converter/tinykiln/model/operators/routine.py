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
    """The same walk in the fewest loops."""
    nest: list[Loop] = []
    for loop in loops:
        if nest and nest[-1].strides == tuple(loop.times * stride for stride in loop.strides):
            nest[-1] = Loop(nest[-1].times * loop.times, loop.strides)
        elif loop.times > 1:
            nest.append(loop)
    return nest


def like(tensor: Tensor, shape: Iterable[int], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor between two layers of one operator, quantized as `tensor` is."""
    kind = tensor.dtype if dtype is None else np.dtype(dtype)
    return Tensor(tensor.name, tuple(shape), kind, tensor.scales, tensor.zero_points)


def factor(rescale: Rescale, channel: int = 0) -> tuple[int, int]:
    """The last two arguments of the C function `rescale`."""
    return int(rescale.multiplier[channel]), int(rescale.shift[channel])


def rescale_args(rescale: Rescale) -> Mapping[str, int]:
    multiplier, shift = factor(rescale)
    return {"multiplier": multiplier, "shift": shift, "zero_point": rescale.zero_point}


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
        reads=(Rows(height) if height > 1 else WHOLE,) * len(inputs),
        work=work,
        scratch=scratch,
    )

"""Lets layers write their results straight into the tensor that joins them end to end.

An unrolled RNN that returns its sequence ends by packing the state of every time step into one
tensor. If each step writes to its place there, the copy, its code and half of the RAM are saved.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.engines.aot.kernels import Kernel
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Join, Net


class _Parts(NamedTuple):
    """What a join is made of. One with many inputs was lowered to a join of smaller joins."""

    joins: list[Kernel]
    #: Each tensor that is not itself made by one of those joins, and where it starts in the whole.
    starts: list[tuple[Tensor, int]]


def join_in_place(net: Net, kernels: Sequence[Kernel]) -> tuple[Net, tuple[Kernel, ...]]:
    """Drops each join whose parts can be made in place with no rise in the peak of live bytes."""
    joiner = _Joiner(net, kernels)
    dropped: set[Kernel] = set()
    holders: dict[Tensor, Tensor] = {}
    starts: dict[Tensor, int] = {}
    # The last come first, so that a join of joins is judged as a whole.
    for kernel in reversed(kernels):
        if kernel in dropped or not joiner.is_join(kernel.output):
            continue
        parts = joiner.parts_of(kernel)
        tensors = [tensor for tensor, _ in parts.starts]
        if holders.keys().isdisjoint(tensors) and joiner.can_place(kernel, tensors):
            dropped.update(parts.joins)
            holders.update(dict.fromkeys(tensors, kernel.output))
            starts.update(parts.starts)

    for view, root in net.views.items():
        if root in holders:
            holders[view] = holders[root]
            starts[view] = starts[root] + net.starts.get(view, 0)
    gone = {kernel.output for kernel in dropped}
    joined = replace(
        net,
        layers=tuple(layer for layer in net.layers if layer.output not in gone),
        views={**net.views, **holders},
        starts={**net.starts, **starts},
    )
    return joined, tuple(kernel for kernel in kernels if kernel not in dropped)


class _Joiner:
    def __init__(self, net: Net, kernels: Sequence[Kernel]) -> None:
        self._net = net
        self._kernels = kernels
        self._writers = {kernel.output: position for position, kernel in enumerate(kernels)}
        self._live = _live_bytes(net, kernels)
        self._in_bands = np.array([kernel.height > 1 for kernel in kernels])

    def is_join(self, tensor: Tensor) -> bool:
        return isinstance(self._net.writer(tensor), Join)

    def parts_of(self, join: Kernel, start: int = 0) -> _Parts:
        net = self._net
        parts = _Parts([join], [])
        for tensor in join.inputs:
            # A slice stays as it is, which `can_place` refuses.
            part = tensor if tensor in net.starts else net.root(tensor)
            if part in self._writers and self._is_group(part):
                inner = self.parts_of(self._kernels[self._writers[part]], start)
                parts.joins.extend(inner.joins)
                parts.starts.extend(inner.starts)
            else:
                parts.starts.append((part, start))
            start += tensor.nbytes
        return parts

    def can_place(self, join: Kernel, parts: Sequence[Tensor]) -> bool:
        if len(set(parts)) < len(parts) or not all(map(self._is_free_to_move, parts)):
            return False
        first = min(self._writers[part] for part in parts)
        last = self._writers[join.output]
        # Where layers may stream, their tensors are not whole, and the live bytes are unknown.
        if self._in_bands[first:last].any():
            return False
        # The whole tensor is live from its first part on, which adds the parts that are to come.
        made = np.zeros(last - first, np.int64)
        for part in parts:
            made[self._writers[part] - first] = part.nbytes
        in_place = self._live[first:last] + join.output.nbytes - np.cumsum(made)
        return bool(in_place.max() <= self._live[first : last + 1].max())

    def _is_group(self, tensor: Tensor) -> bool:
        """Whether a tensor was made only to split a join of many inputs, and is in no graph."""
        return self.is_join(tensor) and tensor.index is None and len(self._net.readers(tensor)) == 1

    def _is_free_to_move(self, tensor: Tensor) -> bool:
        """The model's inputs, outputs and state have places of their own."""
        if tensor not in self._writers or tensor.initial is not None:
            return False
        return not self.is_join(tensor) and None not in self._net.readers(tensor)


def _live_bytes(net: Net, kernels: Sequence[Kernel]) -> Ints:
    """The bytes that are live while each kernel runs, if every tensor is held whole."""
    first = dict.fromkeys(net.inputs, 0)
    last = dict.fromkeys(net.inputs, 0)
    for position, kernel in enumerate(kernels):
        for tensor in map(net.root, (*kernel.inputs, kernel.output)):
            first.setdefault(tensor, position)
            last[tensor] = position
    last.update(dict.fromkeys(map(net.root, net.outputs), len(kernels) - 1))
    changes = np.zeros(len(kernels) + 1, np.int64)
    for tensor, position in first.items():
        # State is live all the time, so it makes no difference to where the peak is.
        if tensor.initial is None:
            changes[position] += net.nbytes(tensor)
            changes[last[tensor] + 1] -= net.nbytes(tensor)
    return np.cumsum(changes)

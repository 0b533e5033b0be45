"""Reorders layers that work on vectors, so that each result is made just before it is needed.

A converter may write the layers of an unrolled RNN in any order that works. It often starts with
the products of all the time steps' inputs, which then wait in the arena. Depth-first order needs
less RAM, and makes every time step the same run of calls, so that they can roll into a loop.
"""

import itertools
from collections.abc import Mapping, Sequence

from tinykiln.engines.aot.kernels import Kernel
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Net


def order_kernels(net: Net, kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    """Each run of movable kernels goes in depth-first order, if that holds fewer bytes."""
    last_reads = {
        net.root(tensor): position
        for position, kernel in enumerate(kernels)
        for tensor in kernel.inputs
    }
    last_reads |= {net.root(tensor): len(kernels) for tensor in net.outputs}

    ordered: list[Kernel] = []
    for movable, group in itertools.groupby(kernels, lambda kernel: _is_movable(net, kernel)):
        run = list(group)
        if movable:
            end = len(ordered) + len(run)
            sources = {net.root(tensor) for kernel in run for tensor in kernel.inputs}
            dying = {tensor for tensor in sources if last_reads[tensor] < end}
            run = min(run, _depth_first(net, run), key=lambda each: _pressure(net, each, dying))
        ordered += run
    return tuple(ordered)


def _is_movable(net: Net, kernel: Kernel) -> bool:
    """A kernel of many rows may stream with its neighbours, and those on state have an order."""
    tensors = (kernel.output, *kernel.inputs)
    return kernel.height == 1 and all(net.root(tensor).initial is None for tensor in tensors)


def _pressure(net: Net, run: Sequence[Kernel], dying: set[Tensor]) -> tuple[int, int]:
    """The most bytes that a run adds to those live at its start, and their sum over its kernels."""
    last_readers = {net.root(tensor): kernel for kernel in run for tensor in kernel.inputs}
    live = 0
    levels = []
    for kernel in run:
        live += net.nbytes(kernel.output)
        fastest = min(kernel.variants, key=lambda variant: variant.cycles)
        levels.append(live + fastest.scratch)
        for tensor in dying.intersection(map(net.root, kernel.inputs)):
            if last_readers[tensor] is kernel:
                live -= net.nbytes(tensor)
    return max(levels), sum(levels)


def _depth_first(net: Net, run: Sequence[Kernel]) -> list[Kernel]:
    """Each kernel follows those that feed it, of which the longest chain goes first."""
    feeders = _feeders(net, run)
    fed = set(itertools.chain.from_iterable(feeders.values()))
    # The chains are too long for recursion, so this keeps its own stack.
    stack = [kernel for kernel in reversed(run) if kernel not in fed]
    done: dict[Kernel, None] = {}
    while stack:
        waiting = next((each for each in feeders[stack[-1]] if each not in done), None)
        if waiting is None:
            done[stack.pop()] = None
        else:
            stack.append(waiting)
    return list(done)


def _feeders(net: Net, run: Sequence[Kernel]) -> Mapping[Kernel, list[Kernel]]:
    """For each kernel, those of the run that make its inputs, with the deepest first."""
    writers: dict[Tensor, Kernel] = {}
    depths: dict[Kernel, int] = {}
    feeders: dict[Kernel, list[Kernel]] = {}
    for kernel in run:
        found = [writers[root] for root in map(net.root, kernel.inputs) if root in writers]
        feeders[kernel] = sorted(found, key=depths.__getitem__, reverse=True)
        depths[kernel] = 1 + max((depths[each] for each in found), default=0)
        writers[net.root(kernel.output)] = kernel
    return feeders

"""Kernels and tensors, as the planner's tasks and buffers."""

from collections.abc import Mapping

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import (
    Kernel,
    KernelVariant,
)
from tinykiln.engines.aot.lowering import Lowered
from tinykiln.engines.aot.plan import Option, Problem, RowAccess, Task
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import WHOLE, Axis, Rows

#: No saving of RAM is worth more than this share of a layer's time, and of the whole model's.
_SLOWEST_SHARE = 0.25
_SLOWEST_SHARE_OF_ALL = 0.01


def _worthwhile(kernel: Kernel, total: int) -> tuple[Option, ...]:
    """Leaves out variants that are too slow, or that another beats in both time and scratch."""
    quickest = min(variant.cycles for variant in kernel.variants)
    limit = quickest * (1 + _SLOWEST_SHARE) + total * _SLOWEST_SHARE_OF_ALL
    kept: list[Option] = []
    for variant in kernel.variants:
        beaten = any(k.band == variant.band and k.scratch <= variant.scratch for k in kept)
        if variant.cycles <= limit and not beaten:
            kept.append(option_of(variant))
    return tuple(kept)


def option_of(variant: KernelVariant) -> Option:
    return Option(variant.band, variant.cycles, variant.scratch)


def _read(buffer: int, rows: Rows) -> RowAccess:
    window, adjoining = rows.window or Axis(), rows.from_start or not rows.window
    return RowAccess(
        buffer, rows.height, window.span, window.stride, window.pad, adjoining, not rows.from_start
    )


def buffers_of(program: Lowered) -> Mapping[Tensor, int]:
    """A buffer number for each tensor that is not a view."""
    net = program.net
    used = (tensor for kernel in program.kernels for tensor in (*kernel.inputs, kernel.output))
    roots = dict.fromkeys(map(net.root, (*net.inputs, *used)))
    return {tensor: number for number, tensor in enumerate(roots)}


def problem_of(program: Lowered, core: Cpu, keep_inputs: bool, input_line: int = 1) -> Problem:
    net, buffers = program.net, buffers_of(program)
    total = sum(min(each.cycles for each in kernel.variants) for kernel in program.kernels)
    tasks = tuple(
        Task(
            reads=tuple(
                _read(buffers[net.root(tensor)], WHOLE if tensor in net.starts else rows)
                for tensor, rows in zip(kernel.inputs, kernel.reads, strict=True)
            ),
            output=buffers[net.root(kernel.output)],
            height=kernel.height,
            options=_worthwhile(kernel, total),
            accumulators=kernel.sums,
        )
        for kernel in program.kernels
    )
    return Problem(
        sizes=tuple(map(net.nbytes, buffers)),
        tasks=tasks,
        inputs=frozenset(buffers[tensor] for tensor in net.inputs),
        outputs=frozenset(buffers[net.root(tensor)] for tensor in net.outputs),
        state=frozenset(number for tensor, number in buffers.items() if tensor.initial is not None),
        keep_inputs=keep_inputs,
        input_line=input_line,
        refill=core.refill_cycles,
    )

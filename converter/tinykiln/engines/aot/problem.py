"""Kernels and tensors, as the planner's tasks and buffers."""

from collections.abc import Mapping

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import Program, Variant
from tinykiln.engines.aot.plan import Option, Problem, Read, Task
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import WHOLE, Axis, Rows


def option_of(variant: Variant) -> Option:
    return Option(variant.band, variant.cycles, variant.scratch)


def _read(buffer: int, rows: Rows) -> Read:
    window, adjoining = rows.window or Axis(), rows.from_start or not rows.window
    return Read(
        buffer, rows.height, window.span, window.stride, window.pad, adjoining, not rows.from_start
    )


def buffers_of(program: Program) -> Mapping[Tensor, int]:
    """A buffer number for each tensor that is not a view."""
    net = program.net
    used = (tensor for kernel in program.kernels for tensor in (*kernel.inputs, kernel.output))
    roots = dict.fromkeys(map(net.root, (*net.inputs, *used)))
    return {tensor: number for number, tensor in enumerate(roots)}


def problem_of(program: Program, core: Cpu, keep_inputs: bool, input_line: int = 1) -> Problem:
    net, buffers = program.net, buffers_of(program)
    tasks = tuple(
        Task(
            reads=tuple(
                _read(buffers[net.root(tensor)], WHOLE if tensor in net.starts else rows)
                for tensor, rows in zip(kernel.inputs, kernel.reads, strict=True)
            ),
            output=buffers[net.root(kernel.output)],
            height=kernel.height,
            options=tuple(map(option_of, kernel.variants)),
            sums=kernel.sums,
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

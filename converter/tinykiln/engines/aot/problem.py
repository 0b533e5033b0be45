"""States a model's kernels and tensors as the planner's tasks and buffers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import Kernel, KernelVariant
from tinykiln.engines.aot.plan import Problem, RowAccess, Slot, SlowRam, Task, TaskOption
from tinykiln.engines.row_input import RowInput
from tinykiln.engines.window import Window
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import WHOLE, Axis, Net, Rows


class PushedPart(NamedTuple):
    """The first kernels of a model that has a window, which make one row from one frame."""

    window: Window
    steps: int
    frame: Tensor
    row: Tensor
    #: The counters of `model_push`.
    progress: Tensor


class ReceivedPart(NamedTuple):
    """What goes with a first kernel that stands for the arrival of the first input's rows."""

    row_input: RowInput
    #: The counters of `model_push`.
    progress: Tensor


@dataclass(frozen=True)
class Lowered:
    """A model as kernels, in the order that they run, with the layers that they compute."""

    net: Net
    #: Kernel number i is the planner's task number i, and the library's step number i.
    kernels: tuple[Kernel, ...]
    pushed: PushedPart | None = None
    received: ReceivedPart | None = None

    @property
    def pushed_steps(self) -> int:
        return self.pushed.steps if self.pushed else 0

    @cached_property
    def buffers(self) -> dict[Tensor, int]:
        """The planner's number for each tensor that is not a view of another."""
        tensors = list(self.net.inputs)
        if self.pushed:
            tensors += [self.pushed.frame, self.pushed.progress]
        if self.received:
            tensors.append(self.received.progress)
        for kernel in self.kernels:
            tensors += [*kernel.inputs, kernel.output]
        roots = dict.fromkeys(map(self.net.root, tensors))
        return {tensor: number for number, tensor in enumerate(roots)}

    def buffer_of(self, tensor: Tensor) -> int:
        return self.buffers[self.net.root(tensor)]

    def variant_of(self, slot: Slot) -> KernelVariant:
        """The variant that the planner chose for a slot."""
        variants = self.kernels[slot.task].variants
        return next(variant for variant in variants if _option(variant) == slot.option)


def problem_of(lowered: Lowered, cpu: Cpu, keep_inputs: bool, input_line: int) -> Problem:
    net = lowered.net
    state = [number for tensor, number in lowered.buffers.items() if tensor.initial is not None]
    inputs = net.inputs
    if lowered.received:
        inputs = tuple(each for each in inputs if each is not lowered.received.row_input.input)
    outputs = net.outputs
    if lowered.pushed:
        # The frame and the window are filled bit by bit, so nothing may ever take their place.
        inputs += (lowered.pushed.frame,)
        outputs += (lowered.pushed.row,)
        keep_inputs = True
    return Problem(
        sizes=tuple(map(net.nbytes, lowered.buffers)),
        tasks=tuple(_task(lowered, kernel) for kernel in lowered.kernels),
        inputs=frozenset(map(lowered.buffer_of, inputs)),
        outputs=frozenset(map(lowered.buffer_of, outputs)),
        state=frozenset(state),
        keep_inputs=keep_inputs,
        cut=lowered.pushed_steps,
        receives=lowered.received is not None,
        input_line=input_line,
        refill=cpu.refill_cycles,
        slow_ram=SlowRam(cpu.prices.fast_ram_bytes, cpu.prices.cache_bytes, cpu.prices.ram_miss),
    )


def _task(lowered: Lowered, kernel: Kernel) -> Task:
    reads = []
    for tensor, rows in zip(kernel.inputs, kernel.reads, strict=True):
        # The rows of a part are not those of the buffer that it lies in.
        part = _part(lowered.net, tensor)
        reads.append(_row_access(lowered.buffer_of(tensor), WHOLE if part else rows, part))
    return Task(
        reads=tuple(reads),
        output=lowered.buffer_of(kernel.output),
        height=kernel.height,
        options=tuple(map(_option, kernel.variants)),
        accumulators=kernel.accumulators,
        output_part=_part(lowered.net, kernel.output),
    )


def _part(net: Net, tensor: Tensor) -> range | None:
    """The bytes of its buffer that a tensor is, unless it is all of them."""
    if tensor not in net.starts:
        return None
    return range(net.starts[tensor], net.starts[tensor] + tensor.nbytes)


def _row_access(buffer: int, rows: Rows, part: range | None) -> RowAccess:
    window = rows.window or Axis()
    has_row_pointers = rows.window is not None and not rows.from_start
    return RowAccess(
        buffer=buffer,
        height=rows.height,
        size=window.span,
        stride=window.stride,
        pad=window.pad,
        contiguous=not has_row_pointers,
        streams=not rows.from_start,
        part=part,
    )


def _option(variant: KernelVariant) -> TaskOption:
    return TaskOption(variant.band, variant.cycles, variant.scratch, variant.flash)

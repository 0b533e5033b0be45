"""Joins the steps that make a window's rows ahead of the network, so that one plan has both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import Kernel
from tinykiln.engines.aot.kernels.prices import work_cycles
from tinykiln.engines.aot.lowering import net_of
from tinykiln.engines.aot.plan import Plan
from tinykiln.engines.aot.problem import Lowered, PushedPart
from tinykiln.engines.aot.progress import COUNTING_A_ROW, new_counters
from tinykiln.engines.library import Step
from tinykiln.engines.pushing import Pushing
from tinykiln.engines.window import Window
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.layers import Net, Places, Work, copy_work


class PushPlaces(NamedTuple):
    """The arena offsets and the sizes that `push.j2` needs."""

    progress: int
    frame: int
    row: int
    window: int
    frame_bytes: int
    hop_bytes: int
    row_bytes: int
    window_bytes: int


def net_of_window(window: Window) -> Net:
    program = window.program
    if isinstance(program, Graph):
        return net_of(program)
    return Net.of([program], [window.frame], [window.row])


def joined(window: Window, front: Lowered, network: Lowered) -> Lowered:
    """The two share no tensor: `model_push` copies each row of the one to the other's input."""
    net = replace(
        network.net,
        layers=(*front.net.layers, *network.net.layers),
        views={**front.net.views, **network.net.views},
        kept={**front.net.kept, **network.net.kept},
        starts={**front.net.starts, **network.net.starts},
    )
    progress = new_counters()
    part = PushedPart(window, len(front.kernels), window.frame, front.net.outputs[0], progress)
    kernels = [_repeated(kernel, window.stride) for kernel in front.kernels]
    return Lowered(net, (*kernels, *network.kernels), part)


def _repeated(kernel: Kernel, times: int) -> Kernel:
    """The planner weighs a pushed step by all the rows that it makes between two invokes."""
    variants = (replace(variant, cycles=variant.cycles * times) for variant in kernel.variants)
    return replace(kernel, variants=tuple(variants))


def runs_between_invokes(lowered: Lowered, step: int) -> int:
    """How many runs of a step the cycles of its variants stand for."""
    part = lowered.pushed
    return part.window.stride if part and step < part.steps else 1


def invoke_cycles(lowered: Lowered, plan: Plan) -> int:
    """The cycles of a plan, less those of its pushed steps."""
    slots = [slot for segment in plan.segments for slot in segment]
    return plan.cycles - sum(slot.option.cycles for slot in slots[: lowered.pushed_steps])


def largest_count(pushing: Pushing | None) -> int:
    """The most that an `int` reaches in counting the values and rows that are pushed."""
    return max(pushing.hop, pushing.stride) if pushing else 0


def lasting_bytes(lowered: Lowered) -> int:
    """The bytes that pushing holds all through an invoke, whatever the plan."""
    part = lowered.pushed
    if part is None:
        return 0
    tensors = {tensor for kernel in lowered.kernels[: part.steps] for tensor in kernel.inputs}
    state = [tensor for tensor in tensors if tensor.initial is not None]
    return sum(tensor.nbytes for tensor in (part.window.input, part.frame, part.row, *state))


def places_of(lowered: Lowered, plan: Plan) -> PushPlaces | None:
    part = lowered.pushed
    if part is None:
        return None

    def offset(tensor: Tensor) -> int:
        return plan.offsets[lowered.buffer_of(tensor)] + lowered.net.starts.get(tensor, 0)

    return PushPlaces(
        progress=offset(part.progress),
        frame=offset(part.frame),
        row=offset(part.row),
        window=offset(part.window.input),
        frame_bytes=part.frame.nbytes,
        hop_bytes=part.window.hop * part.frame.dtype.itemsize,
        row_bytes=part.row.nbytes,
        window_bytes=part.window.input.nbytes,
    )


def pushing_of(lowered: Lowered, steps: Sequence[Step], cpu: Cpu) -> Pushing | None:
    part = lowered.pushed
    if part is None:
        return None
    cycles = sum(step.cycles for step in steps[: part.steps]) + _copying_cycles(part.window, cpu)
    index = lowered.net.inputs.index(part.window.input)
    return part.window.pushing(index, part.steps, round(cycles))


def _copying_cycles(window: Window, cpu: Cpu) -> float:
    """What `model_push` itself takes for a row, with the row's share of sliding the window."""

    def copies(size: int, piece: int) -> Work:
        piece = min(piece, size)
        if piece <= 0:
            return Work()
        return copy_work(1, piece, Places(), Places(), inline=False) * (size / piece)

    frame_bytes = window.frame.nbytes
    hop_bytes = window.hop * window.frame.dtype.itemsize
    row_bytes = window.row.nbytes
    stride_bytes = window.stride * row_bytes
    work = COUNTING_A_ROW + copies(frame_bytes, hop_bytes) + copies(row_bytes, row_bytes)
    work += copies(window.input.nbytes - stride_bytes, stride_bytes) * (1 / window.stride)
    return work_cycles(cpu, work)


def block_kinds(places: PushPlaces) -> dict[tuple[str, int], str]:
    """To the planner, what pushing keeps is inputs, an output and state like any other."""
    return {
        ("state", places.progress): "counters",
        ("input", places.frame): "frame",
        ("input", places.window): "window",
        ("output", places.row): "tensor",
    }

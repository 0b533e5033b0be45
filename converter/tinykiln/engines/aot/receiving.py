"""Puts a step ahead of the network that stands for the arrival of its first input, row by row.

The planner streams that step with the first layers like any other, so the input becomes a ring of
a few rows. `model_push` gathers each row where the step's output is due, and then runs the stream
up to the next row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples import CameraView
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import Kernel, KernelVariant, c_variants, work_variants
from tinykiln.engines.aot.plan import Plan
from tinykiln.engines.aot.problem import Lowered, ReceivedPart
from tinykiln.engines.aot.progress import COUNTING_A_ROW, new_counters
from tinykiln.engines.aot.schedule import Schedule, Stream
from tinykiln.engines.pushing import Pushing
from tinykiln.engines.row_input import CameraInput, RowInput
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Code, Places, copy_work, height_of

#: What a Cortex-M4 takes to add one component of a camera's pixel to a sum, to start and end
#: the sum of one box in one line, to make one value of the input, and to be given a line.
_CYCLES_FOR_COMPONENT = 5
_CYCLES_FOR_BOX = 13
_CYCLES_FOR_VALUE = 17
_CYCLES_FOR_LINE = 120
#: The pixels of a box up to this wide are added with no loop.
_MOST_UNROLLED = 6


class CameraSums(NamedTuple):
    """The sums of the boxes that make one row of the input, which are the step's scratch."""

    #: The components that are summed for each box.
    components: int
    bits: int
    #: Where each pixel of a narrow box starts, in bytes. A wide box has none, and a loop instead.
    unrolled: range


class Receiver(NamedTuple):
    """What `rows.j2` and `camera.j2` need."""

    #: The arena offset of the counters.
    progress: int
    #: These two are None without a camera.
    view: CameraView | None
    sums: CameraSums | None
    #: The arena offset and the size of the sums.
    scratch: int
    scratch_bytes: int


def with_receiver(row_input: RowInput, network: Lowered, cpu: Cpu) -> Lowered:
    tensor = row_input.input
    if isinstance(row_input, CameraInput):
        height = row_input.view.height
        summary = f"crop and scale {row_input.view.camera}"
        variant = _camera_variant(row_input, cpu)
    else:
        height = _rows_as_read(tensor, network)
        summary = "rows as they are pushed"
        variant = _copying_variant(tensor, height, cpu)
    receiver = Kernel("input", summary, (), (), tensor, height, (variant,))
    kernels = (receiver, *_own_layers_first(tensor, network))
    return replace(network, kernels=kernels, received=ReceivedPart(row_input, new_counters()))


def _own_layers_first(tensor: Tensor, network: Lowered) -> list[Kernel]:
    """Brings forward the layers of many rows that need only this input, so that they can stream."""
    net = network.net
    ready = {tensor}
    own = []
    others = []
    for kernel in network.kernels:
        sources = set(map(net.root, kernel.inputs))
        has_own_buffer = net.root(kernel.output) is kernel.output and kernel.output.initial is None
        if kernel.height > 1 and sources and sources <= ready and has_own_buffer:
            ready.add(kernel.output)
            own.append(kernel)
        else:
            others.append(kernel)
    return own + others


def _rows_as_read(tensor: Tensor, network: Lowered) -> int:
    """A flat input has the rows of the first layer that reads it under another shape."""
    net = network.net
    for kernel in network.kernels:
        for source, rows in zip(kernel.inputs, kernel.reads, strict=True):
            if net.root(source) is tensor and source not in net.starts and rows.height > 1:
                return rows.height
    return height_of(tensor.shape)


def _copying_variant(tensor: Tensor, height: int, cpu: Cpu) -> KernelVariant:
    code = Code("receive", takes=(), stack_slots=0)
    work = copy_work(height, tensor.nbytes // height, Places(), Places(), inline=False)
    work += COUNTING_A_ROW * height
    return next(work_variants(cpu, code, height, (), work, method="copy"))


def _sums_of(camera: CameraInput) -> CameraSums:
    view = camera.view
    family = view.camera.layout.family
    only_brightness = family == "grey" or (family == "yuv422" and view.channels == 1)
    largest = view.largest_box * (63 if family == "rgb565" else 255)
    unrolled = view.box_width if view.box_width <= _MOST_UNROLLED else 0
    pixel_bytes = view.camera.layout.pixel_bytes
    return CameraSums(
        components=1 if only_brightness else 3,
        bits=16 if largest < 2**16 else 32,
        unrolled=range(0, unrolled * pixel_bytes, pixel_bytes),
    )


def _camera_variant(camera: CameraInput, cpu: Cpu) -> KernelVariant:
    view = camera.view
    sums = _sums_of(camera)
    params = {
        "view": view,
        "family": view.camera.layout.family,
        "sums": sums,
        "value_bytes": camera.table.itemsize,
        # Where each channel's part of the table starts.
        "table_starts": [256 * (channel % len(camera.table)) for channel in range(view.channels)],
    }
    code = Code(
        "camera_row",
        params,
        {"table": camera.table.ravel().view(np.int8)},
        takes=("row", "scratch"),
        stack_slots=32,
        layouts={"table": "the input's value for each value of a pixel"},
    )
    crop = view.crop
    cycles = (
        _CYCLES_FOR_COMPONENT * crop.width * crop.height * sums.components
        + _CYCLES_FOR_BOX * view.width * crop.height
        + _CYCLES_FOR_VALUE * camera.input.size
        + _CYCLES_FOR_LINE * view.camera.height
    )
    scratch = view.width * sums.components * sums.bits // 8
    variant = next(c_variants(cpu, code, view.height, (), cycles, scratch=scratch))
    means = view.height * view.width * sums.components
    return replace(variant, cycles=variant.cycles + means * cpu.division_cycles)


def receiver_of(lowered: Lowered, plan: Plan) -> Receiver | None:
    part = lowered.received
    if part is None:
        return None
    camera = part.row_input if isinstance(part.row_input, CameraInput) else None
    return Receiver(
        progress=plan.offsets[lowered.buffer_of(part.progress)],
        view=camera.view if camera else None,
        sums=_sums_of(camera) if camera else None,
        scratch=plan.scratch[0],
        scratch_bytes=plan.segments[0][0].option.scratch,
    )


def block_kinds(receiver: Receiver) -> dict[tuple[str, int], str]:
    return {("state", receiver.progress): "counters"}


def pushing_of(lowered: Lowered, schedule: Schedule) -> Pushing:
    stream = schedule[0]
    assert lowered.received and isinstance(stream, Stream)
    pushing = lowered.received.row_input.pushing(lowered.kernels[0].height)
    return replace(pushing, most_row_cycles=_most_row_cycles(stream))


def _most_row_cycles(stream: Stream) -> int:
    """The estimated cycles of the row of the input whose arrival lets the most work be done."""
    receiver = stream.calls[0]
    cycles = np.zeros(receiver.bands)
    for call in stream.calls:
        rows = (call.start + call.period * np.arange(call.bands)) // receiver.period
        np.add.at(cycles, rows[rows < receiver.bands], call.variant.cycles / call.bands)
    return round(float(cycles.max()))

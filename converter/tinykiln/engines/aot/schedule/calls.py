"""Turns a plan into the calls that carry it out."""

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.aot.kernels import pointer_count, pointer_runs
from tinykiln.engines.aot.kernels.external import largest_array
from tinykiln.engines.aot.plan import Plan, Slot
from tinykiln.engines.aot.problem import Lowered
from tinykiln.engines.aot.schedule.tree import Call, FlashArray, RowLayout, Stream
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.model.graph import Array, Tensor


def calls_of(lowered: Lowered, plan: Plan, symbols: Symbols) -> list[Call | Stream]:
    """One node for each segment. The code of each chosen variant is added to `symbols`."""
    nodes: list[Call | Stream] = []
    residents = _ResidentArrays(plan)
    for segment in plan.segments:
        calls = tuple(_call(lowered, plan, slot, symbols, residents) for slot in segment)
        if lowered.received and not nodes:
            nodes.append(Stream(calls, receives=True))
        else:
            nodes.append(calls[0] if len(calls) == 1 else Stream(calls))
    return nodes


def offset_type(plan: Plan) -> str:
    """The type of the entries in a table of scattered rows."""
    return "int16" if plan.arena <= np.iinfo(np.int16).max else "int32"


class _ResidentArrays:
    """Places the arrays that `init` copies to the arena, after all that the plan has there.

    They come last because the start of RAM is the quickest on some chips. Each is placed once.
    """

    def __init__(self, plan: Plan) -> None:
        self._end = round_up(plan.arena, 4)
        self._offsets: dict[bytes, int] = {}

    def offset_of(self, values: Array) -> int:
        content = values.tobytes()
        if content not in self._offsets:
            self._offsets[content] = self._end
            self._end += round_up(len(content), 4)
        return self._offsets[content]


def _call(
    lowered: Lowered, plan: Plan, slot: Slot, symbols: Symbols, residents: _ResidentArrays
) -> Call:
    net = lowered.net
    kernel = lowered.kernels[slot.task]
    variant = lowered.variant_of(slot)
    code = variant.code()
    layouts: dict[str, RowLayout] = {}
    offsets = {"scratch": plan.scratch[slot.task], "accumulators": plan.accumulators[slot.task]}
    row_tables: dict[str, FlashArray] = {}

    def place(name: str, tensor: Tensor, height: int, by_rows: bool) -> None:
        buffer = lowered.buffer_of(tensor)
        offsets[name] = plan.offsets[buffer] + net.starts.get(tensor, 0)
        layouts[name] = RowLayout(
            height=height,
            row_bytes=net.nbytes(tensor) // height if by_rows else 0,
            ring=plan.rings.get(buffer, 0),
            scattered=buffer in plan.scattered,
        )
        if buffer in plan.scattered:
            rows = np.array(plan.scattered[buffer], offset_type(plan))
            row_tables[name] = FlashArray(rows, layout="the arena offset of each row of a tensor")

    for index, (tensor, rows) in enumerate(zip(kernel.inputs, kernel.reads, strict=True)):
        name = f"in{index}"
        place(name, tensor, rows.height, by_rows=not rows.from_start)
        layouts[name] = layouts[name]._replace(
            pointers=pointer_count(rows, variant.band),
            runs=pointer_runs(rows, variant.band),
            stride=rows.window.stride if rows.window else 1,
        )
    place("out", kernel.output, kernel.height, by_rows=not kernel.accumulators)

    args: dict[str, int | FlashArray] = {}
    external, _ = largest_array(code) if variant.external else ("", 0)
    for name, value in code.args.items():
        if isinstance(value, int):
            args[name] = value
        else:
            layout = code.layouts.get(name, "")
            args[name] = FlashArray(value, name in code.far_args, layout, name == external)
            if name in code.resident_args:
                offsets[name] = residents.offset_of(value)
    return Call(
        step=slot.task,
        kernel=kernel,
        variant=variant,
        definition=symbols.function(kernel, code),
        start=slot.start,
        period=slot.period,
        output_bytes=net.nbytes(kernel.output),
        layouts=layouts,
        offsets=offsets,
        row_tables=row_tables,
        args=args,
    )

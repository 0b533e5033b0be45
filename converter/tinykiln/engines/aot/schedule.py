"""A plan as the calls that carry it out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.kernels import (
    Kernel,
    PointerRun,
    pointer_count,
    pointer_runs,
)
from tinykiln.engines.aot.lowering import Lowered
from tinykiln.engines.aot.plan import Plan, Problem, Slot
from tinykiln.engines.aot.problem import option_of
from tinykiln.engines.aot.symbols import Constant, Definition, Symbols
from tinykiln.engines.names import words
from tinykiln.model.graph import Array, Tensor


class Place(NamedTuple):
    """Where a call finds a tensor's rows."""

    offset: int
    #: 0 if every call is given the tensor's start.
    row_bytes: int
    height: int
    #: 0 if the tensor is held whole.
    ring: int
    #: If its rows are scattered, the constant that holds their offsets.
    table: str
    #: If it is read through an array of row pointers: its length, what fills it, and how far the
    #: window moves for each output row.
    pointers: int = 0
    runs: tuple[PointerRun, ...] = ()
    stride: int = 1


@dataclass(frozen=True)
class Call:
    """The function that runs one band of one kernel."""

    index: int
    name: str
    kernel: Kernel
    slot: Slot
    definition: Definition
    inputs: Mapping[str, Place]
    output: Place
    output_bytes: int
    #: Numbers, and the names of constants.
    args: Mapping[str, int | str]
    #: The constants that no earlier call has used.
    constants: tuple[Constant, ...]
    scratch: int
    sums: int

    @property
    def band(self) -> int:
        return self.slot.option.band

    @property
    def turns(self) -> int:
        return -(-self.kernel.height // self.band)

    @property
    def last_tick(self) -> int:
        return self.slot.start + (self.turns - 1) * self.slot.period

    @property
    def largest_count(self) -> int:
        """The most that an `int` reaches in counting its ticks and rows."""
        reaches = (
            (self.kernel.height - 1) * place.stride + run.first + run.rows
            for place in self.inputs.values()
            for run in place.runs
        )
        heights = (place.height for place in self.inputs.values())
        return max(self.last_tick + 1, self.turns * self.band, *heights, *reaches)


def offset_type(plan: Plan) -> str:
    return "int16" if plan.arena < 2**15 else "int32"


def call_of(program: Lowered, slot: Slot, problem: Problem, plan: Plan, symbols: Symbols) -> Call:
    kernel, net = program.kernels[slot.task], program.net
    task, name = problem.tasks[slot.task], f"step{slot.task}_{words(kernel.name).lower()}"
    code = next(v for v in kernel.variants if option_of(v) == slot.option).code()
    definition = symbols.function(kernel, code)

    constants: list[Constant] = []

    def constant(key: str, values: Array) -> str:
        stored = symbols.constant(
            f"{name}_{key}", values, key in code.far_args, code.layouts.get(key, "")
        )
        constants.extend([stored] * (stored.name == f"{symbols.prefix}{name}_{key}"))
        return stored.name

    def place(tensor: Tensor, buffer: int, height: int, moves: bool) -> Place:
        rows = plan.scattered.get(buffer)
        table = constant("rows", np.array(rows, offset_type(plan))) if rows else ""
        offset = plan.offsets[buffer] + net.starts.get(tensor, 0)
        row_bytes = net.nbytes(tensor) // height * moves
        return Place(offset, row_bytes, height, plan.rings.get(buffer, 0), table)

    sources = zip(kernel.inputs, task.reads, kernel.reads, strict=True)
    inputs = {
        f"in{index}": place(tensor, read.buffer, rows.height, not rows.from_start)._replace(
            pointers=pointer_count(rows, slot.option.band),
            runs=pointer_runs(rows, slot.option.band),
            stride=rows.window.stride if rows.window else 1,
        )
        for index, (tensor, read, rows) in enumerate(sources)
    }
    args = {
        key: value if isinstance(value, int) else constant(key, value)
        for key, value in code.args.items()
    }
    output = place(kernel.output, task.output, task.height, not task.accumulators)
    return Call(
        index=slot.task,
        name=name,
        kernel=kernel,
        slot=slot,
        definition=definition,
        inputs=inputs,
        output=output,
        output_bytes=problem.sizes[task.output],
        args=args,
        constants=tuple(constants),
        scratch=plan.scratch[slot.task],
        sums=plan.accumulators[slot.task],
    )

"""The compiled engine: a graph to a C library."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot import plan as planning
from tinykiln.engines.aot.arena import arena_blocks
from tinykiln.engines.aot.backends import Backend, backend_for
from tinykiln.engines.aot.lowering import Lowered, lower
from tinykiln.engines.aot.problem import buffers_of, problem_of
from tinykiln.engines.aot.schedule import Call, call_of, offset_type
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.engines.library import Library, Step
from tinykiln.engines.names import check_name, edges_by_kind
from tinykiln.engines.preprocess import preprocess_header
from tinykiln.model.graph import Graph

#: Of a Cortex-M7's data cache.
_CACHE_LINE = 32


class _State(NamedTuple):
    offset: int
    size: int
    #: The byte that fills it, or the name of a constant.
    initial: int | str


def _states(program: Lowered, plan: planning.Plan, symbols: Symbols) -> Iterator[_State]:
    for tensor, buffer in buffers_of(program).items():
        if tensor.initial is not None:
            data = np.ravel(tensor.initial).view(np.int8)
            even = (data == data[0]).all()
            initial = int(data[0]) if even else symbols.constant(f"state{buffer}", data).name
            yield _State(plan.offsets[buffer], tensor.nbytes, initial)


def _stack_bytes(backend: Backend, calls: Sequence[Call]) -> int:
    """Allows a slot for every value that a step and its kernel name, as if none had a register."""

    def slots(call: Call) -> int:
        pointers = sum(place.pointers for place in call.inputs.values())
        return 2 * pointers + call.definition.stack_slots

    deepest = max(map(slots, calls), default=0)
    return round_up(backend.stack_frame_bytes + backend.stack_slot_bytes * deepest, 16)


def _step(program: Lowered, call: Call, ram_bytes: int) -> Step:
    output = call.kernel.output
    return Step(
        name=call.kernel.name,
        flash_bytes=sum(constant.values.nbytes for constant in call.constants),
        symbols=tuple(constant.name for constant in call.constants),
        ram_bytes=ram_bytes,
        cycles=call.slot.option.cycles,
        tensor=output if output.index is not None and output.initial is None else None,
        channels=program.net.kept.get(output),
    )


def compile_graph(
    graph: Graph,
    core: Cpu,
    *,
    name: str = "model",
    optimize: Literal["speed", "ram"] = "speed",
    max_arena: int | None = None,
    keep_input: bool = False,
    dma_inputs: bool = False,
) -> Library:
    """If no plan fits `max_arena`, this has the smallest, so that a gate can give figures."""
    check_name(name)
    backend = backend_for(core)
    program = lower(graph, backend)
    problem = problem_of(program, core, keep_input, _CACHE_LINE if dma_inputs else 1)
    planner = planning.Planner(problem)
    wanted = planner.smallest if optimize == "ram" else planner.default
    plan = wanted if max_arena is None or wanted.arena <= max_arena else planner.fitting(max_arena)
    planning.check(problem, plan)

    symbols = Symbols(name, backend)
    segments = [
        [call_of(program, slot, problem, plan, symbols) for slot in segment]
        for segment in plan.segments
    ]
    calls = [call for segment in segments for call in segment]
    net, buffers = program.net, buffers_of(program)
    values = {
        "name": name,
        "arena_bytes": plan.arena,
        "stack_bytes": (stack_bytes := _stack_bytes(backend, calls)),
        "keep_input": keep_input,
        "input_line": problem.input_line,
        "arena_alignment": (alignment := max(problem.input_line, Library.arena_alignment)),
        "edges": edges_by_kind(graph),
        "offsets": {
            "input": [plan.offsets[buffers[tensor]] for tensor in net.inputs],
            "output": [plan.offsets[buffers[net.root(tensor)]] for tensor in net.outputs],
        },
        "states": list(_states(program, plan, symbols)),
        "segments": segments,
        "largest_count": max(call.largest_count for call in calls),
        "offset_type": offset_type(plan),
        "symbols": symbols,
    }
    endings = (".h", ".c", "_support.h", "_kernels.h", "_weights.h")
    files = {name + end: backend.render(f"library/model{end}.j2", **values) for end in endings}
    if ending := backend.assembly_file(symbols.assembly):
        files[name + ending] = backend.render("library/assembly.S.j2", **values)
    return Library(
        name=name,
        graph=graph,
        files=files | dict(preprocess_header(graph, name)),
        arena_bytes=plan.arena,
        stack_bytes=stack_bytes,
        steps=tuple(
            _step(program, call, used)
            for segment, used in zip(segments, plan.usage, strict=True)
            for call in segment
        ),
        arena_alignment=alignment,
        cycles=plan.cycles,
        blocks=tuple(arena_blocks(problem, plan)),
        least_arena_bytes=planner.smallest.arena,
        slowdown=max(plan.cycles / wanted.cycles - 1, 0.0) if plan is not wanted else 0.0,
    )

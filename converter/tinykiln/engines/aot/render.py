"""Renders a scheduled model's files, and records what later stages need to know about them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.engines.aot import progress, pushed, receiving
from tinykiln.engines.aot.arena import arena_blocks
from tinykiln.engines.aot.backends import Backend
from tinykiln.engines.aot.external_image import ExternalImage
from tinykiln.engines.aot.plan import Plan, Problem
from tinykiln.engines.aot.problem import Lowered
from tinykiln.engines.aot.schedule import Call, RolledLoop, Schedule, Stream, each_call
from tinykiln.engines.aot.schedule.calls import offset_type
from tinykiln.engines.aot.schedule.constants import ConstantPool
from tinykiln.engines.aot.schedule.source import Source, source_of
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.engines.digests import interface_digests
from tinykiln.engines.explanation import arena_map
from tinykiln.engines.library import (
    PLAIN_STORAGE,
    STALE_WEIGHTS,
    ArenaBlock,
    Library,
    Step,
    StepGroup,
    StepVariant,
)
from tinykiln.engines.names import class_macros, edges_by_kind
from tinykiln.engines.preprocess import preprocess_header
from tinykiln.model.graph import Graph

_FILE_ENDINGS = (".h", ".c", "_support.h", "_kernels.h", "_weights.h")
_STACK_ALIGNMENT = 16
#: The variables and saved registers of the two functions between `model_push` and a step.
_PUSH_STACK_SLOTS = 16


class Scheduled(NamedTuple):
    """A model at each stage of its way through the compiler."""

    graph: Graph
    lowered: Lowered
    problem: Problem
    plan: Plan
    schedule: Schedule
    #: The kernels' functions. Rendering adds the constants.
    symbols: Symbols


class _InitialState(NamedTuple):
    offset: int
    size: int
    #: The byte that fills it, or the name of the constant that it is copied from.
    initial: int | str


class _ResidentCopy(NamedTuple):
    """Weights that `init` copies to the arena, from so many elements into a constant."""

    span: range
    constant: str
    start: int


def render_library(name: str, backend: Backend, model: Scheduled, least_arena: int) -> Library:
    graph, lowered, problem, plan, schedule, symbols = model
    constants = ConstantPool(schedule, symbols)
    source = source_of(schedule, constants, symbols, lowered.pushed_steps)
    calls = list(each_call(schedule))
    residents = _resident_copies(calls, constants)
    resident_bytes = sum(len(span) for span in {copy.span for copy in residents})
    steps = tuple(_steps(model, constants, resident_bytes))
    pushing = pushed.pushing_of(lowered, steps, backend.cpu)
    places = pushed.places_of(lowered, plan)
    receiver = receiving.receiver_of(lowered, plan)
    kinds = pushed.block_kinds(places) if places else {}
    if receiver:
        pushing = receiving.pushing_of(lowered, schedule)
        kinds = receiving.block_kinds(receiver)
    blocks = (
        *progress.renamed(arena_blocks(problem, plan), kinds),
        *(
            ArenaBlock("weights", step, copy.span, range(len(steps)))
            for copy, step in residents.items()
        ),
    )
    arena_bytes = max([plan.arena, *(copy.span.stop for copy in residents)])
    stack_bytes = _stack_bytes(backend, calls, source)
    alignment = max(problem.input_line, Library.arena_alignment)
    external = ExternalImage.of(symbols.constants.values())

    values = {
        "name": name,
        "arena_bytes": arena_bytes,
        "arena_alignment": alignment,
        "arena_map": arena_map(blocks, steps),
        "stack_bytes": stack_bytes,
        "keep_input": problem.keep_inputs,
        "input_line": problem.input_line,
        "edges": edges_by_kind(graph),
        "classes": class_macros(graph),
        "digests": interface_digests(graph),
        "input_offsets": [plan.offsets[lowered.buffer_of(each)] for each in lowered.net.inputs],
        "output_offsets": [plan.offsets[lowered.buffer_of(each)] for each in lowered.net.outputs],
        "states": list(_initial_states(model)),
        "residents": list(residents),
        "source": source,
        "pushing": pushing,
        "push": places,
        "receiver": receiver,
        "largest_count": max(
            pushed.largest_count(pushing), *(call.largest_count for call in calls)
        ),
        "offset_type": offset_type(plan),
        "symbols": symbols,
        "external": external,
        "stale_weights": STALE_WEIGHTS,
    }
    files = {
        name + ending: backend.render(f"library/model{ending}.j2", **values)
        for ending in _FILE_ENDINGS
    }
    if ending := backend.assembly_file(symbols.assembly):
        files[name + ending] = backend.render("library/assembly.S.j2", **values)
    if external:
        files[f"{name}_external.c"] = backend.render("library/model_external.c.j2", **values)
    files.update(preprocess_header(graph, name))
    return Library(
        name=name,
        graph=graph,
        files=files,
        arena_bytes=arena_bytes,
        arena_alignment=alignment,
        least_arena_bytes=least_arena,
        stack_bytes=stack_bytes,
        cycles=pushed.invoke_cycles(lowered, plan)
        + round(backend.cpu.prices.arena_cycles(arena_bytes)),
        planned_flash=plan.flash,
        external_bytes=external.size if external else 0,
        steps=steps,
        groups=tuple(_groups(schedule)),
        blocks=blocks,
        pushing=pushing,
    )


def _resident_copies(calls: Sequence[Call], constants: ConstantPool) -> dict[_ResidentCopy, int]:
    """Each copy, with the first step that reads it."""
    copies: dict[_ResidentCopy, int] = {}
    for call in calls:
        for name, array in call.resident_arrays.items():
            span = range(call.offsets[name], call.offsets[name] + array.values.nbytes)
            place = constants.place(call, name)
            copies.setdefault(_ResidentCopy(span, place.constant.name, place.start), call.step)
    return copies


def _initial_states(model: Scheduled) -> Iterator[_InitialState]:
    for tensor, buffer in model.lowered.buffers.items():
        if tensor.initial is None:
            continue
        data = np.ravel(tensor.initial).view(np.int8)
        initial: int | str = int(data[0])
        if (data != initial).any():
            initial = model.symbols.constant(f"state{buffer}", data).name
        yield _InitialState(model.plan.offsets[buffer], tensor.nbytes, initial)


def _stack_bytes(backend: Backend, calls: Sequence[Call], source: Source) -> int:
    """Allows a slot for every value that a step and its kernel name, as if none had a register."""
    deepest_step = max(2 * call.row_pointers + call.definition.stack_slots for call in calls)
    # Unoptimized, Clang spills the arguments that are ready whenever it calls a table's reader.
    slots = deepest_step + 2 * source.most_table_reads
    if source.push or source.receiving:
        slots += _PUSH_STACK_SLOTS
    return round_up(backend.stack_frame_bytes + backend.stack_slot_bytes * slots, _STACK_ALIGNMENT)


def _steps(model: Scheduled, constants: ConstantPool, resident_bytes: int) -> Iterator[Step]:
    plan = model.plan
    usage = [used for segment, used in zip(plan.segments, plan.usage, strict=True) for _ in segment]
    for call in each_call(model.schedule):
        output = call.kernel.output
        stands_for_tensor = output.index is not None and output.initial is None
        yield Step(
            name=call.kernel.name,
            flash_bytes=constants.own_bytes[call.step],
            symbols=tuple(constants.own_names[call.step]),
            ram_bytes=usage[call.step] + resident_bytes,
            cycles=call.variant.cycles // pushed.runs_between_invokes(model.lowered, call.step),
            tensor=output if stands_for_tensor else None,
            channels=model.lowered.net.kept.get(output),
            summary=call.kernel.summary,
            variant=StepVariant(
                function=call.definition.name,
                method=call.variant.method,
                band=call.variant.band,
                height=call.kernel.height,
                scratch_bytes=call.variant.scratch,
            ),
            storage=_storage(call),
            external_bytes=constants.own_external_bytes[call.step],
        )


def _storage(call: Call) -> str:
    if call.variant.storage:
        return call.variant.storage.description
    return "" if call.kernel.weights_id is None else PLAIN_STORAGE


def _groups(nodes: Sequence[Call | Stream | RolledLoop]) -> Iterator[StepGroup]:
    for node in nodes:
        if isinstance(node, Call):
            continue
        calls = list(each_call([node]))
        steps = range(calls[0].step, calls[-1].step + 1)
        if isinstance(node, Stream):
            yield StepGroup("arrival" if node.receives else "stream", steps)
        else:
            yield StepGroup("loop", steps, passes=len(node.passes))
            for nodes_of_pass in node.passes:
                yield from _groups(nodes_of_pass)

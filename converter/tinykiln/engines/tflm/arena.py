"""The arena that TFLite Micro needs, by a replay of `AllocateTensors`.

What lasts grows down from the arena's end. Its start serves in turn for the tensors that a kernel
inspects as it prepares, for the planner's own tables, and for the planned tensors. The arena must
hold the largest of the three, whereas `arena_used_bytes` tells only of the last.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.engines.tflm.buffers import Buffers, Kernels, buffers_of
from tinykiln.engines.tflm.program import TflmProgram
from tinykiln.engines.tflm.registry import REGISTRY
from tinykiln.model.graph.stored import StoredOperator, StoredSubgraph, StoredTensor

ALIGNMENT = 16

# The runtime's structures where a pointer has 4 bytes. None more than doubles where it has 8.
_ALLOCATORS = 128
_SUBGRAPH = 12
_EVAL_TENSOR = 12
_NODE = 32
_FULL_TENSOR = 32
_QUANTIZATION = 12
_POINTER = 4
_VARIABLE = 20
_SCRATCH_REQUEST = 12
_ALLOCATION_INFO = 24
#: Scratch requests that the runtime keeps room for, beyond those that have been made.
_OPEN_REQUESTS = 12
#: The planner's tables hold only integers.
_PLANNER_ENTRY = 40
#: For releases whose structures are a little larger: in all, and for each operator.
_SPARE, _SPARE_EACH = 128, 8


class _Buffer(NamedTuple):
    size: int
    first: int
    last: int
    #: From an offline plan.
    offset: int | None = None


@dataclass(frozen=True)
class Arena:
    size: int
    #: The bytes in use while each operator runs.
    usage: Mapping[StoredOperator, int]


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def variables_of(program: TflmProgram) -> Sequence[int]:
    """The bytes of each resource variable."""
    names: dict[StoredTensor | None, object] = {}
    sizes: dict[object, int] = {}
    for operation in program.operations:
        if operation.kind == "VAR_HANDLE":
            name = operation.options.get("container") or b"", operation.options.get("shared_name")
            names[operation.outputs[0]] = name
            sizes.setdefault(name, 0)
        elif operation.kind in ("ASSIGN_VARIABLE", "READ_VARIABLE"):
            sizes[names[operation.inputs[0]]] = operation.operands[1].nbytes
    return list(sizes.values())


def plan_arena(program: TflmProgram, builds: Iterable[Kernels], pointer_bytes: int = 4) -> Arena:
    """Enough for each of the builds."""
    arenas = (_plan(program, kernels, pointer_bytes // _POINTER) for kernels in builds)
    return max(arenas, key=lambda arena: arena.size)


def _plan(program: TflmProgram, kernels: Kernels, scale: int) -> Arena:
    needs = {operation: buffers_of(operation, kernels) for operation in program.operations}
    main, fixed = program.subgraphs[0], program.offline_offsets
    tensors = [tensor for subgraph in program.subgraphs for tensor in subgraph.tensors]
    requests = sum(len(need.scratch) for need in needs.values())
    variables = variables_of(program)

    tail = _ALLOCATORS + _SUBGRAPH * len(program.subgraphs) + _EVAL_TENSOR * len(tensors)
    tail += sum(_NODE + REGISTRY[operation.kind].state_bytes for operation in needs)
    tail += (ALIGNMENT + aligned(_VARIABLE * len(variables))) if variables else 0
    tail = scale * aligned(tail) + sum(map(aligned, variables))
    open_requests = scale * _SCRATCH_REQUEST * (requests + _OPEN_REQUESTS)

    preparing = 0
    for operation, need in needs.items():
        tail += sum(map(aligned, need.kept))
        inspected = REGISTRY[operation.kind].passes * _described(operation.operands, scale)
        preparing = max(preparing, tail + open_requests + inspected)

    tail += aligned(scale * _POINTER * requests)
    tail += sum(aligned(each.nbytes) for each in tensors if each.variable and each not in fixed)
    buffers, times = _buffers(program, needs)
    tables = scale * _ALLOCATION_INFO * (len(tensors) + requests) + _PLANNER_ENTRY * len(buffers)
    planning = tail + open_requests + tables + 2 * ALIGNMENT

    for edges in (main.inputs, main.outputs):
        tail += aligned(scale * _POINTER * len(edges)) + aligned(_described(edges, scale))
    running = tail + _greedy(buffers)

    changes = np.zeros(max(times.values(), default=0) + 3, np.int64)
    for size, first, last, _ in buffers:
        changes[first + 1] += size
        changes[min(last + 2, len(changes) - 1)] -= size
    live = changes.cumsum()[1:]
    return Arena(
        aligned(max(preparing, planning, running) + _SPARE + _SPARE_EACH * len(needs)),
        {operation: tail + int(live[time]) for operation, time in times.items()},
    )


def _described(operands: Iterable[StoredTensor], scale: int) -> int:
    """A full tensor comes with an integer for each of its zero points."""
    return sum(
        scale * _FULL_TENSOR + (scale * (_QUANTIZATION + 4) + 4 * channels if channels else 0)
        for channels in (len(operand.scales) for operand in operands)
    )


def _buffers(
    program: TflmProgram, needs: Mapping[StoredOperator, Buffers]
) -> tuple[tuple[_Buffer, ...], Mapping[StoredOperator, int]]:
    """What the planner is given, in its order, and the time at which each operator runs."""
    first: dict[StoredTensor, int] = {}
    last: dict[StoredTensor, int] = {}
    times: dict[StoredOperator, int] = {}
    now = 0

    def touch(operands: Iterable[StoredTensor]) -> None:
        for operand in operands:
            first.setdefault(operand, now)
            last[operand] = now

    def walk(subgraph: StoredSubgraph) -> None:
        nonlocal now
        touch(subgraph.inputs)
        for operation in subgraph.operations:
            times[operation] = now = now + 1
            if operation.kind == "CALL_ONCE":
                now += 1
                walk(program.subgraphs[operation.options["init_subgraph_index"]])
            touch(operation.operands)
        touch(subgraph.outputs)

    def planned() -> Iterator[_Buffer]:
        fixed = program.offline_offsets
        for tensor in (tensor for subgraph in program.subgraphs for tensor in subgraph.tensors):
            elsewhere = tensor.data.size or tensor.type == "RESOURCE"
            if tensor.size and (tensor in fixed if tensor.variable else not elsewhere):
                span = first.get(tensor, -1), last.get(tensor, -1)
                yield _Buffer(aligned(tensor.nbytes), *span, fixed.get(tensor))
        for operation, need in needs.items():
            yield from (
                _Buffer(aligned(n), times[operation], times[operation]) for n in need.scratch
            )

    walk(program.subgraphs[0])
    return tuple(planned()), times


@lru_cache(maxsize=len(Kernels))
def _greedy(buffers: tuple[_Buffer, ...]) -> int:
    """The largest first and, of equals, the last first, each into the lowest gap that holds it."""
    order = [buffer for buffer in buffers if buffer.offset is not None]
    order += sorted((b for b in reversed(buffers) if b.offset is None), key=lambda b: -b.size)
    sizes, firsts, lasts = np.array([b[:3] for b in order], np.int64).reshape(-1, 3).T
    starts = np.zeros_like(sizes)
    for count, (size, first, last, offset) in enumerate(order):
        if offset is None:
            (alive,) = np.nonzero((firsts[:count] <= last) & (lasts[:count] >= first))
            alive = alive[np.argsort(starts[alive])]
            free = np.maximum.accumulate(np.append(0, starts[alive] + sizes[alive]))
            offset = int(free[np.append(starts[alive] - free[:-1] >= size, True).argmax()])
        starts[count] = offset
    return int((starts + sizes).max(initial=0))

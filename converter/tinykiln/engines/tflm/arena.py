"""Finds the arena that TFLite Micro needs, by a replay of `AllocateTensors`.

What lasts for good is allocated downwards from the arena's end, which is called its tail. Its head
is used three times over: for the tensors that a kernel inspects as it prepares, then for the
planner's own tables, and then for the planned tensors. The arena must hold the largest of the
three, whereas `arena_used_bytes` tells only of the last.

The size is the most that reference kernels or CMSIS-NN need on a 32-bit target. To it are added:

- 128 bytes, and 8 for each operator, for releases whose structures are a little larger;
- 256 bytes, and 36 for each kind of operator, for the interpreter and resolver themselves;
- a copy of the inputs, with `--keep-input` or with several inputs and several outputs, because the
  interpreter reuses their memory.

The sizes were checked against TFLite Micro 90b983c and CMSIS-NN 99f736a on an emulated Cortex-M7.
Over 94 models and 600 random graphs, they were never below the smallest arena that allocates. The
figures for Arm Compiler 6 come from CMSIS-NN's source, and have not been run.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tinykiln.engines.tflm.buffers import KernelBuild, buffers_of
from tinykiln.engines.tflm.planner import ALIGNMENT, Lifetimes, aligned, planned_bytes
from tinykiln.engines.tflm.program import TflmProgram
from tinykiln.engines.tflm.registry import REGISTRY
from tinykiln.model.graph.stored import StoredOperator, StoredTensor

# The sizes of the runtime's structures on a 32-bit target. None more than doubles on a 64-bit one.
_POINTER = 4
_ALLOCATORS = 128
_SUBGRAPH_ALLOCATIONS = 12
_EVAL_TENSOR = 12
_NODE_AND_REGISTRATION = 32
_FULL_TENSOR = 32
_AFFINE_QUANTIZATION = 12
_RESOURCE_VARIABLE = 20
_SCRATCH_REQUEST = 12
_ALLOCATION_INFO = 24

# These hold only integers, and are the same for any size of pointer.
_INT = 4
_PLANNER_ENTRY = 40

#: The scratch requests that the runtime keeps room for, beyond those that have been made.
_OPEN_REQUESTS = 12
#: Bytes to spare, for releases whose structures are a little larger.
_SPARE = 128
_SPARE_PER_OPERATOR = 8


@dataclass(frozen=True)
class TflmArena:
    size: int
    #: The bytes in use while each operator runs.
    usage: Mapping[StoredOperator, int]


def variable_sizes(program: TflmProgram) -> Sequence[int]:
    """Returns the bytes of each resource variable. Several handles may name one variable."""
    names: dict[StoredTensor | None, object] = {}
    sizes: dict[object, int] = {}
    for operation in program.operations:
        if operation.kind == "VAR_HANDLE":
            name = (operation.options.get("container") or b"", operation.options.get("shared_name"))
            names[operation.outputs[0]] = name
            sizes.setdefault(name, 0)
        elif operation.kind in ("ASSIGN_VARIABLE", "READ_VARIABLE"):
            handle = operation.inputs[0]
            value = operation.operands[1]
            sizes[names[handle]] = value.nbytes
    return list(sizes.values())


def plan_arena(
    program: TflmProgram, builds: Iterable[KernelBuild], pointer_bytes: int = 4
) -> TflmArena:
    """Returns an arena that is large enough for each of the builds."""
    arenas = [_replay(program, build, pointer_bytes // _POINTER) for build in builds]
    return max(arenas, key=lambda arena: arena.size)


def _replay(program: TflmProgram, build: KernelBuild, scale: int) -> TflmArena:
    """`scale` is 1 where a pointer has 4 bytes, and 2 where it has 8."""
    needs = {operation: buffers_of(operation, build) for operation in program.operations}
    request_count = sum(len(need.scratch) for need in needs.values())
    requests = scale * _SCRATCH_REQUEST * (request_count + _OPEN_REQUESTS)
    tail = _fixed_structures(program, scale)

    # Each kernel prepares, and may keep buffers.
    peak_preparing = 0
    for operation, need in needs.items():
        tail += sum(aligned(size) for size in need.persistent)
        inspected = REGISTRY[operation.kind].passes * _full_tensors(operation.operands, scale)
        peak_preparing = max(peak_preparing, tail + requests + inspected)

    # The planner places the tensors and scratch buffers.
    tail += aligned(scale * _POINTER * request_count)
    offline_offsets = program.offline_offsets
    for tensor in program.tensors:
        if tensor.variable and tensor not in offline_offsets:
            tail += aligned(tensor.nbytes)
    lifetimes = Lifetimes(program)
    buffers = lifetimes.buffers(needs)
    allocation_info = scale * _ALLOCATION_INFO * (len(program.tensors) + request_count)
    planner_tables = _PLANNER_ENTRY * len(buffers)
    # Each of those two may need padding to align it.
    peak_planning = tail + requests + allocation_info + planner_tables + 2 * ALIGNMENT

    # The interpreter keeps a full tensor for each input and output, and then it can run.
    main = program.subgraphs[0]
    for edges in (main.inputs, main.outputs):
        tail += aligned(scale * _POINTER * len(edges)) + aligned(_full_tensors(edges, scale))
    peak_running = tail + planned_bytes(buffers)

    spare = _SPARE + _SPARE_PER_OPERATOR * len(needs)
    size = aligned(max(peak_preparing, peak_planning, peak_running) + spare)
    in_use = lifetimes.bytes_in_use(buffers)
    return TflmArena(size, {operation: tail + used for operation, used in in_use.items()})


def _fixed_structures(program: TflmProgram, scale: int) -> int:
    """Returns the bytes that are in the tail before any kernel prepares."""
    structures = _ALLOCATORS + _SUBGRAPH_ALLOCATIONS * len(program.subgraphs)
    structures += _EVAL_TENSOR * len(program.tensors)
    for operation in program.operations:
        structures += _NODE_AND_REGISTRATION + REGISTRY[operation.kind].state_bytes
    variables = variable_sizes(program)
    if variables:
        structures += ALIGNMENT + aligned(_RESOURCE_VARIABLE * len(variables))
    return scale * aligned(structures) + sum(aligned(size) for size in variables)


def _full_tensors(tensors: Iterable[StoredTensor], scale: int) -> int:
    """Returns the bytes of a `TfLiteTensor` for each of these, with its quantization."""
    total = 0
    for tensor in tensors:
        total += scale * _FULL_TENSOR
        if len(tensor.scales) > 0:
            # The zero points are copied into an array of integers, which begins with its length.
            total += scale * (_AFFINE_QUANTIZATION + _INT) + _INT * len(tensor.scales)
    return total

"""Writes the files of a library that runs a graph in TFLite Micro."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinykiln.cpus import Architecture, Cpu
from tinykiln.engines.digests import interface_digests
from tinykiln.engines.library import Library, Step
from tinykiln.engines.names import check_name, class_macros, edges_by_kind
from tinykiln.engines.preprocess import preprocess_header
from tinykiln.engines.tflm.arena import TflmArena, plan_arena, variable_sizes
from tinykiln.engines.tflm.buffers import KernelBuild
from tinykiln.engines.tflm.cmsis_nn import wrong_with_cmsis_nn
from tinykiln.engines.tflm.planner import aligned
from tinykiln.engines.tflm.program import TflmProgram, program_of
from tinykiln.engines.tflm.registry import REGISTRY, check, partly_undefined, registrations
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Node
from tinykiln.rendering import render

_log = logging.getLogger(__name__)

#: The interpreter calls its kernels through pointers, so its stack cannot be worked out. It is
#: allowed as many words as this.
_STACK_WORDS = 1024
#: The flash of the interpreter and the serial runner, without kernels.
_CORE_KIB = 32
#: What the reference kernels take, roughly, for each multiplication and each value read or written.
_CYCLES_PER_PRODUCT = 30
_CYCLES_PER_VALUE = 100
#: The size of the interpreter and its resolver, in words of a pointer's size. They live at the
#: start of the arena, and the generated code asserts that they fit.
_INTERPRETER_WORDS = 64
_RESOLVER_WORDS_PER_KIND = 9

#: These operators are not nodes of a `Graph`, which turns resource variables into state.
_NOT_NODES = ("VAR_HANDLE", "CALL_ONCE")
#: These compute nothing, so there is nothing to trace after them.
_WITHOUT_DATA = (*_NOT_NODES, "ASSIGN_VARIABLE")
_USUAL_BUILDS = tuple(build for build in KernelBuild if build is not KernelBuild.HELIUM)
#: Targets that may need a larger arena: how the preprocessor knows one, the bytes of a pointer
#: there, and the builds that it can have.
_OTHER_TARGETS = (
    ("UINTPTR_MAX > 0xFFFFFFFF", 8, (KernelBuild.REFERENCE, KernelBuild.PLAIN)),
    ("defined(__ARM_FEATURE_MVE)", 4, (KernelBuild.HELIUM,)),
)


@dataclass(frozen=True, kw_only=True)
class TflmLibrary(Library):
    """A library that calls TFLite Micro. Its `stack_bytes` is an allowance, and not a bound."""

    #: The `.tflite` file that the C array holds.
    array: bytes
    #: Flash for the interpreter, its kernels and the serial runner, until they have been linked.
    code_allowance: int
    #: The user's build of TFLite Micro, without which it cannot be linked.
    runtime: Path | None

    @property
    def rough_cycles(self) -> int:
        """Assumes the reference kernels, which are the slowest. It serves only to set timeouts."""
        return sum(
            _CYCLES_PER_PRODUCT * _products(node) + _CYCLES_PER_VALUE * _values(node)
            for node in self.graph.nodes
        )


def _values(node: Node) -> int:
    """Counts the values, other than constants, that a node reads and writes."""
    tensors = (*node.inputs, *node.outputs)
    return sum(tensor.size for tensor in tensors if tensor is not None and tensor.data is None)


def _products(node: Node) -> int:
    """Roughly counts a node's multiplications, or the values in its pooling windows."""
    output = node.outputs[0]
    first, *others = (tensor for tensor in node.inputs if tensor is not None)
    if node.kind == "BATCH_MATMUL":
        return output.size * max(first.shape[-2:])
    if node.kind.endswith("POOL_2D"):
        return output.size * int(node.options["filter_height"] * node.options["filter_width"])
    weights = [tensor for tensor in others if tensor.data is not None and len(tensor.shape) > 1]
    positions = math.prod(output.shape[:-1])
    return positions * sum(tensor.size for tensor in weights)


def usual_arena_bytes(graph: Graph) -> int:
    """The arena that TFLite Micro needs on a 32-bit chip. Raises `InputError` if it cannot run."""
    return plan_arena(program_of(graph), _USUAL_BUILDS).size


def compile_tflm(
    graph: Graph,
    core: Cpu,
    *,
    name: str = "model",
    keep_input: bool = False,
    runtime: Path | None = None,
    pointer_bytes: int = 4,
    pushed: Library | None = None,
) -> TflmLibrary:
    """Makes a library that runs the graph on TFLite Micro.

    Its `arena_bytes` is for pointers of `pointer_bytes`. The header has figures for other builds.
    `pushed` is the compiled code that fills its window, if it has one. That starts the arena, and
    holds the inputs, of which the interpreter is given copies.
    """
    check_name(name)
    if core.architecture is Architecture.AVR:
        raise InputError(
            "TFLite Micro cannot run on an AVR",
            evidence=[
                "it needs a 32-bit int and the C++17 standard library, and avr-gcc has neither",
                "it reads the model through plain pointers, which on an AVR cannot reach flash",
            ],
            hint="Use --engine aot, which gives the same output bytes.",
        )
    program = program_of(graph)
    check(graph, program)
    inexact = wrong_with_cmsis_nn(graph)
    for finding in inexact:
        _log.warning("%s needs TFLite Micro's reference kernels: CMSIS-NN gets it wrong", finding)
    array = program.packed()
    operators = registrations(program)
    copy_offsets, copied_bytes = _input_copies(graph, keep_input)
    if pushed:
        copy_offsets = []
        copied_bytes = aligned(pushed.arena_bytes)
    pushing = pushed.pushing if pushed else None
    pushed_steps = pushed.steps if pushed else ()

    def engine_bytes(pointer: int) -> int:
        """The part of the arena that comes before the allocator's."""
        words = _INTERPRETER_WORDS + _RESOLVER_WORDS_PER_KIND * len(operators)
        return copied_bytes + aligned(words * pointer)

    own_builds = tuple(KernelBuild) if core.has_helium else _USUAL_BUILDS
    arena = plan_arena(program, own_builds, pointer_bytes)
    arena_bytes = engine_bytes(pointer_bytes) + arena.size
    larger_arenas = {}
    for condition, pointer, builds in _OTHER_TARGETS:
        needed = engine_bytes(pointer) + plan_arena(program, builds, pointer).size
        if needed > arena_bytes:
            larger_arenas[condition] = needed
    stack_bytes = _STACK_WORDS * pointer_bytes
    network_steps = tuple(_steps(graph, program, arena, engine_bytes(pointer_bytes)))
    int8_headers = [each.int8_header for each in operators if each.int8_header]

    values = {
        "name": name,
        "core": "TFLite Micro",
        "engine": "tflm",
        "arena_bytes": arena_bytes,
        "larger_arenas": larger_arenas,
        "engine_bytes": {4: engine_bytes(4), 8: engine_bytes(8)},
        "stack_bytes": stack_bytes,
        "keep_input": keep_input or pushed is not None,
        "pushing": pushing,
        "edges": edges_by_kind(graph),
        "classes": class_macros(graph),
        "digests": interface_digests(graph),
        "copies": copy_offsets,
        "copied_bytes": copied_bytes,
        "data": np.frombuffer(array, np.uint8),
        "operators": operators,
        # C++ has no arrays of length 0.
        "resolver_size": max(len(operators), 1),
        "int8_headers": list(dict.fromkeys(int8_headers)),
        "inexact": inexact,
        "inexact_functions": list(dict.fromkeys(inexact.values())),
        "hooked": [each for each in operators if each.kind not in _WITHOUT_DATA],
        "per_channel_dense": any(
            each.kind == "FULLY_CONNECTED" and len(each.operands[1].scales) > 1
            for each in program.operations
        ),
        "variables": len(variable_sizes(program)),
        "traced": [
            (index, step.tensor)
            for index, step in enumerate(network_steps, len(pushed_steps))
            if step.tensor
        ],
    }
    files = {f"{name}.h": render("library/model.h.j2", **values)}
    for ending in (".cpp", "_resolver.h", "_data.h", "_data.c"):
        files[name + ending] = render(f"tflm/model{ending}.j2", **values)
    code_allowance = 1024 * (_CORE_KIB + sum(REGISTRY[each.kind].code_kib for each in operators))
    if pushed:
        files = _pushed_files(pushed) | files
        code_allowance += pushed.planned_flash - sum(step.flash_bytes for step in pushed_steps)
    return TflmLibrary(
        name=name,
        graph=graph,
        files=files | dict(preprocess_header(graph, name)),
        arena_bytes=arena_bytes,
        stack_bytes=stack_bytes,
        steps=(*pushed_steps, *network_steps),
        pushing=pushing,
        least_arena_bytes=arena_bytes,
        array=array,
        code_allowance=code_allowance,
        runtime=runtime,
    )


def _pushed_files(pushed: Library) -> dict[str, str]:
    """Renames the schedule, since some builds would give `.c` and `.cpp` the same object file."""
    files = dict(pushed.files)
    files[f"{pushed.name}_push.c"] = files.pop(f"{pushed.name}.c")
    return files


def _input_copies(graph: Graph, keep_input: bool) -> tuple[list[int], int]:
    """Returns the offset of each input's copy in the arena, and the bytes that they all take.

    The interpreter reuses its inputs' memory, for outputs too. Where our API promises otherwise,
    the caller writes to a copy. That is so with `keep_input`, and where one output might be fed
    back to an input while another has yet to be read.
    """
    offsets = []
    total = 0
    if keep_input or (len(graph.inputs) > 1 and len(graph.outputs) > 1):
        for tensor in graph.inputs.values():
            offsets.append(total)
            total += aligned(tensor.nbytes)
    return offsets, total


def _steps(
    graph: Graph, program: TflmProgram, arena: TflmArena, engine_bytes: int
) -> Iterator[Step]:
    """Yields a step for each node. A constant that several share counts for the first of them."""
    operations = (each for each in program.subgraphs[0].operations if each.kind not in _NOT_NODES)
    counted: set[bytes] = set()
    undefined = partly_undefined(graph)
    for node, operation in zip(graph.nodes, operations, strict=True):
        constants = {operand.data.tobytes() for operand in operation.operands} - counted
        counted |= constants
        output = node.outputs[0]
        is_compared = output.index is not None and output.initial is None
        yield Step(
            name=node.name,
            flash_bytes=sum(map(len, constants)),
            symbols=(),
            ram_bytes=engine_bytes + arena.usage[operation],
            cycles=0,
            tensor=output if is_compared and output not in undefined else None,
        )

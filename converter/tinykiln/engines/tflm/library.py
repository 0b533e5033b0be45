"""A graph to the files of a library that runs it in TFLite Micro."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from tinykiln.cpus import Architecture, Cpu
from tinykiln.engines.library import Library, Step
from tinykiln.engines.names import check_name, edges_by_kind
from tinykiln.engines.preprocess import preprocess_header
from tinykiln.engines.tflm.arena import Arena, aligned, plan_arena, variables_of
from tinykiln.engines.tflm.buffers import Kernels
from tinykiln.engines.tflm.cmsis_nn import wrong_with_cmsis_nn
from tinykiln.engines.tflm.program import TflmProgram, program_of
from tinykiln.engines.tflm.registry import REGISTRY, check, registrations
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Node
from tinykiln.rendering import render

_log = logging.getLogger(__name__)

#: The interpreter calls its kernels through pointers, so its stack is allowed for, not bounded.
_STACK = 4096
#: The flash of the interpreter and the serial runner, without kernels.
_CORE_KIB = 32
_CYCLES_PER_PRODUCT, _CYCLES_PER_VALUE = 30, 100
#: For the interpreter and its resolver, which live at the start of the arena: in all, and for
#: each kind of operator. The generated code asserts that they fit.
_INTERPRETER, _INTERPRETER_EACH = 256, 36

#: These are no nodes of a graph, and have no output that it knows of.
_NOT_NODES = ("VAR_HANDLE", "CALL_ONCE")
_WITHOUT_DATA = (*_NOT_NODES, "ASSIGN_VARIABLE")
_WITHOUT_HELIUM = tuple(kernels for kernels in Kernels if kernels is not Kernels.HELIUM)
_WIDE, _HELIUM = "UINTPTR_MAX > 0xFFFFFFFF", "defined(__ARM_FEATURE_MVE)"


@dataclass(frozen=True, kw_only=True)
class TflmLibrary(Library):
    """Its files include a `.cpp`, and `stack_bytes` is an allowance."""

    #: The `.tflite` file that the C array holds.
    array: bytes
    #: Flash for the interpreter, its kernels and the serial runner, until they have been linked.
    code_allowance: int
    #: The user's build of TFLite Micro, without which it cannot be linked.
    runtime: Path | None

    @property
    def rough_cycles(self) -> int:
        """As if with reference kernels, the slowest. It is too rough for any report."""
        return sum(
            _CYCLES_PER_PRODUCT * _products(node) + _CYCLES_PER_VALUE * _values(node)
            for node in self.graph.nodes
        )


def _values(node: Node) -> int:
    return sum(each.size for each in (*node.inputs, *node.outputs) if each and each.data is None)


def _products(node: Node) -> int:
    output, (first, *others) = node.outputs[0], filter(None, node.inputs)
    if node.kind == "BATCH_MATMUL":
        return output.size * max(first.shape[-2:])
    if node.kind.endswith("POOL_2D"):
        return output.size * int(node.options["filter_height"] * node.options["filter_width"])
    weights = sum(each.size for each in others if each.data is not None and len(each.shape) > 1)
    return weights * math.prod(output.shape[:-1])


def compile_tflm(
    graph: Graph,
    core: Cpu,
    *,
    name: str = "model",
    keep_input: bool = False,
    runtime: Path | None = None,
    pointer_bytes: int = 4,
) -> TflmLibrary:
    """`arena_bytes` is for pointers of that size. The header has figures for other builds too."""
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
    array, operators = program.packed(), registrations(program)

    # The interpreter reuses its inputs' memory, for outputs too. Where the API promises that it
    # does not, the caller writes to a copy.
    staged = keep_input or min(len(graph.inputs), len(graph.outputs)) > 1
    sizes = [aligned(tensor.nbytes) for tensor in graph.inputs.values()] if staged else []
    *copies, copied = accumulate(sizes, initial=0)

    def ahead(pointer: int) -> int:
        return copied + aligned((_INTERPRETER + _INTERPRETER_EACH * len(operators)) * pointer // 4)

    arena = plan_arena(program, _WITHOUT_HELIUM, pointer_bytes)
    arena_bytes = ahead(pointer_bytes) + arena.size
    others = {
        _WIDE: (8, plan_arena(program, (Kernels.REFERENCE, Kernels.PLAIN), 8).size),
        _HELIUM: (4, plan_arena(program, (Kernels.HELIUM,)).size),
    }
    steps = tuple(_steps(graph, program, arena, ahead(pointer_bytes)))
    values = {
        "name": name,
        "core": "TFLite Micro",
        "engine": "tflm",
        "arena_bytes": arena_bytes,
        "larger_arenas": {
            condition: ahead(pointer) + size
            for condition, (pointer, size) in others.items()
            if ahead(pointer) + size > arena_bytes
        },
        "engine_bytes": {pointer: ahead(pointer) for pointer in (4, 8)},
        "stack_bytes": (stack_bytes := _STACK * pointer_bytes // 4),
        "keep_input": keep_input,
        "edges": edges_by_kind(graph),
        "copies": copies,
        "copied_bytes": copied,
        "data": np.frombuffer(array, np.uint8),
        "operators": operators,
        "inexact": inexact,
        "hooked": [each.kind for each in operators if each.kind not in _WITHOUT_DATA],
        "per_channel_dense": any(
            each.kind == "FULLY_CONNECTED" and len(each.operands[1].scales) > 1
            for each in program.operations
        ),
        "variables": len(variables_of(program)),
        "traced": [(index, step.tensor) for index, step in enumerate(steps) if step.tensor],
    }
    files = {f"{name}.h": render("library/model.h.j2", **values)}
    for ending in (".cpp", "_resolver.h", "_data.h", "_data.c"):
        files[name + ending] = render(f"tflm/model{ending}.j2", **values)
    return TflmLibrary(
        name=name,
        graph=graph,
        files=files | dict(preprocess_header(graph, name)),
        arena_bytes=arena_bytes,
        stack_bytes=stack_bytes,
        steps=steps,
        least_arena_bytes=arena_bytes,
        array=array,
        code_allowance=1024 * (_CORE_KIB + sum(REGISTRY[each.kind].code_kib for each in operators)),
        runtime=runtime,
    )


def _steps(graph: Graph, program: TflmProgram, arena: Arena, ahead: int) -> Iterator[Step]:
    """One for each node. A constant that several share counts for the first."""
    operations = (each for each in program.subgraphs[0].operations if each.kind not in _NOT_NODES)
    counted: set[bytes] = set()
    for node, operation in zip(graph.nodes, operations, strict=True):
        constants = {operand.data.tobytes() for operand in operation.operands} - counted
        counted |= constants
        output = node.outputs[0]
        yield Step(
            name=node.name,
            flash_bytes=sum(map(len, constants)),
            symbols=(),
            ram_bytes=ahead + arena.usage[operation],
            cycles=0,
            tensor=output if output.index is not None and output.initial is None else None,
        )

"""Tables, and chains of ADD, MUL and tables, on vectors."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.assembler import REGISTERS, Address
from tinykiln.engines.aot.backends.helium import loops
from tinykiln.engines.aot.backends.helium.lane_arithmetic import Formula, Lanes, Pointer
from tinykiln.engines.aot.backends.helium.lane_loops import (
    BLOCK_VALUES,
    MOST_POINTERS,
    Walk,
    over_one_run,
    over_runs,
)
from tinykiln.engines.aot.backends.helium.listing import (
    FUNCTION_STACK_SLOTS,
    Listing,
    TimedFunction,
    function_of,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    LANES,
    VECTOR_BYTES,
    VECTORS,
    HeliumInstruction,
)
from tinykiln.engines.aot.backends.portable import Elementwise
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, timed_variants
from tinykiln.engines.aot.kernels.linear_add import LinearAdd
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import Lookup, Mul, Rows, height_of

#: The C around a call: its bytes, and its cycles for each argument.
CALLER_BYTES = 40
_ARGUMENT_CYCLES = 2
#: A vector's access off a word boundary takes 2 more cycles, and 3 starts in 4 are off one.
UNALIGNED_CYCLES = 1.5
#: A chain's lanes are signed, so its tables are indexed from their middle.
_TABLE_MIDDLE = 128
#: LE reaches back 4 KiB, which is enough for the longest run of this many steps.
_MOST_STEPS = 40
#: Fewer values than this do not repay the code of a block.
_LEAST_UNROLLED = 128
#: Pixels are joined in runs of up to this many values. Longer ones would need an inner loop.
_LONGEST_JOINED_RUN = 2 * BLOCK_VALUES - 1


class _CallOperand(NamedTuple):
    name: str
    #: How far from the start of its array its pointer is.
    start: int = 0
    #: For a constant that has rows, how far each is from the last.
    row_step: int = 0


def _formula(chain: Elementwise) -> Formula | None:
    """The chain's tensors are its first pointers, and its tables are the others."""
    formula = Formula()
    results: dict[Tensor, Lanes] = {}
    tables = 0
    for link, stage in zip(chain.links, chain.numeric_stages, strict=True):
        values = dict(results)
        for tensor in link.inputs:
            if tensor not in values:
                values[tensor] = formula.make("load", Pointer(chain.tensors.index(tensor)))
        a = values[link.inputs[0]]
        b = values[link.inputs[-1]]
        if isinstance(link, Lookup):
            if formula.steps[-1].mnemonic.endswith("gather"):
                # Its offsets would be in the register that is kept for its result.
                return None
            result = formula.make("vldrb.s32 gather", Pointer(len(chain.tensors) + tables), a)
            tables += 1
        elif isinstance(link, Mul):
            result = formula.product(a, b, link)
        elif stage.form == "linear_add":
            form = LinearAdd(**{name: int(number) for name, number in stage.numbers.items()})
            result = formula.linear_add(a, b, form, link.rescale)
        elif link.signs[0] > 0:
            result = formula.general_add(a, b, link)
        else:
            return None
        results = {link.output: result}
    fits = len(chain.tensors) + tables <= MOST_POINTERS and len(formula.steps) <= _MOST_STEPS
    return formula if fits else None


def _pixels_to_a_run(chain: Elementwise) -> int:
    """A few channels make a short run. It can be several pixels, if its constants are repeated."""
    if len(chain.loops) != 2:
        return 1
    pixels, channels = chain.loops
    for index, tensor in enumerate(chain.tensors):
        is_flat = pixels.strides[index] == channels.times * channels.strides[index]
        if not (is_flat or (pixels.strides[index] == 0 and tensor.data is not None)):
            return 1
    most = max(_LONGEST_JOINED_RUN // channels.times, 1)
    counts = [count for count in range(1, most + 1) if chain.per_row % count == 0]
    return max(counts, key=lambda count: (count * channels.times % LANES == 0, count))


def chain_variants(cpu: Cpu, chain: Elementwise) -> Iterator[KernelVariant]:
    """The function runs the two innermost loops, and C runs any others."""
    formula = _formula(chain)
    if formula is None:
        return
    args: dict[str, int | Array] = {"numbers": np.array(formula.numbers, np.int32)}
    operands: list[_CallOperand] = []
    walks: list[Walk] = []
    outer = chain.loops[-2:][0]
    inner = chain.loops[-1]
    pixels = _pixels_to_a_run(chain)
    length = pixels * inner.times
    per_row = chain.per_row // pixels
    for index, (operand, tensor) in enumerate(zip(chain.operands, chain.tensors, strict=True)):
        walk = Walk(inner.strides[index] != 0, outer.strides[index] != 0)
        if tensor.data is not None:
            repeats = pixels if walk.moves_in_run and not walk.moves_by_run else 1
            args[operand.name] = np.tile(tensor.data.ravel(), repeats)
        operands.append(_CallOperand(operand.name, row_step=operand.row_step))
        walks.append(walk)
    for position, link in enumerate(chain.links):
        if isinstance(link, Lookup):
            args[f"table{position}"] = np.roll(link.table, _TABLE_MIDDLE)
            operands.append(_CallOperand(f"table{position}", start=_TABLE_MIDDLE))
            walks.append(Walk(moves_in_run=False, moves_by_run=False))

    steps = tuple(formula.steps)
    if outer is inner:
        function = over_one_run(steps, tuple(walks), length, length >= _LEAST_UNROLLED)
    else:
        function = over_runs(steps, tuple(walks), length, outer.times // pixels)
    c_loops = tuple(chain.loops[:-2])
    args["per_row"] = per_row
    params = {
        "function": function.timed.function,
        "operands": tuple(operands),
        "tensors": len(chain.tensors),
        "loops": c_loops,
        "runs": outer.times,
        "blocks": 0 if outer is inner else length // BLOCK_VALUES,
    }
    has_rows = any(operand.row_step for operand in operands)
    code = AssemblyCode(
        "chain_helium",
        params,
        args,
        takes=("count", "row") if has_rows else ("count",),
        layouts={"numbers": "the factors, offsets and bounds, in the order that they are used"},
        stack_slots=FUNCTION_STACK_SLOTS + len(c_loops) + 2 * len(operands) + 4,
        functions=(function.timed.function,),
    )

    turns = math.prod(loop.times for loop in c_loops)
    call = function.timed.cycles - function.loop_cycles + _ARGUMENT_CYCLES * (len(operands) + 4)
    accesses = (1 + sum(walk.moves_in_run for walk in walks)) * chain.layer.output.size / LANES

    def cycles(band: int) -> float:
        calls = turns if c_loops else divide_up(chain.height, band)
        run = band * per_row if outer is inner else length
        is_aligned = run % LANES == 0 or run == chain.layer.output.size
        unaligned = 0 if is_aligned else UNALIGNED_CYCLES * accesses
        return turns * function.loop_cycles + calls * call + unaligned

    yield from timed_variants(
        cpu,
        lambda: code,
        chain.height,
        chain.reads,
        method="vectors of 4 values",
        cycles=cycles,
        flash=code.constant_bytes + function.timed.size + CALLER_BYTES,
    )


@cache
def _lookup_function() -> tuple[TimedFunction, int]:
    """The function, timed for no values, and the cycles of each vector of them."""
    # The arguments are still in their registers.
    out, source, table, count = REGISTERS[:4]
    indices, entries = VECTORS[:2]
    instructions = [
        HeliumInstruction("vldrb.8", indices, Address(source, VECTOR_BYTES, "after")),
        HeliumInstruction("vldrb.u8 gather", entries, Address(table), indices),
        HeliumInstruction("vstrb.8", entries, Address(out, VECTOR_BYTES, "after")),
    ]
    body = Listing.of("16 values", instructions, ())
    function = function_of(
        "lookup",
        "Replaces `count` bytes with their entries in a table.",
        ("int8_t *out", "const int8_t *in", "const int8_t *table", "int count"),
        loops.over_values(body, count, 8, passes=0),
        ((out.name, "out"), (source.name, "in"), (table.name, "table")),
        "the table is indexed by a byte as unsigned.",
    )
    # The next pass's load waits a cycle for the store.
    return function, body.cycles + 1


def lookup_variants(cpu: Cpu, layer: Lookup, reads: tuple[Rows, ...]) -> Iterator[KernelVariant]:
    function, vector_cycles = _lookup_function()
    height = height_of(layer.output.shape)
    width = layer.output.size // height
    code = AssemblyCode(
        "lookup_helium",
        {"function": function.function},
        {"table": layer.table, "width": width},
        stack_slots=FUNCTION_STACK_SLOTS,
        functions=(function.function,),
    )

    def cycles(band: int) -> float:
        vectors = divide_up(band * width, VECTOR_BYTES) * height / band
        return vectors * vector_cycles + divide_up(height, band) * function.cycles

    flash = code.constant_bytes + function.size + CALLER_BYTES
    return timed_variants(
        cpu, lambda: code, height, reads, method="gathers of 16 values", cycles=cycles, flash=flash
    )

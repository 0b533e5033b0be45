"""Functions that run the steps of a formula over runs of values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Instruction,
    OutOfRegistersError,
    Register,
    add_constant,
)
from tinykiln.engines.aot.backends.armv7em.assembler.operands import InstructionOperand
from tinykiln.engines.aot.backends.helium import loops
from tinykiln.engines.aot.backends.helium.lane_arithmetic import (
    Lanes,
    LaneStep,
    LayerNumber,
    Pointer,
)
from tinykiln.engines.aot.backends.helium.listing import (
    LOOP_COUNTER,
    Listing,
    TimedFunction,
    argument,
    function_of,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    LANES,
    VECTORS,
    HeliumInstruction,
    access,
    vector,
)

#: A loop's pass takes a block of 16 values, so that the steps of its four vectors overlap.
_BLOCK_BITS = 4
BLOCK_VALUES = 2**_BLOCK_BITS
#: With the output's, the pointers must fit r0 to r7, which are all that a widening load can use.
MOST_POINTERS = 7
#: How many registers are left for the values between steps.
_WORKING_VECTORS = 4
_WORKING_REGISTERS = 2
#: The parameters that come before the pointers.
_PARAMETERS = ("int8_t *out", "const int32_t *numbers", "int count", "int blocks")
_OUT, _NUMBERS, _COUNT, _BLOCKS = map(argument, range(len(_PARAMETERS)))
#: By the size of a value in memory.
_LOADS = {1: "vldrb.s32", 2: "vldrh.s32", 4: "vldrw.32"}


class Walk(NamedTuple):
    """How a pointer goes through its values."""

    #: Whether it moves within a run. If not, all the lanes get one value.
    moves_in_run: bool
    #: Whether each run has values of its own. If not, each starts where the first did.
    moves_by_run: bool
    value_bytes: int = 1


class Runs(NamedTuple):
    """A call makes `count` runs. Each is a loop of `blocks` blocks, if any, and then the `rest`."""

    has_blocks: bool
    rest: int

    @classmethod
    def of(cls, length: int) -> "Runs":
        if length < 2 * BLOCK_VALUES:
            return cls(has_blocks=False, rest=length)
        return cls(has_blocks=True, rest=length % BLOCK_VALUES)


class LaneFunction(NamedTuple):
    timed: TimedFunction
    #: The cycles of the loops of one call, which are all but its setting up.
    loop_cycles: int


def _overlapped(groups: list[list[Instruction]]) -> list[Instruction]:
    """Merges the instructions of some vectors. Each starts when the one before is half done."""
    times = {
        instruction: number / 2 + position / len(group)
        for number, group in enumerate(groups)
        for position, instruction in enumerate(group)
    }
    return sorted(times, key=times.__getitem__)


class _LaneCoder:
    """Gives registers to the pointers, and to as many of the numbers as there is room for."""

    def __init__(self, steps: tuple[LaneStep, ...], walks: tuple[Walk, ...]) -> None:
        self._steps = steps
        self._walks = walks
        core = [register for register in REGISTERS if register is not LOOP_COUNTER]
        vectors = list(VECTORS)
        self._out = core.pop(0)
        self._pointers = [core.pop(0) for _ in walks]
        self._numbers = core.pop()
        self.run_counter = core.pop()
        # A gather's result has a register to itself, since it must not share that of its offsets.
        gathers = any(step.mnemonic.endswith("gather") for step in steps)
        self._gathered = vectors.pop(0) if gathers else None

        numbers = [each for step in steps for each in step.sources if isinstance(each, LayerNumber)]
        self._held: dict[LayerNumber, Register] = {}
        for number in numbers:
            if number.in_lanes and len(vectors) > _WORKING_VECTORS:
                self._held[number] = vectors.pop(0)
            elif not number.in_lanes and len(core) > _WORKING_REGISTERS:
                self._held[number] = core.pop()
        self._free = [*core, *vectors]

    def straight(self, note: str, instructions: Sequence[Instruction]) -> Listing:
        return Listing.of(note, instructions, self._free)

    def start(self, partial_lanes: int) -> Listing:
        instructions: list[Instruction] = [
            HeliumInstruction("ldr", self._out, _OUT),
            HeliumInstruction("ldr", self._numbers, _NUMBERS),
            *map(self._fetch_pointer, range(len(self._walks))),
        ]
        for number, register in self._held.items():
            instructions += self._fetch_number(number, register)
        if partial_lanes:
            lanes = Register()
            instructions.append(HeliumInstruction("movw", lanes, partial_lanes))
            instructions.append(HeliumInstruction("vctp.32", lanes))
        return self.straight("take the pointers and the numbers", instructions)

    def values(self, count: int, ends_run: bool = False) -> Listing:
        """Makes so many results, with the vectors one after another or overlapped, if quicker."""
        groups = [self._group(min(count - first, LANES)) for first in range(0, count, LANES)]
        ending = list(self._next_run()) if ends_run else []
        note = f"{count} values"
        options = [self.straight(note, [each for group in groups for each in group] + ending)]
        # Vectors that pass through one register, or share an address, must keep their order.
        if len(groups) > 1 and not self._gathered and self._loads_each_once():
            with suppress(OutOfRegistersError):
                options.append(self.straight(note, _overlapped(groups) + ending))
        return min(options, key=lambda option: option.cycles)

    def function(self, summary: str, start: Listing, loop: Listing) -> LaneFunction:
        names = [f"operand{index}" for index in range(len(self._walks))]
        register_map = [(self._out.name, "out"), (self._numbers.name, "numbers")]
        register_map += zip((pointer.name for pointer in self._pointers), names, strict=True)
        for number, register in self._held.items():
            register_map.append((register.name, f"numbers[{number.index}]"))
        parameters = (*_PARAMETERS, *(f"const void *{name}" for name in names))
        layout = "none, but `numbers` has the factors, offsets and bounds."
        timed = function_of("lanes", summary, parameters, start + loop, register_map, layout)
        return LaneFunction(timed, loop.cycles)

    def _loads_each_once(self) -> bool:
        pointers = [step.sources[0] for step in self._steps if step.mnemonic == "load"]
        return len(pointers) == len(set(pointers))

    def _fetch_pointer(self, index: int) -> Instruction:
        return HeliumInstruction("ldr", self._pointers[index], argument(len(_PARAMETERS) + index))

    def _fetch_number(self, number: LayerNumber, register: Register) -> list[Instruction]:
        address = Address(self._numbers, 4 * number.index, region="constants")
        if not number.in_lanes:
            return [HeliumInstruction("ldr", register, address)]
        word = Register()
        return [
            HeliumInstruction("ldr", word, address),
            HeliumInstruction("vdup.32", register, word),
        ]

    def _next_run(self) -> Iterator[Instruction]:
        for index, walk in enumerate(self._walks):
            if walk.moves_in_run and not walk.moves_by_run:
                yield self._fetch_pointer(index)
            elif walk.moves_by_run and not walk.moves_in_run:
                yield from add_constant(self._pointers[index], self._pointers[index], 1)

    def _group(self, lanes: int) -> list[Instruction]:
        """All the steps for one vector, of which only so many lanes have values."""
        instructions: list[Instruction] = []
        made: dict[Lanes, Register] = {}
        for position, step in enumerate(self._steps):
            result = step.result
            if self._gathered and step.mnemonic.endswith("gather"):
                made[result] = self._gathered
            made.setdefault(result, vector())
            if step.mnemonic == "load":
                pointer = step.sources[0]
                assert isinstance(pointer, Pointer)
                is_last = all(pointer not in each.sources for each in self._steps[position + 1 :])
                instructions += self._load(made[result], pointer.index, lanes, is_last)
                continue
            operands: list[InstructionOperand] = [made[result]]
            for operand in step.sources:
                if isinstance(operand, Lanes):
                    operands.append(made[operand])
                elif isinstance(operand, Pointer):
                    operands.append(Address(self._pointers[operand.index], region="constants"))
                elif isinstance(operand, int):
                    operands.append(operand)
                elif operand in self._held:
                    operands.append(self._held[operand])
                else:
                    register = vector() if operand.in_lanes else Register()
                    instructions += self._fetch_number(operand, register)
                    operands.append(register)
            instructions.append(HeliumInstruction(step.mnemonic, *operands))
        address = Address(self._out, lanes, "after", "output")
        return [*instructions, access("vstrb.32", lanes < LANES, made[result], address)]

    def _load(self, result: Register, index: int, lanes: int, moves: bool) -> list[Instruction]:
        walk = self._walks[index]
        address = Address(self._pointers[index], region="input")
        if not walk.moves_in_run:
            byte = Register()
            return [
                HeliumInstruction("ldrsb", byte, address),
                HeliumInstruction("vdup.32", result, byte),
            ]
        if moves:
            address = address._replace(offset=lanes * walk.value_bytes, moves="after")
        return [access(_LOADS[walk.value_bytes], lanes < LANES, result, address)]


@lru_cache(maxsize=256)
def over_one_run(
    steps: tuple[LaneStep, ...], walks: tuple[Walk, ...], values: int, unrolled: bool
) -> LaneFunction:
    """A call makes `count` results. The cycles are those for so many `values`."""
    writer = _LaneCoder(steps, walks)
    count = writer.run_counter
    loop = writer.straight("take the count", [HeliumInstruction("ldr", count, _COUNT)])
    if unrolled:
        blocks = HeliumInstruction("ubfx", LOOP_COUNTER, count, _BLOCK_BITS, 32 - _BLOCK_BITS)
        loop += writer.straight("count the blocks", [blocks])
        loop += loops.counted_down_or_skipped(writer.values(BLOCK_VALUES), values // BLOCK_VALUES)
        rest = HeliumInstruction("ubfx", count, count, 0, _BLOCK_BITS)
        loop += writer.straight("count the rest", [rest])
        values %= BLOCK_VALUES
    loop += loops.over_values(writer.values(LANES), count, 32, divide_up(values, LANES))
    return writer.function("Makes `count` values, four at a time.", writer.start(0), loop)


@lru_cache(maxsize=256)
def over_runs(
    steps: tuple[LaneStep, ...], walks: tuple[Walk, ...], length: int, count: int
) -> LaneFunction:
    """A call makes `count` runs of `length` results. The cycles are those for this `count`."""
    writer = _LaneCoder(steps, walks)
    runs = Runs.of(length)
    run = Listing()
    counter = LOOP_COUNTER
    if runs.has_blocks:
        counter = writer.run_counter
        run += writer.straight(
            "count the blocks", [HeliumInstruction("ldr", LOOP_COUNTER, _BLOCKS)]
        )
        run += loops.counted_down(writer.values(BLOCK_VALUES), LOOP_COUNTER, length // BLOCK_VALUES)
    run += writer.values(runs.rest, ends_run=True)
    loop = writer.straight("count the runs", [HeliumInstruction("ldr", counter, _COUNT)])
    loop += loops.counted_down(run, counter, count)
    summary = f"Makes `count` runs of {runs.rest} values"
    summary += f" after `blocks` blocks of {BLOCK_VALUES}." if runs.has_blocks else "."
    return writer.function(summary, writer.start(length % LANES), loop)

"""The assembly functions that run a tile over a layer's pixels and channels, and their costs.

The innermost loop is always over the tile's steps. Around it, a function has one of three orders.

- `OverChannels` takes one tile of pixels through all the channels. It reads each weight once.
- `OverPixels` takes each group of channels through many tiles of pixels. The group's weights are
  read again and again, so they may first be staged: copied from flash to RAM.
- `OverPositions` makes Winograd's many small products, each with its own inputs and weights.

Packed weights are staged by the C that calls the function, which then makes only one group.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

from tinykiln.engines.aot.backends.armv7em import tile as tiles
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    BasicBlock,
    Frame,
    Function,
    Instruction,
    Register,
    RegisterList,
    Shift,
    add_constant,
    branch_cycles,
    schedule,
)
from tinykiln.engines.aot.backends.armv7em.assembler.function import FRAME_CODE_BYTES, FRAME_CYCLES
from tinykiln.engines.aot.backends.armv7em.tile import INPUTS, INPUTS_SUM, WEIGHTS, Tile
from tinykiln.engines.aot.kernels.requantize import RequantizeForm

#: The bytes that a function may fill by unrolling: the smallest instruction cache of these chips.
UNROLLED_BYTES = 1024
#: The labels of the loops.
_GROUP = 1
_LINE = 2
_TILE = 3
_STEPS = 4
_COPY = 5
_SUM = 6
#: Staging moves this many words with each LDM and STM, and counts its turns in the last register.
_COPY_REGISTERS = REGISTERS[2:-1]
#: What a tile's loop tests and pointers take on a Cortex-M4, and their bytes.
_BOOKKEEPING_CYCLES = 7
_BOOKKEEPING_BYTES = 28
#: What the test at the end of each turn of the loop over steps takes on a Cortex-M4.
_LOOP_TEST_CYCLES = 2
#: What a loop saves on its last turn, whose branch is not taken.
_LAST_TURN_SAVING = 2
#: Samples of code are priced with these, which stand for any layer's: the bytes from one pixel's
#: outputs to the next one's, and a pitch that is wider than the tile.
_TYPICAL_PIXEL_BYTES = 64
_TYPICAL_WIDE_PITCH = 32


class _TileCost(NamedTuple):
    """What the parts of a tile take, in cycles or in bytes."""

    start: float
    step: float
    epilogue: float


@cache
def _samples(tile: Tile, form: RequantizeForm | None) -> tuple[_TileCost, _TileCost]:
    """Cycles and bytes from short samples of the code, which are quicker to make than all of it."""
    start: tiles.Start = "biases" if form else "zero"
    unit = tile.step_unit
    short = _products_block(tile, unit, start)
    long = _products_block(tile, 4 * unit, start)
    out = Register()
    instructions = [Instruction("ldr", out, Frame().word(0))]
    if form:
        instructions += tiles.requantize(tile, form, out, _TYPICAL_PIXEL_BYTES)
    else:
        adding = tile.packing != "halves"
        instructions += tiles.store_sums(tile, out, _TYPICAL_PIXEL_BYTES, adding)
    end = schedule(tile.cpu, "", instructions, tile.free_registers)

    def cost(one_unit: int, four_units: int, epilogue: int) -> _TileCost:
        step = (four_units - one_unit) / (3 * unit)
        return _TileCost(one_unit - step * unit, step, epilogue)

    return cost(short.cycles, long.cycles, end.cycles), cost(short.size, long.size, end.size)


@cache
def _products_block(tile: Tile, steps: int, start: tiles.Start) -> BasicBlock:
    note = "Start with the biases" if start == "biases" else "Start from zero"
    return schedule(tile.cpu, note, tiles.products(tile, steps, start), tile.free_registers)


@cache
def _steps_loop(tile: Tile, steps: int, pointer: Register, end: Address) -> BasicBlock:
    instructions = [*tiles.products(tile, steps, "accumulators"), *_compare(pointer, end)]
    block = schedule(tile.cpu, f"{steps} steps a turn", instructions, tile.free_registers)
    return block._replace(label=_STEPS, repeats_from=_STEPS)


def _compare(pointer: Register, end: Address) -> list[Instruction]:
    limit = Register()
    return [Instruction("ldr", limit, end), Instruction("cmp", pointer, limit)]


def _keep(place: Address, base: Register, amount: int) -> list[Instruction]:
    """Stores a register plus a number."""
    value = Register()
    return [*add_constant(value, base, amount), Instruction("str", value, place)]


def _advance(place: Address, amount: int) -> list[Instruction]:
    value = Register()
    return [Instruction("ldr", value, place), *_keep(place, value, amount)]


class _ChannelGroupLoop(NamedTuple):
    """A loop over equal groups of output channels, each of which one tile covers."""

    tile: Tile
    #: How many groups there are.
    repeats: int
    #: The steps that are unrolled ahead of the tile's loop.
    ahead: int
    #: The steps in each turn of that loop, or 0 if there is no loop.
    body: int


@dataclass(frozen=True)
class LoopNest(ABC):
    tile: Tile
    steps: int
    #: The layer's output channels.
    outputs: int
    #: Without a form, the function gives int32 sums that have no bias.
    form: RequantizeForm | None
    #: The bytes that the function may fill by unrolling its steps.
    room: int
    #: Whether a call makes only one tile's channels, though pixels are still `outputs` apart.
    one_group: bool = field(default=False, kw_only=True)

    frame: ClassVar[Frame] = Frame()
    #: The bytes of its code outside the tile's loop, or of its caller's, that share the cache.
    outer_bytes: ClassVar[int]

    @cached_property
    def groups(self) -> list[_ChannelGroupLoop]:
        """The full groups, and then one for the channels that are left over."""
        full, rest = (1, 0) if self.one_group else divmod(self.outputs, self.tile.channels)
        groups = []
        if full:
            groups.append(self._unrolled(self.tile, full, self.room))
        if rest:
            room = self.room // 2 if full else self.room
            groups.append(self._unrolled(replace(self.tile, channels=rest), 1, room))
        return groups

    @cached_property
    def tile_cycles(self) -> float:
        """For one tile of pixels in all the channels, if memory never waits."""
        cpu = self.tile.cpu
        turn = branch_cycles(cpu) + _LOOP_TEST_CYCLES * cpu.c_pace
        total = 0.0
        for tile, repeats, _, body in self.groups:
            cycles, _ = self._costs(tile)
            turns = self.steps // body if body else 0
            work = cycles.start + cycles.step * self.steps + cycles.epilogue
            steps_loop = max(turns * turn - _LAST_TURN_SAVING, 0)
            loops = steps_loop + _BOOKKEEPING_CYCLES * cpu.c_pace + branch_cycles(cpu)
            total += repeats * (work + loops)
        return total

    @cached_property
    def code_bytes(self) -> int:
        total = float(FRAME_CODE_BYTES)
        for tile, _, ahead, body in self.groups:
            _, size = self._costs(tile)
            total += size.start + size.step * (ahead + body) + size.epilogue + _BOOKKEEPING_BYTES
        return round(total)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(group.repeats * self._block_bytes(group.tile) for group in self.groups)

    @property
    def group_bytes(self) -> int:
        """The weights of the first group of channels, which is the largest."""
        return self._block_bytes(self.groups[0].tile)

    @property
    def call_cycles(self) -> float:
        """What a call takes besides its tiles."""
        return FRAME_CYCLES * self.tile.cpu.c_pace

    @abstractmethod
    def function(self) -> Function: ...

    @property
    def _channels_made(self) -> str:
        if self.one_group:
            return f"{self.tile.channels} of the {self.outputs} channels"
        return f"all {self.outputs} channels"

    def _costs(self, tile: Tile) -> tuple[_TileCost, _TileCost]:
        # Pitches differ only in how often the pointer moves, so two of them stand for all.
        pitch = tile.pitch if tile.pitch <= tile.pixels else _TYPICAL_WIDE_PITCH
        return _samples(replace(tile, pitch=pitch), self.form.typical if self.form else None)

    def _block_bytes(self, tile: Tile) -> int:
        return tile.block_bytes(self.steps, self.form)

    def _unrolled(self, tile: Tile, repeats: int, room: int) -> _ChannelGroupLoop:
        _, size = self._costs(tile)
        spare = room - self.outer_bytes - size.start - size.epilogue - _BOOKKEEPING_BYTES
        unit = tile.step_unit
        most = max(int(spare / size.step) // unit, 1) * unit
        if self.steps <= most:
            return _ChannelGroupLoop(tile, repeats, self.steps, 0)
        body = next(body for body in range(most, 0, -unit) if body + self.steps % body <= most)
        return _ChannelGroupLoop(tile, repeats, self.steps % body, body)

    def _tile_blocks(
        self,
        group: _ChannelGroupLoop,
        steps_end: tuple[Register, Address],
        out_place: Address,
        out_step: int,
        then: list[Instruction],
    ) -> Iterator[BasicBlock]:
        """One tile. Its steps run until a pointer is at its end, and `then` follows its stores."""
        tile = group.tile
        start = _products_block(tile, group.ahead, "biases" if self.form else "zero")
        yield start._replace(label=_TILE)
        if group.body:
            yield _steps_loop(tile, group.body, *steps_end)
        out = Register()
        instructions = [Instruction("ldr", out, out_place)]
        if self.form:
            instructions += tiles.requantize(tile, self.form, out, self.outputs)
        else:
            adding = tile.packing != "halves"
            instructions += tiles.store_sums(tile, out, 4 * self.outputs, adding)
        instructions += [*_keep(out_place, out, out_step), *then]
        note = "Requantize and store" if self.form else "Store the sums"
        yield schedule(tile.cpu, note, instructions, tile.free_registers)

    def _outer_block(self, note: str, instructions: list[Instruction]) -> BasicBlock:
        """Between tiles, the accumulators are free too."""
        return schedule(self.tile.cpu, note, instructions, REGISTERS[2:])

    def _function(
        self,
        kind: str,
        summary: str,
        parameters: tuple[str, ...],
        blocks: list[BasicBlock],
        stack: dict[Address, str],
    ) -> Function:
        tile = self.groups[0].tile
        free = tile.free_registers
        register_map = [
            (WEIGHTS.name, "just before the next weights"),
            (INPUTS.name, "just before the next inputs"),
            (f"{free[0].name}-{free[-1].name}", "loaded values"),
        ]
        for channel, totals in enumerate(tile.accumulators):
            names = " ".join(total.name for total in totals)
            register_map.append((names, f"the accumulators of channel {channel}, by pixel"))
        register_map += [(f"[sp, #{place.offset}]", holds) for place, holds in stack.items()]
        taps = f" at each of {tile.taps.size} taps" if tile.taps.size > 1 else ""
        return Function(
            kind=f"{kind}_{tile.pixels}x{tile.channels}",
            summary=f"{summary} A pixel has {2 * self.steps} inputs{taps}.",
            parameters=("const int32_t *weights", "const void *columns", "void *out", *parameters),
            frame=self.frame,
            blocks=tuple(blocks),
            register_map=tuple(register_map),
            weight_layout=tiles.describe_weights(self.tile, self.form),
        )


@dataclass(frozen=True)
class OverChannels(LoopNest):
    #: Its caller's im2col runs between one call and the next.
    outer_bytes = 240

    def function(self) -> Function:
        weights_end, columns, out, columns_end = map(self.frame.argument, range(4))
        first = self.groups[0]
        input_bytes = self.tile.input_bytes(self.steps)
        setup = add_constant(WEIGHTS, WEIGHTS, -4)
        setup += add_constant(INPUTS, INPUTS, -self.tile.unit_bytes)
        setup.append(Instruction("str", INPUTS, columns))
        if first.repeats > 1:
            setup += _keep(weights_end, WEIGHTS, first.repeats * self._block_bytes(first.tile))
        if any(group.body for group in self.groups):
            setup += _keep(columns_end, INPUTS, input_bytes)
        blocks = [self._outer_block("Find where the loops end", setup)]
        for group in self.groups:
            then = [Instruction("ldr", INPUTS, columns)]
            if group.repeats > 1:
                then += _compare(WEIGHTS, weights_end)
            out_step = group.tile.channels * (1 if self.form else 4)
            blocks += self._tile_blocks(group, (INPUTS, columns_end), out, out_step, then)
            if group.repeats > 1:
                blocks[-1] = blocks[-1]._replace(repeats_from=_TILE)
        does = "Makes" if self.form else "Adds to the int32 sums of"
        stack = {
            weights_end: "where the full groups of weights end",
            columns: "the tile's first inputs",
            out: "the next outputs",
            columns_end: "the tile's last inputs",
        }
        summary = f"{does} {self._channels_made} of a tile of {self.tile.pixels} pixels."
        return self._function("conv", summary, (), blocks, stack)


@dataclass(frozen=True)
class OverNibbles(OverChannels):
    """For a tile of nibbles, which needs the sum of its pixel's inputs before it starts."""

    frame = Frame(own_words=1)

    @property
    def call_cycles(self) -> float:
        start, loop, end = self._summing
        turn = loop.cycles + branch_cycles(self.tile.cpu)
        return super().call_cycles + start.cycles + self._turns * turn + end.cycles

    @cached_property
    def code_bytes(self) -> int:
        return super().code_bytes + sum(block.size for block in self._summing)

    def function(self) -> Function:
        function = super().function()
        kept = (f"[sp, #{INPUTS_SUM.offset}]", "8 times the sum of the inputs")
        blocks = (*self._summing, *function.blocks)
        return replace(function, blocks=blocks, register_map=(*function.register_map, kept))

    @property
    def _words(self) -> int:
        return self.steps // self.tile.step_unit

    @property
    def _turns(self) -> int:
        return self._words // next(count for count in (4, 3, 2, 1) if self._words % count == 0)

    @cached_property
    def _summing(self) -> tuple[BasicBlock, BasicBlock, BasicBlock]:
        pointer, counter, total, eights, *free = REGISTERS[2:]
        start = [
            Instruction("mov", pointer, INPUTS),
            Instruction("movw", counter, self._turns),
            Instruction("mov", total, 0),
            Instruction("mov", eights, 0x00080008),
        ]
        turn = []
        for _ in range(self._words // self._turns):
            word = Register()
            turn.append(Instruction("ldr", word, Address(pointer, 4, "after", "inputs")))
            pairs = [word]
            if self.tile.direct:
                pairs = [Register(), Register()]
                turn.append(Instruction("sxtb16", pairs[0], word))
                turn.append(Instruction("sxtb16", pairs[1], word, Shift("ror", 8)))
            turn += [Instruction("smlad", total, pair, eights, total) for pair in pairs]
        turn.append(Instruction("subs", counter, counter, 1))
        cpu = self.tile.cpu
        loop = schedule(cpu, "Add up 8 times each input", turn, free)
        return (
            schedule(cpu, "Start the sum of the inputs", start, free),
            loop._replace(label=_SUM, repeats_from=_SUM),
            schedule(cpu, "Keep it", [Instruction("str", total, INPUTS_SUM)], free),
        )


@dataclass(frozen=True)
class OverPixels(LoopNest):
    #: Whether each group's weights are first copied to just before the columns.
    staged: bool
    #: The bytes from one tile's columns to the next one's.
    tile_stride: int
    #: If the tiles lie in several lines: how many are in each, the bytes from one line's columns
    #: to the next one's, and the pixels at the end of each that no tile makes. Otherwise zeros.
    line_tiles: int = 0
    line_stride: int = 0
    line_rest: int = 0

    frame = Frame(own_words=4)
    outer_bytes = 0
    #: What finding the ends of the loops takes on a Cortex-M4.
    SETUP_CYCLES: ClassVar = 10
    #: What starting and ending a group of channels takes on a Cortex-M4, in cycles and in bytes.
    GROUP_CYCLES: ClassVar = 24
    GROUP_BYTES: ClassVar = 96

    @property
    def stage_bytes(self) -> int:
        return self.group_bytes if self.staged else 0

    @property
    def call_cycles(self) -> float:
        cpu = self.tile.cpu
        groups = sum(group.repeats for group in self.groups)
        cycles = (FRAME_CYCLES + self.SETUP_CYCLES + groups * self.GROUP_CYCLES) * cpu.c_pace
        if self.staged:
            # A turn of the copy is an LDM and an STM, a subtraction, and a branch.
            turn = 2 * (1 + len(_COPY_REGISTERS)) + 1 + branch_cycles(cpu)
            cycles += self.weight_bytes / 4 / len(_COPY_REGISTERS) * turn * cpu.c_pace
        return cycles

    def function(self) -> Function:
        next_weights, columns, group_out, columns_end = map(self.frame.argument, range(4))
        weights_end, steps_end, out, line_end = map(self.frame.word, range(4))
        first = self.groups[0]
        setup = _keep(columns, INPUTS, -self.tile.unit_bytes)
        setup += _advance(columns_end, -self.tile.unit_bytes)
        if first.repeats > 1:
            setup += _keep(weights_end, WEIGHTS, first.repeats * self._block_bytes(first.tile))
        blocks = [self._outer_block("Find where the loops end", setup)]
        for group in self.groups:
            tile = group.tile
            block_bytes = self._block_bytes(tile)
            starting = list(self._take_weights(block_bytes, next_weights, columns))
            instructions = add_constant(WEIGHTS, WEIGHTS, -4)
            if group.body:
                past_weights = 4 * tile.channels + tile.weight_bytes(self.steps)
                instructions += _keep(steps_end, WEIGHTS, past_weights)
            first_out = Register()
            instructions += [Instruction("ldr", first_out, group_out)]
            instructions += [
                Instruction("ldr", INPUTS, columns),
                Instruction("str", first_out, out),
            ]
            instructions += _keep(group_out, first_out, tile.channels)
            starting.append(self._outer_block("Go back to the first pixels", instructions))
            blocks += [starting[0]._replace(label=_GROUP), *starting[1:]]

            line_bytes = self.line_tiles * self.tile_stride
            if self.line_tiles:
                line = self._outer_block("Start a line", _keep(line_end, INPUTS, line_bytes))
                blocks.append(line._replace(label=_LINE))
            then = add_constant(WEIGHTS, WEIGHTS, -block_bytes)
            then += add_constant(INPUTS, INPUTS, self.tile_stride - tile.input_bytes(self.steps))
            then += _compare(INPUTS, line_end if self.line_tiles else columns_end)
            out_step = tile.pixels * self.outputs
            blocks += self._tile_blocks(group, (WEIGHTS, steps_end), out, out_step, then)
            blocks[-1] = blocks[-1]._replace(repeats_from=_TILE)
            if self.line_tiles:
                instructions = add_constant(INPUTS, INPUTS, self.line_stride - line_bytes)
                if self.line_rest:
                    instructions += _advance(out, self.line_rest * self.outputs)
                instructions += _compare(INPUTS, columns_end)
                line = self._outer_block("Go on to the next line", instructions)
                blocks.append(line._replace(repeats_from=_LINE))
            if group.repeats > 1:
                instructions = [Instruction("ldr", WEIGHTS, next_weights)]
                instructions += _compare(WEIGHTS, weights_end)
                ending = self._outer_block("Go on to the next channels", instructions)
                blocks.append(ending._replace(repeats_from=_GROUP))
        stack = {
            weights_end: "where the full groups of weights end",
            steps_end: "this group's last weights",
            out: "the next outputs",
            line_end: "the inputs after this line's",
            next_weights: "the next group's weights",
            columns: "the first tile's inputs",
            group_out: "the next group's first outputs",
            columns_end: "the inputs after the last tile's",
        }
        summary = (
            f"Makes {self._channels_made} of the tiles of {self.tile.pixels} pixels whose "
            "columns start before `end`."
        )
        if self.staged:
            summary += " It copies each group of weights to just before the columns."
        return self._function("conv", summary, ("const void *end",), blocks, stack)

    def _unrolled(self, tile: Tile, repeats: int, room: int) -> _ChannelGroupLoop:
        """The code that starts a group runs often enough to need its place in the cache."""
        return super()._unrolled(tile, repeats, room - (self.GROUP_BYTES if self.staged else 0))

    def _take_weights(
        self, block_bytes: int, next_weights: Address, columns: Address
    ) -> Iterator[BasicBlock]:
        """Leaves the pointer to the weights at the start of the next group's, or of their copy."""
        instructions = [Instruction("ldr", WEIGHTS, next_weights)]
        instructions += _keep(next_weights, WEIGHTS, block_bytes)
        if not self.staged:
            yield self._outer_block("Take the next group of weights", instructions)
            return
        counter = REGISTERS[-1]
        turns, rest = divmod(block_bytes // 4, len(_COPY_REGISTERS))
        instructions.append(Instruction("ldr", INPUTS, columns))
        instructions += add_constant(INPUTS, INPUTS, self.tile.unit_bytes - block_bytes)
        if turns:
            instructions.append(Instruction("movw", counter, turns))
        yield schedule(self.tile.cpu, "Stage a group of weights", instructions, _COPY_REGISTERS)
        if turns:
            instructions = _copy_words(len(_COPY_REGISTERS))
            instructions.append(Instruction("subs", counter, counter, 1))
            loop = self._outer_block(f"Copy {len(_COPY_REGISTERS)} words", instructions)
            yield loop._replace(label=_COPY, repeats_from=_COPY)
        instructions = _copy_words(rest) + add_constant(WEIGHTS, INPUTS, -block_bytes)
        yield schedule(self.tile.cpu, "Finish the copy", instructions, REGISTERS[-2:])


def _copy_words(count: int) -> list[Instruction]:
    """Copies words from `WEIGHTS` to `INPUTS`, and moves both pointers past them."""
    source = Address(WEIGHTS, 4, "after", "weights")
    target = Address(INPUTS, 4, "after", "inputs")
    if count == 0:
        return []
    if count == 1:
        word = _COPY_REGISTERS[0]
        return [Instruction("ldr", word, source), Instruction("str", word, target)]
    words = RegisterList(_COPY_REGISTERS[:count])
    return [Instruction("ldm", source, words), Instruction("stm", target, words)]


@dataclass(frozen=True)
class OverPositions(LoopNest):
    positions: int

    outer_bytes = 0

    def function(self) -> Function:
        weights_end, _, out, steps_end = map(self.frame.argument, range(4))
        (group,) = self.groups
        block_bytes = self._block_bytes(self.tile)
        setup = add_constant(WEIGHTS, WEIGHTS, -4)
        setup += add_constant(INPUTS, INPUTS, -self.tile.unit_bytes)
        setup += _keep(weights_end, WEIGHTS, self.positions * block_bytes)
        find_steps_end = _keep(steps_end, WEIGHTS, block_bytes) if group.body else []
        blocks = [self._outer_block("Find where the loops end", setup + find_steps_end)]
        then = _keep(steps_end, WEIGHTS, block_bytes) if group.body else []
        then += _compare(WEIGHTS, weights_end)
        out_step = 4 * self.tile.pixels * self.outputs
        blocks += self._tile_blocks(group, (WEIGHTS, steps_end), out, out_step, then)
        blocks[-1] = blocks[-1]._replace(repeats_from=_TILE)
        stack = {
            weights_end: "where the weights end",
            out: "the next sums",
            steps_end: "this position's last weights",
        }
        summary = (
            f"For each of {self.positions} positions, stores the int32 sums of "
            f"{self.tile.pixels} pixels by {self.outputs} channels."
        )
        return self._function("products", summary, (), blocks, stack)

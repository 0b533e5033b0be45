"""The function for a line of a depthwise layer: four channels to a vector, a few pixels to a tile.

Each channel has its own inputs, so there is no dot product to take. Bytes are widened as they are
loaded, and each tap is a multiply and an add, which run in different pipes.
"""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.backends.armv7em.assembler import (
    REGISTERS,
    Address,
    Instruction,
    Register,
)
from tinykiln.engines.aot.backends.helium.listing import (
    LOOP_COUNTER,
    VARIABLES,
    Listing,
    TimedFunction,
    argument,
    function_of,
    set_constant,
)
from tinykiln.engines.aot.backends.helium.opcodes import (
    LANES,
    VECTOR_BYTES,
    VECTORS,
    HeliumInstruction,
    access,
    vector,
)
from tinykiln.engines.aot.backends.helium.pointers import Cursor, advance
from tinykiln.engines.aot.backends.helium.requantize import (
    SCALE_BYTES,
    SCALE_VECTORS,
    SCALES_LAYOUT,
    VectorForm,
    constant_vector,
)
from tinykiln.model.layers import Axis

#: Loads that widen need low registers, so those that are left over point at the rows.
_FREE = (*REGISTERS[:5], *VECTORS)
_CHANNELS_LEFT, _OUT, _WEIGHTS, _ROWS, _COLUMN, _ZERO_POINT, _PADDING = REGISTERS[5:12]
_COUNTERS = (LOOP_COUNTER, REGISTERS[12], VARIABLES[0])
_PARAMETERS = (
    "const int32_t *weights",
    "const int8_t *const *rows",
    "int8_t *out",
    "int32_t zero_point",
    "const int8_t *padding",
)


@dataclass(frozen=True)
class DepthwiseShape:
    """What all the tiles of a layer have in common."""

    y: Axis
    x: Axis
    #: Those of the input.
    width: int
    channels: int
    #: How many channels of the output each of those has. One call makes one of each.
    multiplier: int
    #: Whether a line's pixels lie one above another, and not side by side.
    goes_down: bool
    #: The rows of a tile's inputs whose pointers may be NULL, or None if all may.
    padded_rows: frozenset[int] | None
    #: The byte that padding holds.
    fill: int
    form: VectorForm
    #: Whether each input is loaded once, with several weights at hand, or each weight once.
    shares_inputs: bool

    @property
    def scale_bytes(self) -> int:
        """With a multiplier, a vector of offsets follows the scales, to scatter the results."""
        return SCALE_BYTES + (VECTOR_BYTES if self.multiplier > 1 else 0)

    @property
    def group_bytes(self) -> int:
        return self.scale_bytes + LANES * self.y.size * self.x.size

    @property
    def layout(self) -> str:
        offsets = ", the offsets of their outputs" if self.multiplier > 1 else ""
        return f"For each four channels: {SCALES_LAYOUT}{offsets}, and four bytes for each tap."

    def may_pad(self, row: int) -> bool:
        return self.padded_rows is None or row in self.padded_rows


class _TapProduct(NamedTuple):
    """`row` and `column` are those of the input, from the start of the tile's first window."""

    row: int
    column: int
    tap: int
    pixel: int


@cache
def depthwise_function(shape: DepthwiseShape, pixels: int, tile_pixels: int) -> TimedFunction:
    """Raises `OutOfRegistersError` if tiles of `tile_pixels` are too large."""
    setup: list[Instruction] = [
        HeliumInstruction("ldr", register, argument(index))
        for index, register in enumerate((_WEIGHTS, _ROWS, _OUT, _ZERO_POINT, _PADDING))
    ]
    setup += set_constant(_COLUMN, -shape.x.pad * shape.channels)
    start: list[Instruction] = []
    if shape.channels % LANES:
        setup += set_constant(_CHANNELS_LEFT, shape.channels)
        start.append(HeliumInstruction("vctp.32", _CHANNELS_LEFT))
        start += advance(_CHANNELS_LEFT, -LANES)

    group = Listing.of("a group of four channels", start, ())
    for tile, run in itertools.groupby(_tiles(shape, pixels, tile_pixels)):
        group += _tile(shape, *tile).repeated(len(list(run)), LOOP_COUNTER)

    row_move, column_move, out_move = _moves(shape, pixels)
    end = advance(_WEIGHTS, shape.group_bytes) + advance(_ROWS, -row_move)
    end += advance(_COLUMN, LANES - column_move)
    end += advance(_OUT, LANES * shape.multiplier - out_move)
    group += Listing.of("the next channels", end, ())
    groups = group.looped(divide_up(shape.channels, LANES), _COUNTERS)
    return function_of(
        f"depthwise_{pixels}x{shape.channels}",
        f"Makes {pixels} pixels of a {shape.y.size}x{shape.x.size} depthwise layer with "
        f"{shape.channels} channels.",
        _PARAMETERS,
        Listing.of("set up", setup, ()) + groups,
        (
            ("r0 to r4", "the inputs in the rows that are being read"),
            ("r5", "the channels that are left, if the last group is not whole"),
            ("r6, r7", "the tile's output, and the group's scales and weights"),
            ("r8, r9", "the tile's row pointers, and the offset of its inputs in each row"),
            ("r10, r11", "the output's zero point, and what stands for a row that is NULL"),
            ("lr, r12", "the counters of loops, from the innermost out"),
        ),
        shape.layout,
    )


def _moves(shape: DepthwiseShape, pixels: int) -> tuple[int, int, int]:
    """The bytes that so many pixels cover of the row pointers, of a row, and of the output."""
    out = pixels * shape.channels * shape.multiplier
    if shape.goes_down:
        return 4 * pixels * shape.y.stride, 0, out
    return 0, pixels * shape.x.stride * shape.channels, out


def _tiles(shape: DepthwiseShape, pixels: int, most: int) -> list[tuple[int, frozenset[int]]]:
    """Each tile's pixels, nearly equal in number, and the columns of padding that it reads.

    Columns between dilated taps are left out, so that tiles with the same code share a loop.
    """
    count = divide_up(pixels, most)
    tiles = []
    left = -shape.x.pad
    for index in range(count):
        size = pixels // count + (index < pixels % count)
        columns = _columns_read(shape, size)
        tiles.append((size, frozenset(at for at in columns if not 0 <= left + at < shape.width)))
        if not shape.goes_down:
            left += size * shape.x.stride
    return tiles


@cache
def _columns_read(shape: DepthwiseShape, pixels: int) -> frozenset[int]:
    return frozenset(product.column for product in _products(shape, pixels))


def _products(shape: DepthwiseShape, pixels: int) -> list[_TapProduct]:
    """In the order that they are made."""
    rows = range(0, shape.y.span, shape.y.dilation)
    columns = range(0, shape.x.span, shape.x.dilation)
    row_step, column_step = (shape.y.stride, 0) if shape.goes_down else (0, shape.x.stride)
    products = [
        _TapProduct(row + pixel * row_step, column + pixel * column_step, tap, pixel)
        for tap, (row, column) in enumerate(itertools.product(rows, columns))
        for pixel in range(pixels)
    ]
    if shape.shares_inputs:
        # The oldest weight is used first, so that its register is free for the newest.
        products.sort(key=lambda each: (each.row, each.column, each.tap))
    return products


def _point_at_row(shape: DepthwiseShape, row: int) -> tuple[Cursor, list[Instruction]]:
    pointer = Register()
    code: list[Instruction] = [
        HeliumInstruction("ldr", pointer, Address(_ROWS, 4 * row, region="rows"))
    ]
    if shape.may_pad(row):
        code.append(HeliumInstruction("cmp.w number", pointer, 0))
    code.append(HeliumInstruction("add", pointer, pointer, _COLUMN))
    if shape.may_pad(row):
        code.append(HeliumInstruction("csel", pointer, pointer, _PADDING))
    return Cursor(pointer, "in"), code


@cache
def _tile(shape: DepthwiseShape, pixels: int, padded_columns: frozenset[int]) -> Listing:
    is_partial = bool(shape.channels % LANES)
    constants = Cursor(_WEIGHTS, "weights")
    code: list[Instruction] = []
    weights: dict[int, Register] = {}
    sums: dict[int, Register] = {}
    for row, in_row in itertools.groupby(_products(shape, pixels), lambda each: each.row):
        inputs, pointing = _point_at_row(shape, row)
        code += pointing
        for column, products in itertools.groupby(in_row, lambda each: each.column):
            if column in padded_columns:
                value, filling = constant_vector(shape.fill)
                code.append(filling)
            else:
                value = vector()
                code += inputs.access("vldrb.s32", is_partial, value, column * shape.channels)
            for _, _, tap, pixel in products:
                if tap not in weights:
                    weights[tap] = vector()
                    offset = shape.scale_bytes + LANES * tap
                    code += constants.access("vldrb.s32", False, weights[tap], offset)
                product = vector()
                code.append(HeliumInstruction("vmul.i32", product, value, weights[tap]))
                if pixel in sums:
                    code.append(HeliumInstruction("vadd.i32", sums[pixel], sums[pixel], product))
                else:
                    sums[pixel] = product

    code += _finish(shape, [sums[pixel] for pixel in range(pixels)], constants)
    row_move, column_move, _ = _moves(shape, pixels)
    code += constants.move_to(0) + advance(_ROWS, row_move) + advance(_COLUMN, column_move)
    return Listing.of(f"a tile of {pixels} pixels", code, _FREE)


def _finish(shape: DepthwiseShape, sums: list[Register], constants: Cursor) -> list[Instruction]:
    """Requantizes and stores a tile, and moves the output's pointer past it."""

    def scales(index: int) -> tuple[Register, list[Instruction]]:
        value = vector()
        return value, constants.access("vldrw.32", False, value, index * VECTOR_BYTES)

    is_partial = bool(shape.channels % LANES)
    outputs = shape.channels * shape.multiplier
    out = Cursor(_OUT, "out")
    code = shape.form.instructions(sums, scales, _ZERO_POINT)
    if shape.multiplier == 1:
        for pixel, value in enumerate(sums):
            code += out.access("vstrb.32", is_partial, value, pixel * outputs)
    else:
        offsets, loads = scales(SCALE_VECTORS)
        code += loads
        for pixel, value in enumerate(sums):
            code += out.move_to(pixel * outputs)
            to = Address(_OUT, region="out")
            code.append(access("vstrb.32 scatter", is_partial, value, to, offsets))
    return code + out.move_to(len(sums) * outputs)

"""The 8-bit AVR. Its constants stay in program memory, which the portable filters cannot read.

Sums have 24 bits and are scaled in assembly where all of these hold:

- The weights prove that every sum is from -2²³ to 2²³ - 1.
- Every channel's scale factor is under ½, and the output is int8.
- The layer does not share more than 300 weights with another, as steps of an unrolled RNN may.

Other layers, and a Dense layer that takes its input row by row, add up in 32 bits and scale in C.

MUL scales a 16-bit product in assembly, and takes about 140 cycles a value. One whose scale factor
is ½ or more, or under 2⁻¹⁷, uses 32-bit arithmetic in C.

All constants are defined in `model_avr.S`, so C's limit of 32 KiB for an array does not apply to
weights. They lie among the code, not in `.progmem`, so they never push another library's `PROGMEM`
tables out of the reach of its 16-bit reads.

On a chip with `ELPM` every read is far, and is right wherever the linker puts the constants. On
other chips, such as the ATmega328P, that code is not compiled.
"""

from collections.abc import Collection, Iterable

from tinykiln.engines.aot.backends.avr import costs, depthwise, filters, routine_costs
from tinykiln.engines.aot.backends.avr.constants import FlashConstants
from tinykiln.engines.aot.backends.portable import (
    Backend,
    Elementwise,
    FilterTuning,
    PoolTuning,
    pooling,
)
from tinykiln.engines.aot.backends.portable.elementwise import StageForm, general_mul, lookup_code
from tinykiln.engines.aot.backends.portable.tiles import is_depthwise
from tinykiln.engines.aot.kernels import AssemblyFunction, KernelVariant
from tinykiln.engines.aot.kernels.formats import UnpackWork
from tinykiln.engines.aot.kernels.staging import Stager, UnpackTuning
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import (
    Conv,
    Depthwise,
    Lookup,
    Mul,
    Pool,
    Reduce,
    Routine,
    Rows,
    height_of,
)

#: The longest shift to the right that `scaled_product` can make.
_MOST_PRODUCT_SHIFT = 16
_UNPACK_PRICES = UnpackWork(
    blocks=20,
    nibbles=15.3,
    lanes=115,
    gaps=51,
    values=19,
    bytes_of_values=2,
    lookups=35,
    in_lanes=7,
    clearings=15,
    cleared=7,
)


class AvrBackend(Backend):
    stack_slot_bytes = 4
    stack_frame_bytes = 192
    constants_in_assembly = True
    pool_tuning = PoolTuning(eight_bit=True)
    #: The portable filters run only on weights that have been unpacked to RAM.
    filter_tuning = FilterTuning(
        single_mac=14,
        depthwise_mac=60,
        im2col=3,
        requantize=280,
        has_cheap_epilogues=False,
        general_requantize=280,
        most_unrolled_taps=0,
    )

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        yield from filters.variants(layer, traversal, shares_weights)
        if is_depthwise(layer, traversal) and not shares_weights:
            yield from depthwise.variants(layer, traversal)

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        return filters.dense_by_rows(layer, traversal)

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from filters.variants(layer, traversal, shares_weights=False)
        yield from depthwise.variants(layer, traversal)

    @property
    def unpack_tuning(self) -> UnpackTuning:
        return UnpackTuning(_UNPACK_PRICES, nibble_span=1, has_far_flash=True)

    def packed_conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool, stager: Stager
    ) -> Iterable[KernelVariant]:
        if stager.has_nibbles:
            yield from filters.variants(layer, traversal, shares_weights, nibbles=True)
        yield from self.packed_filters(stager).by_pixels(layer, traversal)

    def packed_dense_by_rows(
        self, layer: Conv, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        if stager.has_nibbles:
            yield from filters.dense_by_rows(layer, traversal, nibbles=True)
        yield from super().packed_dense_by_rows(layer, traversal, stager)

    def pool(self, layer: Pool, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        code = pooling.pool_code(self.pool_tuning, layer)
        return costs.c_variants(code, layer.target.height, reads, costs.pool(layer, code))

    def reduce(self, layer: Reduce, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        code = pooling.reduce_code(self.pool_tuning, layer)
        height = layer.source.height
        each_call = costs.reduce_call(layer)
        return costs.c_variants(code, height, reads, costs.reduce(layer), each_call=each_call)

    def lookup(self, layer: Lookup, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        height = height_of(layer.output.shape)
        return costs.c_variants(lookup_code(layer), height, reads, costs.lookup(layer))

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        chain = Elementwise(chain.layer, _plan_mul)
        return costs.c_variants(chain.code, chain.height, chain.reads, costs.elementwise(chain))

    def routine(self, layer: Routine) -> Iterable[KernelVariant]:
        if layer.code.template not in routine_costs.FORMULAS:
            return super().routine(layer)
        work = routine_costs.routine(layer)
        return costs.c_variants(layer.code, layer.height, layer.reads, work, scratch=layer.scratch)

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str:
        return "_avr.S"

    def render(self, template: str, /, **values: object) -> str:
        return super().render(template, flash_constants=FlashConstants, **values)


def _plan_mul(layer: Mul) -> tuple[StageForm, dict[str, int]]:
    """The numbers for `kernels/product.j2`, if its assembly can make the layer's shift."""
    form, numbers = general_mul(layer)
    if not 1 <= -numbers["shift"] <= _MOST_PRODUCT_SHIFT:
        return form, numbers
    right_shift = -numbers.pop("shift")
    return "product", numbers | {"unit": 65536 >> right_shift}


BACKEND = AvrBackend

"""The 8-bit AVR. Its constants stay in program memory, which the portable filters cannot read."""

from collections.abc import Collection, Iterable

from tinykiln.engines.aot.backends.avr import filters
from tinykiln.engines.aot.backends.portable import Backend, Elementwise, PoolTuning
from tinykiln.engines.aot.kernels import AssemblyFunction, KernelVariant, c_variants
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Conv, Depthwise

#: How much more than other code an AVR pays for 32-bit products.
_WIDE_ARITHMETIC = 5


class AvrBackend(Backend):
    stack_slot_bytes = 4
    stack_frame_bytes = 192
    constants_in_assembly = True
    pool_tuning = PoolTuning(eight_bit=True)

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        return filters.variants(self.cpu, layer, traversal, shares_weights)

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        return filters.dense_by_rows(self.cpu, layer, traversal)

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        return filters.variants(self.cpu, layer, traversal, shares_weights=False)

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        cycles = chain.m4_cycles * _WIDE_ARITHMETIC
        return c_variants(self.cpu, chain.code, chain.height, chain.reads, cycles)

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str:
        return "_avr.S"


BACKEND = AvrBackend

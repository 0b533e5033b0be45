"""The Cortex-M55 and M85, whose Helium instructions work on 16 bytes at a time.

They have the M4's instructions too, so a layer that has no vector kernel gets the M4's.
"""

from collections.abc import Iterable

from tinykiln.engines.aot.backends.armv7em import Armv7emBackend
from tinykiln.engines.aot.backends.helium import (
    conv,
    copying,
    depthwise,
    elementwise,
    packed,
    pooling,
)
from tinykiln.engines.aot.backends.portable import Backend, Elementwise
from tinykiln.engines.aot.kernels import KernelVariant
from tinykiln.engines.aot.kernels.formats import UnpackWork
from tinykiln.engines.aot.kernels.staging import Stager, UnpackTuning
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Conv, Depthwise, Lookup, Pool, Reduce, Rows

_UNPACK_PRICES = UnpackWork(
    blocks=12,
    nibbles=1,
    lanes=25,
    gaps=10.8,
    values=9.3,
    lookups=4.7,
    in_lanes=1.7,
    in_runs=2.8,
    clearings=3,
    cleared=0.15,
)


class HeliumBackend(Armv7emBackend):
    signal_pace = 0.86

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        """The vector kernels always keep scales apart from weights, so layers can share those."""
        yield from conv.variants(self.cpu, layer, traversal)
        if traversal.kind != "along":
            yield from self._at_our_pace(Backend.conv(self, layer, traversal, shares_weights))

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from conv.dense_by_rows(self.cpu, layer, traversal)
        yield from self._at_our_pace(Backend.dense_by_rows(self, layer, traversal))

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        tuned = list(depthwise.variants(self.cpu, layer, traversal))
        if not tuned:
            return super().depthwise(layer, traversal)
        return [*tuned, *self._at_our_pace(Backend.depthwise(self, layer, traversal))]

    @property
    def unpack_tuning(self) -> UnpackTuning:
        return UnpackTuning(_UNPACK_PRICES)

    def packed_conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool, stager: Stager
    ) -> Iterable[KernelVariant]:
        yield from packed.variants(self.cpu, layer, traversal, stager)
        if traversal.kind != "along":
            yield from Backend.packed_conv(self, layer, traversal, shares_weights, stager)

    def packed_dense_by_rows(
        self, layer: Conv, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        yield from packed.dense_by_rows(self.cpu, layer, traversal, stager)
        yield from Backend.packed_dense_by_rows(self, layer, traversal, stager)

    def pool(self, layer: Pool, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        yield from pooling.pool_variants(self.cpu, layer, reads)
        yield from super().pool(layer, reads)

    def reduce(self, layer: Reduce, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        yield from pooling.reduce_variants(self.cpu, layer, reads)
        yield from super().reduce(layer, reads)

    def lookup(self, layer: Lookup, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        yield from elementwise.lookup_variants(self.cpu, layer, reads)
        yield from super().lookup(layer, reads)

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        yield from elementwise.chain_variants(self.cpu, chain)
        yield from super().elementwise(chain)

    def render(self, template: str, /, **values: object) -> str:
        return super().render(template, copy_loop=copying.COPY, fill_loop=copying.FILL, **values)


BACKEND = HeliumBackend

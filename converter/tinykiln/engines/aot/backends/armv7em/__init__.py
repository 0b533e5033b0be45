"""The Cortex-M4 and M7, whose SMLAD instruction multiplies two pairs of int16 in one cycle."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from tinykiln.engines.aot.backends.armv7em import (
    chains,
    conv,
    depthwise,
    packed,
    packed_depthwise,
    pooling,
    winograd,
)
from tinykiln.engines.aot.backends.portable import Backend, Elementwise, PoolTuning
from tinykiln.engines.aot.backends.portable.packed import PackedFilters
from tinykiln.engines.aot.kernels import AssemblyFunction, KernelVariant
from tinykiln.engines.aot.kernels.formats import UnpackWork
from tinykiln.engines.aot.kernels.prices import Price
from tinykiln.engines.aot.kernels.staging import Stager, UnpackTuning
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Conv, Depthwise, Lookup, Pool, Reduce, Rows

#: The portable filters are priced by their instructions. Here each of those takes this many cycles,
#: since every weight is a load from flash. They are offered because they need little code or RAM.
_PORTABLE_FILTER_PACE = Price(m4=1.7, m7=1.1)
#: The same, where the weights have been unpacked to RAM.
_STAGED_FILTER_PACE = Price(m4=1.25, m7=0.88)
#: Packing saves two thirds of a depthwise tile's constants. Only a layer that it would take from
#: the tile to plain C is widened.
_MOST_DEPTHWISE_SLOWDOWN = 2
_UNPACK_PRICES = {
    "m4": UnpackWork(
        blocks=27,
        nibbles=1.12,
        lanes=21,
        gaps=15.2,
        values=11.2,
        bytes_of_values=6,
        lookups=4.6,
        in_lanes=0.8,
        in_runs=2.1,
        clearings=51,
        cleared=0.59,
    ),
    "m7": UnpackWork(
        blocks=7,
        nibbles=0.58,
        lanes=16,
        gaps=6.9,
        values=8.4,
        bytes_of_values=3.3,
        lookups=3.6,
        in_lanes=1.1,
        clearings=35,
        cleared=0.69,
    ),
}


class Armv7emBackend(Backend):
    channel_multiple = 4
    stack_slot_bytes = 4
    stack_frame_bytes = 384
    signal_pace = 1.0
    pool_tuning = PoolTuning(lanes=4)

    def conv_traversal(self, layer: Conv) -> Traversal:
        """Rows of a few bytes can be read a word at a time only if they are known to adjoin."""
        traversal = super().conv_traversal(layer)
        if traversal.kind == "down" and layer.source.channels < 4 and layer.y.dilation == 1:
            whole = replace(traversal.reads[0], from_start=True)
            return replace(traversal, kind="along", reads=(whole,))
        return traversal

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        tuned = list(conv.variants(self.cpu, layer, traversal, shares_weights))
        if not shares_weights:
            tuned += winograd.variants(self.cpu, layer, traversal)
        yield from self._in_fast_ram(tuned)
        if traversal.kind != "along":
            yield from self._at_our_pace(super().conv(layer, traversal, shares_weights))

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from conv.dense_by_rows(self.cpu, layer, traversal)
        yield from self._at_our_pace(super().dense_by_rows(layer, traversal))

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from depthwise.variants(self.cpu, layer, traversal)
        yield from self._at_our_pace(super().depthwise(layer, traversal))

    @property
    def unpack_tuning(self) -> UnpackTuning:
        prices = _UNPACK_PRICES[self.cpu.price_column]
        return UnpackTuning(prices, most_depthwise_slowdown=_MOST_DEPTHWISE_SLOWDOWN)

    def packed_conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool, stager: Stager
    ) -> Iterable[KernelVariant]:
        tuned = packed.variants(self.cpu, layer, traversal, shares_weights, stager)
        yield from self._in_fast_ram(list(tuned))
        if traversal.kind != "along":
            yield from super().packed_conv(layer, traversal, shares_weights, stager)

    def packed_dense_by_rows(
        self, layer: Conv, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        yield from packed.dense_by_rows(self.cpu, layer, traversal, stager)
        yield from super().packed_dense_by_rows(layer, traversal, stager)

    def packed_depthwise(
        self, layer: Depthwise, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        yield from packed_depthwise.variants(self.cpu, layer, traversal, stager)
        yield from super().packed_depthwise(layer, traversal, stager)

    def packed_filters(self, stager: Stager) -> PackedFilters:
        pace = _STAGED_FILTER_PACE.on(self.cpu)
        return replace(super().packed_filters(stager), piece_pace=self.cpu.c_pace, pace=pace)

    def pool(self, layer: Pool, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return pooling.pool(self.cpu, layer, reads, super().pool(layer, reads))

    def reduce(self, layer: Reduce, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return pooling.reduce(self.cpu, layer, reads, super().reduce(layer, reads))

    def lookup(self, layer: Lookup, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return chains.lookup(self.cpu, layer, reads, super().lookup(layer, reads))

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        return chains.variants(self.cpu, chain)

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str | None:
        return "_arm.S" if functions else None

    def _in_fast_ram(self, tuned: list[KernelVariant]) -> list[KernelVariant]:
        """Scratch is read again and again, so it would stall outside any fast RAM."""
        fast_bytes = self.cpu.prices.fast_ram_bytes
        within = [each for each in tuned if each.scratch <= fast_bytes]
        return within if fast_bytes and within else tuned

    def _at_our_pace(self, portable: Iterable[KernelVariant]) -> Iterable[KernelVariant]:
        pace = _PORTABLE_FILTER_PACE.on(self.cpu)
        return (replace(variant, cycles=round(variant.cycles * pace)) for variant in portable)


BACKEND = Armv7emBackend

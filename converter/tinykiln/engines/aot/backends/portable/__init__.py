"""Kernels in plain C99 for any CPU, and the interface that every other back end extends."""

import inspect
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable import elementwise, filters, pooling
from tinykiln.engines.aot.backends.portable.elementwise import Elementwise
from tinykiln.engines.aot.backends.portable.filters import FilterTuning
from tinykiln.engines.aot.backends.portable.packed import PackedFilters
from tinykiln.engines.aot.backends.portable.pooling import PoolTuning
from tinykiln.engines.aot.kernels import AssemblyFunction, KernelVariant, c_variants, work_variants
from tinykiln.engines.aot.kernels.formats import UnpackWork
from tinykiln.engines.aot.kernels.staging import Stager, UnpackTuning
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Conv, Depthwise, Lookup, Pool, Reduce, Routine, Rows, Work
from tinykiln.rendering import render_from

__all__ = ["BACKEND", "Backend", "Elementwise", "FilterTuning", "PoolTuning"]

#: Instructions of RV32.
_UNPACK_PRICES = UnpackWork(
    blocks=5,
    nibbles=1.35,
    lanes=19,
    gaps=9.8,
    values=7.2,
    bytes_of_values=3,
    lookups=5.4,
    in_lanes=1.1,
    in_runs=2.6,
    clearings=25,
    cleared=4.2,
)


@dataclass(frozen=True)
class Backend:
    """Offers the variants of each kind of layer, and renders their templates.

    A subclass that tunes a kind of layer overrides its method, and adds its own variants to those
    that `super()` gives. A file in its `templates` folder takes the place of the one with the same
    path in the folder of the class that it extends, or in the project's own.
    """

    cpu: Cpu

    #: When dead channels are removed, a multiple of this many are kept, because the kernels gain
    #: nothing from fewer.
    channel_multiple: ClassVar[int] = 1
    #: The stack that one variable can take, and that of the frames and helpers around a kernel.
    stack_slot_bytes: ClassVar[int] = 8
    stack_frame_bytes: ClassVar[int] = 1024
    #: Whether the constants are defined in assembly, so that the linker sees their names.
    constants_in_assembly: ClassVar[bool] = False

    #: How many times longer the Signal kernels take than their prices, which assume that one
    #: instruction works on two samples.
    signal_pace: ClassVar[float] = 1.9

    filter_tuning: ClassVar[FilterTuning] = FilterTuning()
    pool_tuning: ClassVar[PoolTuning] = PoolTuning()

    def conv_traversal(self, layer: Conv) -> Traversal:
        """The order in which all the variants of a convolution visit its pixels."""
        return Traversal.of(layer)

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        """`shares_weights` says that other layers have these weights, with scales of their own.

        A variant should then let one copy of the weights, and of its code, serve them all.
        """
        return filters.conv(self.cpu, self.filter_tuning, layer, traversal, shares_weights)

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        """A Dense layer that adds each band of its input's rows to an int32 sum for each output."""
        return filters.dense_by_rows(self.cpu, self.filter_tuning, layer, traversal)

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        return filters.depthwise(self.cpu, self.filter_tuning, layer, traversal)

    @property
    def unpack_tuning(self) -> UnpackTuning:
        return UnpackTuning(_UNPACK_PRICES)

    def packed_conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool, stager: Stager
    ) -> Iterable[KernelVariant]:
        """The variants of a convolution for one way in which its weights can be packed."""
        packed = self.packed_filters(stager)
        yield from packed.by_pixels(layer, traversal)
        yield from packed.by_pairs(layer, traversal, shares_weights)

    def packed_dense_by_rows(
        self, layer: Conv, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        return self.packed_filters(stager).dense_by_rows(layer, traversal)

    def packed_depthwise(
        self, layer: Depthwise, traversal: Traversal, stager: Stager
    ) -> Iterable[KernelVariant]:
        return self.packed_filters(stager).depthwise(layer, traversal)

    def packed_filters(self, stager: Stager) -> PackedFilters:
        return PackedFilters(self.cpu, self.filter_tuning, stager)

    def pool(self, layer: Pool, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return pooling.pool(self.cpu, self.pool_tuning, layer, reads)

    def reduce(self, layer: Reduce, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return pooling.reduce(self.cpu, self.pool_tuning, layer, reads)

    def lookup(self, layer: Lookup, reads: tuple[Rows, ...]) -> Iterable[KernelVariant]:
        return elementwise.lookup(self.cpu, layer, reads)

    def elementwise(self, chain: Elementwise) -> Iterable[KernelVariant]:
        return c_variants(self.cpu, chain.code, chain.height, chain.reads, chain.m4_cycles)

    def routine(self, layer: Routine) -> Iterable[KernelVariant]:
        work = layer.work
        if layer.code.template.startswith("signal_"):
            work = replace(work, counts=(Work(work.counts) * self.signal_pace).counts)
        return work_variants(
            self.cpu, layer.code, layer.height, layer.reads, work, scratch=layer.scratch
        )

    def assembly_file(self, functions: Collection[AssemblyFunction]) -> str | None:
        """The end of the name of the file that `library/assembly.S.j2` makes, if it is needed."""
        return None

    def render(self, template: str, /, **values: object) -> str:
        return render_from(self._template_folders, template, core=self.cpu, **values)

    @cached_property
    def _template_folders(self) -> tuple[Path, ...]:
        lineage = [each for each in type(self).__mro__ if issubclass(each, Backend)]
        return tuple(Path(inspect.getfile(each)).with_name("templates") for each in lineage)


BACKEND = Backend

"""The Cortex-M55 and M85, whose Helium instructions work on 16 bytes at a time.

They have the M4's instructions too, so a layer that has no vector kernel gets the M4's.
"""

from collections.abc import Iterable

from tinykiln.engines.aot.backends.armv7em import Armv7emBackend
from tinykiln.engines.aot.backends.helium import conv, depthwise
from tinykiln.engines.aot.backends.portable import Backend
from tinykiln.engines.aot.kernels import KernelVariant
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Conv, Depthwise


class HeliumBackend(Armv7emBackend):
    def conv_traversal(self, layer: Conv) -> Traversal:
        return Traversal.of(layer)

    def conv(
        self, layer: Conv, traversal: Traversal, shares_weights: bool
    ) -> Iterable[KernelVariant]:
        """The vector kernels always keep scales apart from weights, so layers can share those."""
        yield from conv.variants(self.cpu, layer, traversal)
        yield from self._at_our_pace(Backend.conv(self, layer, traversal, shares_weights))

    def dense_by_rows(self, layer: Conv, traversal: Traversal) -> Iterable[KernelVariant]:
        yield from conv.dense_by_rows(self.cpu, layer, traversal)
        yield from self._at_our_pace(Backend.dense_by_rows(self, layer, traversal))

    def depthwise(self, layer: Depthwise, traversal: Traversal) -> Iterable[KernelVariant]:
        tuned = list(depthwise.variants(self.cpu, layer, traversal))
        if not tuned:
            return super().depthwise(layer, traversal)
        return [*tuned, *self._at_our_pace(Backend.depthwise(self, layer, traversal))]


BACKEND = HeliumBackend

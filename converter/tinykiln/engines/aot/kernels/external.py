"""What becomes of a kernel's variants when their weights are read from external flash.

No kernel has code of its own for this, since the flash is mapped to addresses. The back end is
asked for its variants once more, at the prices of that memory, and so offers staging and packing
where they now pay. Only the largest array moves. Scales and tables stay beside the code.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tinykiln.cpus import MemoryPrices
from tinykiln.engines.aot.kernels.variants import KernelVariant
from tinykiln.model.layers import Code, Filter, Layer

#: A smaller array is not worth moving.
_LEAST_BYTES = 256


class ExternalMemory(NamedTuple):
    """External flash, as the compiler sees it."""

    prices: MemoryPrices
    #: The bytes that weights may take.
    size: int


def largest_array(code: Code) -> tuple[str, int]:
    """The name and the bytes of the argument that goes to external flash, if any does."""
    sizes = {name: each.nbytes for name, each in code.args.items() if not isinstance(each, int)}
    return max(sizes.items(), key=lambda item: item[1], default=("", 0))


def read_externally(
    variants: Iterable[KernelVariant], layer: Layer, prices: MemoryPrices
) -> Iterator[KernelVariant]:
    """Moves the weights of variants that were offered at these prices.

    One whose cycles count no stalls is taken to read all its weights for each pixel that it makes.
    """
    is_filter = isinstance(layer, Filter)
    passes = layer.target.height * layer.target.width if isinstance(layer, Filter) else 1
    for variant in variants:
        size = min(_array_bytes(variant, layer), variant.flash)
        if size < _LEAST_BYTES:
            continue
        has_scans = not is_filter and variant.work is not None and variant.work.flash_reads
        counts_stalls = variant.priced_bytes or variant.storage or has_scans
        stalls = 0 if counts_stalls else round(prices.read_cycles(size, passes))
        yield replace(
            variant, cycles=variant.cycles + stalls, flash=variant.flash - size, external=size
        )


def _array_bytes(variant: KernelVariant, layer: Layer) -> int:
    """A filter's code is not asked for, since arranging its weights takes time."""
    if not isinstance(layer, Filter):
        _, size = largest_array(variant.code())
        return size
    if variant.storage:
        return layer.weights.size - variant.storage.saved_bytes
    return variant.priced_bytes or layer.weights.size

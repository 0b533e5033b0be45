"""The price of flash for each goal, and how a limit on flash is shared among the kernels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tinykiln.engines.aot.goals.costs import cheapest, cost, sharing_weights, with_resident
from tinykiln.engines.aot.goals.storage import is_last_resort
from tinykiln.engines.aot.kernels import Kernel, KernelVariant

#: The prices that are searched, in cycles for each byte. At the highest, only flash counts.
_LOWEST_PRICE = 0.01
HIGHEST_PRICE = 1e6
_BISECTIONS = 12
#: The default plan takes 1% more flash only if that saves this many percent of its cycles.
_BALANCED_ELASTICITY = 0.25
#: At this many times the default's price, every kernel is compact.
_COMPACT_FACTOR = 10
#: The default's kernels take at most this much more flash than compact ones, which is less than an
#: interpreter takes.
_MOST_SPARE_FLASH = 32 * 1024


class _Enlargement(NamedTuple):
    """Letting one kernel have a larger variant."""

    saving_for_each_byte: float
    kernel: int
    flash: int
    variant: KernelVariant


def flash_at(kernels: Sequence[Kernel], price: float) -> int:
    """The flash of each kernel's cheapest variant, summed."""
    return sum(cheapest(kernel, price).flash for kernel in kernels)


def balanced_price(kernels: Sequence[Kernel]) -> float:
    cycles = sum(cheapest(kernel, 0).cycles for kernel in kernels)
    flash = 0
    for first, *_ in sharing_weights(kernels):
        flash += min(variant.flash + variant.external for variant in kernels[first].variants)
    price = _BALANCED_ELASTICITY * cycles / max(flash, 1)
    compact = flash_at(kernels, _COMPACT_FACTOR * price)
    return max(price, _price_within(kernels, compact + _MOST_SPARE_FLASH))


def _price_within(kernels: Sequence[Kernel], max_flash: int) -> float:
    """The lowest price at which each kernel's cheapest variant keeps the sum within a limit."""
    if flash_at(kernels, 0) <= max_flash:
        return 0
    low = _LOWEST_PRICE
    high = HIGHEST_PRICE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        if flash_at(kernels, middle) <= max_flash:
            high = middle
        else:
            low = middle
    return high


def kernels_within(kernels: Sequence[Kernel], price: float, max_flash: int) -> Iterator[Kernel]:
    """Shares a limit among the kernels, and leaves each the variants within its share.

    A layer is packed further than its file has it only if its share leaves no better way.
    """
    for kernel, share in zip(kernels, shares_of(kernels, price, max_flash), strict=True):
        kept = [variant for variant in kernel.variants if variant.flash <= share.flash]
        if not is_last_resort(kernel, share):
            kept = [variant for variant in kept if not is_last_resort(kernel, variant)]
        yield replace(kernel, variants=tuple(kept))


def shares_of(kernels: Sequence[Kernel], price: float, max_flash: int) -> list[KernelVariant]:
    """For each kernel, the largest variant that it can afford.

    Each starts with its least. The rest goes first to where it saves most for each byte.
    """
    shares = []
    enlargements = []
    for number, kernel in enumerate(kernels):
        ladder = _ladder(kernel, price)
        shares.append(ladder[0])
        for smaller, larger in itertools.pairwise(ladder):
            gain = _gain(kernel, smaller, larger, price)
            enlargements.append(_Enlargement(gain, number, larger.flash, larger))

    spare = max_flash - sum(share.flash for share in shares)
    for enlargement in sorted(enlargements, reverse=True):
        added = enlargement.flash - shares[enlargement.kernel].flash
        if 0 < added <= spare:
            spare -= added
            shares[enlargement.kernel] = enlargement.variant
    return shares


def _gain(kernel: Kernel, smaller: KernelVariant, larger: KernelVariant, price: float) -> float:
    """What the larger variant saves for each byte that it adds."""

    def cost_within_limit(variant: KernelVariant) -> float:
        """What a last resort or external flash saves is worth nothing, once the limit is met."""
        if variant.storage and is_last_resort(kernel, variant):
            return cost(variant, price) + price * variant.storage.saved_bytes
        return cost(variant, price) + price * variant.external

    saving = cost_within_limit(smaller) - cost_within_limit(larger)
    return saving / (larger.flash - smaller.flash)


def _ladder(kernel: Kernel, price: float) -> list[KernelVariant]:
    """From the least flash up, each time the variant that gains most over the one before."""
    variants = with_resident(kernel, 0)
    ladder = [min(variants, key=lambda each: (each.flash, each.cycles))]
    while True:
        last = ladder[-1]
        larger = (each for each in variants if each.flash > last.flash)
        gains = {each: _gain(kernel, last, each, price) for each in larger}
        if max(gains.values(), default=0) <= 0:
            return ladder
        ladder.append(max(gains, key=gains.__getitem__))

"""The cost of a variant: its cycles, and its flash at some price in cycles for each byte."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from tinykiln.engines.aot.kernels import Kernel, KernelVariant


def cost(variant: KernelVariant, price: float) -> float:
    return variant.cycles + price * variant.flash


def with_resident(kernel: Kernel, size: int) -> list[KernelVariant]:
    """The variants that keep this many bytes of weights in RAM."""
    return [variant for variant in kernel.variants if variant.resident == size]


def cheapest(kernel: Kernel, price: float, resident: int = 0) -> KernelVariant:
    return min(with_resident(kernel, resident), key=lambda variant: cost(variant, price))


def sharing_weights(kernels: Sequence[Kernel]) -> list[tuple[int, ...]]:
    """The numbers of the kernels, with those that have the same weights together."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, kernel in enumerate(kernels):
        groups[kernel if kernel.weights_id is None else kernel.weights_id].append(number)
    return [tuple(numbers) for numbers in groups.values()]

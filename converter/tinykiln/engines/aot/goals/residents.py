"""Chooses the weights that `init` copies to RAM, where they then stay."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tinykiln.engines.aot.goals.costs import cheapest, cost, sharing_weights
from tinykiln.engines.aot.kernels import Kernel

#: Weights are made resident only if each byte saves at least this many cycles.
_LEAST_SAVING = 0.05

#: The bytes of resident weights for each kernel that has any, by its number.
Residents = Mapping[int, int]


class _Upgrade(NamedTuple):
    """Making one set of weights resident, for all the kernels that have them."""

    kernels: tuple[int, ...]
    size: int
    saving: float


def best_residents(kernels: Sequence[Kernel], price: float, room: float) -> Residents:
    """Takes first the weights that save most for each byte, while there is room."""
    taken: dict[tuple[int, ...], _Upgrade] = {}
    for upgrade in sorted(_upgrades(kernels, price), key=lambda each: -each.saving / each.size):
        # A kernel's variants may pack its weights in several sizes, of which it can have one.
        before = taken.get(upgrade.kernels, _Upgrade(upgrade.kernels, 0, 0))
        if upgrade.saving > before.saving and upgrade.size - before.size <= room:
            taken[upgrade.kernels] = upgrade
            room -= upgrade.size - before.size
    return {number: each.size for each in taken.values() for number in each.kernels}


def resident_bytes(kernels: Sequence[Kernel], residents: Residents) -> int:
    return sum(residents.get(first, 0) for first, *_ in sharing_weights(kernels))


def _upgrades(kernels: Sequence[Kernel], price: float) -> Iterator[_Upgrade]:
    for numbers in sharing_weights(kernels):
        users = [kernels[number] for number in numbers]
        sizes = [{variant.resident for variant in user.variants} for user in users]
        for size in set.intersection(*sizes) - {0}:
            in_flash = sum(cost(cheapest(user, price), price) for user in users)
            in_ram = sum(cost(cheapest(user, price, size), price) for user in users)
            if in_flash - in_ram >= _LEAST_SAVING * size:
                yield _Upgrade(numbers, size, in_flash - in_ram)
